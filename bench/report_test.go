package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestTheReportJudgesMedians(t *testing.T) {
	r := results{}
	add := func(m measure, s subject, values ...float64) {
		for _, v := range values {
			r.add(m, s, v)
		}
	}
	add(allRun, nomad, 6, 9, 7.5)
	add(allRun, troupe, 0.5, 4, 0.25)
	add(stopSignal, nomad, 1, 1, 1)
	add(stopSignal, troupe, 0.25, 0.25, 0.25)
	add(oneRuns, troupe, 0.01, 0.01, 0.01)
	add(processCount, troupe, 3, 3)
	add(measuresAt(100).taskTime, troupe, 0.002, 0.002, 0.002)
	add(measuresAt(1000).taskTime, troupe, 0.004, 0.004, 0.004)
	report := r.markdown(options{count: 100, runs: 3})
	for _, want := range []string{
		"| Submit until all run | 7.50 s (6 s to 9 s) | 500 ms (250 ms to 4 s) | 15 | 15 times faster | yes |",
		"| 1 s | 250 ms | 4 | 5 times faster | **no** |",
		"|  | 10 ms |  | 5 times faster |  |",
		"| 3, in only 2 of 3 runs |  | at most 4 | **no** |",
		"| 1000 tasks: time for each task | 4 ms | 2 | at most 1.5 times | **no** |",
	} {
		if !strings.Contains(report, want) {
			t.Errorf("no %q in\n%s", want, report)
		}
	}
	if strings.Contains(report, "Socket proxy") || strings.Contains(report, idleCPU.title) {
		t.Errorf("what was not measured is in\n%s", report)
	}
}

func TestOnlyOneFreshRecordOfEachTaskCounts(t *testing.T) {
	for records, ok := range map[string]bool{
		"H 7 300\nH 8 200\n": true,
		"H 7 300\nH 7 400\n": false,
		"H 7 300\nS 8 400\n": false,
		"H 7 300\nH 8 50\n":  false,
	} {
		r, err := newRecorder(filepath.Join(t.TempDir(), "records"))
		if err != nil {
			t.Fatal(err)
		}
		defer r.fifo.Close()
		fmt.Fprint(r.fifo, records)
		got, err := r.await(context.Background(), reloaded, 2, time.Unix(0, 100))
		if (err == nil) != ok || ok && got != (span{time.Unix(0, 200), time.Unix(0, 300)}) {
			t.Errorf("%q gives %v, %v", records, got, err)
		}
	}
}
