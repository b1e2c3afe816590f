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
	"github.com/troupe/troupe/internal/sim/check"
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
	// Jobs, Node and Scenario are as in [RunOptions].
	Jobs     []*jobspec.File
	Node     *troupe.Config
	Scenario Scenario
	// NoFaults leaves the faults out, so that seeds differ only in timing.
	NoFaults bool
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
	// Groups and Notes sum up the verdicts of the seeds that ran, if jobs are given.
	Groups []GroupSummary `json:",omitempty"`
	Notes  []string       `json:",omitempty"`
}

// Failure is a seed that breaks an invariant, or whose verdict has failed.
type Failure struct {
	Seed uint64
	// Faults are enough to break it, and none of them can be left out.
	Faults Faults
	// Violation is nil if it is the verdict that has failed.
	Violation *Violation
	// Verdict is that of the run with Faults, if jobs are given.
	Verdict *Verdict `json:",omitempty"`
}

// Flags returns the flags with which `runtime sim`, given the same files and scenario, repeats the failure.
func (f Failure) Flags() string { return fmt.Sprintf("--seed %d --faults %s", f.Seed, f.Faults) }

// Sweep is [Run] for many seeds, on all cores. If ctx ends first, it returns what
// it has found so far, along with the context's error.
func Sweep(ctx context.Context, options SweepOptions) (Report, error) {
	base, err := admit(options.Node, options.Jobs, options.Scenario)
	if err != nil {
		return Report{}, err
	}
	defer base.Scenario.Templates.Close()
	if options.NoFaults {
		base.Keep = Faults{}.keeps
	}
	// A run has so small a heap that the garbage collector would start after every few seeds. A large
	// allocation that is never touched makes it run less often, and changes no setting of the process.
	ballast := make([]byte, 32<<20)
	defer runtime.KeepAlive(ballast)

	var report Report
	var mu sync.Mutex // guards report and err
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
			verdict := options.Scenario.judged(outcome)
			var failures []Failure
			if outcome.Violation != nil || verdict.Failed() {
				failures = append(failures, shrink(ctx, one, &options.Scenario, outcome))
			}

			mu.Lock()
			defer mu.Unlock()
			if err = cmp.Or(err, options.Scenario.unread(outcome)); err != nil {
				enough()
			}
			report.add(one.Seed, verdict)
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
	slices.Sort(report.Notes)
	return report, cmp.Or(err, ctx.Err())
}

func (r *Report) add(seed uint64, v *Verdict) {
	if v == nil {
		return
	}
	if r.Groups == nil {
		r.Groups = make([]GroupSummary, len(v.Groups))
	}
	for i, g := range v.Groups {
		r.Groups[i].add(seed, g)
	}
	for _, note := range v.Notes {
		if !slices.Contains(r.Notes, note) {
			r.Notes = append(r.Notes, note)
		}
	}
}

// shrink finds the faults that matter to a run that has failed. It stops early if ctx ends.
func shrink(ctx context.Context, options run.Options, scenario *Scenario, failed run.Outcome) Failure {
	failure := Failure{Seed: options.Seed, Faults: Faults{}, Verdict: scenario.judged(failed)}
	if failed.Violation == nil && len(failure.Verdict.Problems) > 0 {
		return failure
	}
	// A shortfall shrinks as if it were a violation.
	shortfall, allowed := &check.Violation{Invariant: "too few healthy replicas"}, options.Keep
	failed.Violation = cmp.Or(failed.Violation, shortfall)
	faults, violation := run.Shrink(failed, func(faults []int) run.Outcome {
		if ctx.Err() != nil {
			return run.Outcome{}
		}
		options.Keep = func(fault int) bool { return slices.Contains(faults, fault) && (allowed == nil || allowed(fault)) }
		outcome := run.Run(options)
		verdict := scenario.judged(outcome)
		if outcome.Violation == nil && verdict.Failed() {
			outcome.Violation = shortfall
		}
		if outcome.Violation != nil && outcome.Violation.Invariant == failed.Violation.Invariant {
			failure.Verdict = verdict
		}
		return outcome
	})
	if failure.Faults = faults; violation != shortfall {
		failure.Violation = (*Violation)(violation)
	}
	return failure
}
