package sim

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/sim/run"
	"github.com/troupe/troupe/jobspec"
)

// SweepOptions say what [Sweep] does.
type SweepOptions struct {
	// First is the first seed, and Seeds is how many to run.
	First uint64
	Seeds int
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
	s := &sweep{options: options, base: base, limit: max(options.MaxFailures, 1)}
	// A run has so small a heap that the garbage collector would start after every few seeds. A large
	// allocation that is never touched makes it run less often, and changes no setting of the process.
	ballast := make([]byte, 32<<20)
	defer runtime.KeepAlive(ballast)
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for seed, ok := s.take(ctx); ok; seed, ok = s.take(ctx) {
				s.try(ctx, seed)
			}
		})
	}
	workers.Wait()
	failures := s.report.Failures
	slices.SortFunc(failures, func(a, b Failure) int { return cmp.Compare(a.Seed, b.Seed) })
	s.report.Failures = failures[:min(len(failures), s.limit)]
	return s.report, ctx.Err()
}

type sweep struct {
	options SweepOptions
	base    run.Options // without a seed
	limit   int

	mu     sync.Mutex
	taken  int
	report Report
}

func (s *sweep) take(ctx context.Context) (seed uint64, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taken >= s.options.Seeds || len(s.report.Failures) >= s.limit || ctx.Err() != nil {
		return 0, false
	}
	s.taken++
	return s.options.First + uint64(s.taken-1), true
}

func (s *sweep) run(seed uint64, faults Faults) run.Outcome {
	options := s.base
	options.Seed, options.Keep = seed, faults.keeps
	return run.Run(options)
}

func (s *sweep) try(ctx context.Context, seed uint64) {
	outcome := s.run(seed, nil)
	var failures []Failure
	if outcome.Violation != nil {
		faults, violation := run.Shrink(outcome, func(faults []int) run.Outcome {
			if ctx.Err() != nil {
				return run.Outcome{}
			}
			return s.run(seed, faults)
		})
		failures = append(failures, Failure{seed, faults, (*Violation)(violation)})
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	r := &s.report
	r.Seeds, r.Steps, r.Simulated = r.Seeds+1, r.Steps+outcome.Steps, r.Simulated+outcome.Simulated
	r.Failures = append(r.Failures, failures...)
	if s.options.Progress != nil {
		s.options.Progress(r.Seeds)
	}
}
