// Command bench measures Troupe beside a real Nomad, through the same HTTP API and
// against real Consul, and prints Markdown tables. It needs Linux, root and a C compiler.
//
//	make bench
//	make bench BENCH='-only start,key -skip-nomad -runs 1'
//	make bench BENCH='-only start -profile /tmp/profiles'
//
// Every trial gets a new Consul with default limits and a new agent. Times end at an
// instant that a task itself has recorded, so no polling is in them unless a row says so.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
)

// part is a piece of the benchmark that -only can choose.
type part string

const (
	partStart  part = "start"
	partOne    part = "one"
	partKey    part = "key"
	partStop   part = "stop"
	partMemory part = "memory"
	partCPU    part = "cpu"
	partJoined part = "joined"
	partGrowth part = "growth"
	partAdopt  part = "adopt"
	partJobs   part = "jobs"
	partProxy  part = "proxy"
	partLogs   part = "logs"
)

var allParts = []part{partStart, partOne, partKey, partStop, partMemory, partCPU, partJoined, partGrowth, partAdopt, partJobs, partProxy, partLogs}

type options struct {
	parts       []part
	runs, count int
	skipNomad   bool
	nomad       string
	runtime     string
	profile     string
	dir         string
	keep        bool
}

func (o options) wants(parts ...part) bool {
	return slices.ContainsFunc(parts, func(p part) bool { return slices.Contains(o.parts, p) })
}

// large is the number of tasks for growth and adoption, and of separate jobs.
func (o options) large() int { return 10 * o.count }

func parseFlags() options {
	o := options{parts: allParts}
	flag.Func("only", fmt.Sprintf("run only these `parts`, with commas between: %v", allParts), func(list string) error {
		o.parts = nil
		for name := range strings.SplitSeq(list, ",") {
			if !slices.Contains(allParts, part(name)) {
				return fmt.Errorf("%q is none of %v", name, allParts)
			}
			o.parts = append(o.parts, part(name))
		}
		return nil
	})
	flag.IntVar(&o.runs, "runs", 3, "how many runs each median is of")
	flag.IntVar(&o.count, "count", 100, "tasks in the job; adopt and jobs use 10 times as many, and growth also 20 times")
	flag.BoolVar(&o.skipNomad, "skip-nomad", false, "measure Troupe alone")
	flag.StringVar(&o.nomad, "nomad", "nomad-1.6.3", "the Nomad `program`")
	flag.StringVar(&o.runtime, "runtime", "", "a built Troupe `program`, in place of one built from this checkout")
	flag.StringVar(&o.profile, "profile", "", "write profiles and traces of each of Troupe's processes, for each phase, to this `directory`")
	flag.StringVar(&o.dir, "dir", "/var/tmp", "where the data directories go; on a tmpfs, durability would cost nothing")
	flag.BoolVar(&o.keep, "keep", false, "keep the data directories and the agents' logs")
	flag.Parse()
	switch {
	case flag.NArg() > 0:
		failf("unexpected argument %q; choose parts with -only", flag.Arg(0))
	case o.runs < 1 || o.count < 1:
		failf("-runs and -count must be at least 1")
	case o.profile != "" && o.runtime != "":
		failf("-profile builds a program of its own, so it cannot go with -runtime")
	}
	return o
}

func main() {
	log.SetFlags(log.Ltime)
	if err := attempt(run); err != nil {
		log.Fatal(err)
	}
}

func run() {
	runIfWriter()
	o := parseFlags()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	work := workDir(os.Getenv(insideVariable))
	if work == "" {
		launch(ctx, o)
		return
	}
	checkIsolation()
	b := &bench{options: o, work: work, results: results{}}
	machine := describeMachine(b)
	err := b.measure(ctx)
	fmt.Print(machine, b.results.markdown(o))
	check(err)
}

type bench struct {
	options
	work    workDir
	results results
}

// measure goes on after a trial has failed, so that the other figures are not lost.
func (b *bench) measure(ctx context.Context) error {
	peers := []subject{troupe, nomad}
	if b.skipNomad {
		peers = peers[:1]
	}
	var errs []error
	for run := 1; run <= b.runs; run++ {
		try := func(wanted bool, name string, s subject, measure func(*trial)) {
			if !wanted || ctx.Err() != nil {
				return
			}
			joined := name == string(partJoined)
			name = fmt.Sprintf("%s-%s-%d", s, name, run)
			if err := attempt(func() { b.try(ctx, name, s, joined, measure) }); err != nil {
				log.Printf("%s FAILED: %v", name, err)
				errs = append(errs, fmt.Errorf("%s failed", name))
			}
		}
		// Alternate between the two, so that a change in the machine's load affects both.
		for _, s := range peers {
			try(b.wants(partStart, partKey, partStop, partMemory, partCPU), "job", s, (*trial).workload)
			try(b.wants(partOne), "one", s, (*trial).single)
			try(b.wants(partJoined), string(partJoined), s, (*trial).workload)
		}
		for _, n := range growthSizes(b.options) {
			try(b.wants(partGrowth) || b.wants(partAdopt) && n == b.large(), fmt.Sprint("growth", n), troupe, func(t *trial) { t.growth(n) })
		}
		try(b.wants(partJobs), "jobs", troupe, (*trial).separateJobs)
		try(b.wants(partProxy), "proxy", troupe, (*trial).proxy)
		try(b.wants(partLogs), "logs", troupe, (*trial).logs)
	}
	return errors.Join(append(errs, ctx.Err())...)
}
