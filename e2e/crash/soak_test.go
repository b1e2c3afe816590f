//go:build linux

package crash

import (
	"flag"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/engine/view"
)

var soak = flag.Duration("soak", 0, "how long the soak runs")

// soakRounds is how many times the soak restarts Consul and takes its figures.
const soakRounds = 20

// gauge is a figure that must stay flat, which is to rise by no more than slack.
type gauge struct {
	name  string
	slack int
	read  func() int
}

func TestSoak(t *testing.T) {
	if *soak == 0 {
		t.Skip("make soak runs this")
	}
	c := newChurn(t, *seed, `
		journal { max_size = "1MiB" }
		gc { keep_for = "2s" }`)
	c.purges = true
	c.fillHistory()
	gauges := c.gauges()
	series := make([][]int, len(gauges))
	fmt.Printf("%8s %8s", "time", "changes")
	for _, g := range gauges {
		fmt.Printf("  %s", g.name)
	}
	start, changes := time.Now(), 0
	for round := 1; round <= soakRounds; round++ {
		for end := start.Add(*soak * time.Duration(round) / soakRounds); time.Now().Before(end); changes++ {
			op.Check(t, c.change(c.jobs[c.dice.IntN(len(c.jobs))])())
			time.Sleep(300 * time.Millisecond)
		}
		c.consul.Stop()
		c.consul.Start()
		// Figures compare only if the same jobs run each time.
		for _, w := range c.jobs {
			c.changeKey(w)
			op.Check(t, c.send(w, order{count: 2, version: w.order.version})())
		}
		c.settle()
		fmt.Printf("\n%8s %8d", time.Since(start).Round(time.Second), changes)
		for i, least := range leastOf(gauges) {
			series[i] = append(series[i], least)
			fmt.Printf("  %*d", len(gauges[i].name), least)
		}
	}
	fmt.Println()
	// The first quarter warms up.
	for i, g := range gauges {
		const quarter = soakRounds / 4
		early, late := median(series[i][quarter:2*quarter]), median(series[i][3*quarter:])
		fmt.Printf("%-16s %6d in the second quarter, %6d in the last\n", g.name, early, late)
		if late > early+g.slack {
			t.Errorf("%s has grown from %d to %d, by more than %d", g.name, early, late, g.slack)
		}
	}
	c.finish()
}

// fillHistory fills the agent's bounded lists of events and evaluations. Light churn
// would take the whole soak to do that, and a leak could hide behind it.
func (c *churn) fillHistory() {
	w := c.jobs[0]
	alloc := &nomad.Allocation{ID: string(c.Running(w.id, w.order.count)[0].ID)}
	for i := range view.KeptEvents {
		op.Check(c.t, c.API.Allocations().Signal(alloc, nil, "main", "SIGCONT"))
		if i%4 == 0 {
			op.Check(c.t, c.Offer(c.file(w, w.order)))
		}
	}
}

// leastOf looks for a while, to see past garbage and work in flight.
func leastOf(gauges []gauge) []int {
	least := slices.Repeat([]int{math.MaxInt}, len(gauges))
	for range 10 {
		time.Sleep(250 * time.Millisecond)
		for i, g := range gauges {
			least[i] = min(least[i], g.read())
		}
	}
	return least
}

func median(values []int) int { return slices.Sorted(slices.Values(values))[len(values)/2] }

func (c *churn) gauges() []gauge {
	number := func(text, name string) int {
		match := regexp.MustCompile(`(?m)^` + name + `\s+(\S+)`).FindStringSubmatch(text)
		if match == nil {
			c.t.Fatalf("no %s in %q", name, text)
		}
		n, err := strconv.ParseFloat(match[1], 64)
		op.Check(c.t, err)
		return int(n)
	}
	metric := func(name string) int {
		page, err := c.Get("/metrics")
		op.Check(c.t, err)
		return number(string(page), name)
	}
	memory := func(pid int) int { return number(op.Proc(pid, "status"), "RssAnon:") }
	descriptors := func(pid int) int {
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		op.Check(c.t, err)
		return len(open)
	}
	journal := filepath.Join(c.DataDir, "journal")
	return []gauge{
		{"agent KiB", 3072, func() int { return memory(c.Agent.PID()) }},
		{"live heap KiB", 1024, func() int { return metric("go_gc_heap_live_bytes") >> 10 }},
		{"keeper KiB", 1024, func() int { return memory(c.Keeper()) }},
		{"goroutines", 5, func() int { return metric("go_goroutines") }},
		{"agent fds", 5, func() int { return descriptors(c.Agent.PID()) }},
		{"keeper fds", 2, func() int { return descriptors(c.Keeper()) }},
		{"mounts", 0, func() int { return len(c.Mounts()) }},
		{"files", 10, func() int { files, _ := usage(c.DataDir); return files }},
		{"journal KiB", 512, func() int { _, size := usage(journal); return size }},
		{"disk KiB", 1536, func() int {
			// The events' file grows and is trimmed in turn, so it is held to its bound.
			_, events := usage(filepath.Join(c.DataDir, "events"))
			if events > (view.Most().Bytes+view.Full().Bytes)>>10 {
				c.t.Errorf("the events take %d KiB", events)
			}
			_, size := usage(c.DataDir)
			return size - events
		}},
	}
}

func usage(dir string) (files, kib int) {
	var size int64
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil { // files come and go
			files, size = files+1, size+info.Size()
		}
		return nil
	})
	return files, int(size >> 10)
}
