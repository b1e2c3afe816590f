package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"
)

const (
	quietTasks = 10
	quietPause = 20 * time.Millisecond
	floodSize  = 1 << 30
)

// runIfWriter makes this program one of the tasks that write logs: quiet FIFO, or flood FIFO.
func runIfWriter() {
	if len(os.Args) != 3 || os.Args[1] != "quiet" && os.Args[1] != "flood" {
		return
	}
	stop, _ := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	fifo := must(os.OpenFile(os.Args[2], os.O_WRONLY, 0))
	record := func(k kind) { fmt.Fprintf(fifo, "%c %d %d\n", k, os.Getpid(), time.Now().UnixNano()) }
	record(started)
	if os.Args[1] == "flood" {
		block := bytes.Repeat(fmt.Appendf(nil, "%0127d\n", 0), 512)
		for range floodSize / len(block) {
			must(os.Stdout.Write(block))
		}
		record(flooded)
		<-stop.Done()
	}
	for ; stop.Err() == nil; time.Sleep(quietPause) {
		fmt.Println(time.Now().UnixNano())
	}
	record(stopped)
	os.Exit(0)
}

// line is a line of a quiet task's log: when it was written, and when a follower read it.
type line struct{ written, read time.Time }

// logs follows some quiet tasks through the API, first alone and then beside a flood.
func (t *trial) logs() {
	self := must(os.Executable())
	quiet, flood := bareJob("quiet", quietTasks, self, "quiet", t.tasks.fifo.Name()), bareJob("flood", 1, self, "flood", t.tasks.fifo.Name())
	t.submit(quiet)
	ids := t.allocIDs(quiet)
	var followers sync.WaitGroup
	lines, errs := make([][]line, len(ids)), make([]error, len(ids))
	for i, id := range ids {
		followers.Go(func() { errs[i] = attempt(func() { lines[i] = t.follow(id) }) })
	}

	t.pause(settleTime)
	baseline := span{time.Now(), time.Now().Add(settleTime)}
	t.pause(settleTime)
	var flooding span
	t.phase("flood", func() {
		took := t.submit(flood)
		done := must(t.tasks.await(t.ctx, flooded, 1, took.began))
		flooding = span{took.began.Add(time.Duration(took.last * float64(time.Second))), done.last}
	})
	// A log ends with its task, so even the most delayed line is counted.
	t.finish(quiet, flood)
	followers.Wait()
	before, during := delays(lines, baseline), delays(lines, flooding)
	if len(before) == 0 || len(during) == 0 {
		errs = append(errs, errors.New("no line of a quiet task arrived"))
	}
	check(errors.Join(errs...))
	t.record(floodRate, floodSize/flooding.last.Sub(flooding.first).Seconds())
	t.record(baselineDelay, median(before))
	t.record(floodDelay, median(during))
	t.record(baselineWorstDelay, quantile(before, 0.99))
	t.record(floodWorstDelay, quantile(during, 0.99))
}

func (t *trial) follow(alloc string) (lines []line) {
	stream := t.agent.open(http.MethodGet, "/v1/client/fs/logs/"+alloc+"?task=task&type=stdout&follow=true&plain=true", nil)
	defer stream.Close()
	scanner := bufio.NewScanner(stream)
	for scanner.Scan() {
		written, err := strconv.ParseInt(scanner.Text(), 10, 64)
		if err != nil {
			failf("a quiet task's log is garbled: %w", err)
		}
		lines = append(lines, line{time.Unix(0, written), time.Now()})
	}
	check(scanner.Err())
	return lines
}

// delays returns how many seconds each line took that was written in a span.
func delays(logs [][]line, s span) (seconds []float64) {
	for _, lines := range logs {
		for _, l := range lines {
			if l.written.After(s.first) && l.written.Before(s.last) {
				seconds = append(seconds, l.read.Sub(l.written).Seconds())
			}
		}
	}
	return seconds
}
