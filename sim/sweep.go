package sim

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/sim/run"
	"github.com/troupe/troupe/jobspec"
)

// SweepOptions say what [Sweep] does.
type SweepOptions struct {
	// First is the first seed, and Seeds is how many to run.
	First uint64
	Seeds int
	// Stride is the distance from one seed to the next. 0 means 1.
	Stride uint64
	// Jobs and Node are as in [RunOptions].
	Jobs []*jobspec.File
	Node *troupe.Config
	// MaxFailures ends the sweep once so many seeds have failed. 0 means 1.
	MaxFailures int
	// Progress, if set, is called after each seed with the number that are done. Its calls do not overlap.
	Progress func(done int)
}

// Report is how a sweep went.
type Report struct {
	Seeds     int // how many ran
	Steps     int
	Simulated time.Duration
	// Failures are those of the lowest seeds, in order, however many cores took part.
	Failures []Failure
}

// Failure is a seed that breaks an invariant.
type Failure struct {
	Seed uint64
	// Faults are enough to break it, and none of them can be left out.
	Faults    Faults
	Violation *Violation
}

// Flags returns the flags with which `runtime sim`, given the same files, repeats the failure.
func (f Failure) Flags() string { return fmt.Sprintf("--seed %d --faults %s", f.Seed, f.Faults) }

// Sweep is [Run] for many seeds, on all cores. If ctx ends first, it returns what
// it has found so far, along with the context's error.
func Sweep(ctx context.Context, options SweepOptions) (Report, error) {
	base, err := admit(options.Node, options.Jobs)
	if err != nil {
		return Report{}, err
	}
	// A run has so small a heap that the garbage collector would start after every few seeds. A large
	// allocation that is never touched makes it run less often, and changes no setting of the process.
	ballast := make([]byte, 32<<20)
	defer runtime.KeepAlive(ballast)

	var report Report
	var mu sync.Mutex // guards report
	var workers sync.WaitGroup
	limit, cores := max(options.MaxFailures, 1), semaphore.NewWeighted(int64(runtime.GOMAXPROCS(0)))
	sweeping, enough := context.WithCancel(ctx)
	defer enough()
	for i := 0; i < options.Seeds && cores.Acquire(sweeping, 1) == nil; i++ {
		workers.Go(func() {
			defer cores.Release(1)
			one := base
			one.Seed = options.First + uint64(i)*max(options.Stride, 1)
			outcome := run.Run(one)
			var failures []Failure
			if outcome.Violation != nil {
				failures = append(failures, shrink(ctx, one, outcome))
			}

			mu.Lock()
			defer mu.Unlock()
			report.Seeds, report.Steps, report.Simulated = report.Seeds+1, report.Steps+outcome.Steps, report.Simulated+outcome.Simulated
			if report.Failures = append(report.Failures, failures...); len(report.Failures) >= limit {
				enough()
			}
			if options.Progress != nil {
				options.Progress(report.Seeds)
			}
		})
	}
	workers.Wait()
	slices.SortFunc(report.Failures, func(a, b Failure) int { return cmp.Compare(a.Seed, b.Seed) })
	report.Failures = report.Failures[:min(len(report.Failures), limit)]
	return report, ctx.Err()
}

// shrink finds the faults that matter to a run that has failed. It stops early if ctx ends.
func shrink(ctx context.Context, options run.Options, failed run.Outcome) Failure {
	faults, violation := run.Shrink(failed, func(faults []int) run.Outcome {
		if ctx.Err() != nil {
			return run.Outcome{}
		}
		options.Keep = Faults(faults).keeps
		return run.Run(options)
	})
	return Failure{options.Seed, faults, (*Violation)(violation)}
}
