package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/sim/check"
	"github.com/troupe/troupe/internal/sim/run"
)

// ExploreOptions say what [Explore] does. The zero value is ready to use.
type ExploreOptions struct {
	// First is the first seed, and Seeds is how many to run. 0 means 100.
	First uint64
	Seeds int
	// Kinds are the kinds of fault to inject. Empty means all.
	Kinds []FaultKind
	// Faults chooses among each seed's faults, to repeat a [Counterexample].
	Faults Faults
	// Limit is the virtual time after which the test's context ends. 0 means a day.
	Limit time.Duration
	// Timeline, if set, gets that of the Counterexample.
	Timeline io.Writer
}

// Counterexample is a run in which a test fails.
type Counterexample struct {
	Seed uint64
	// Faults are enough to make it fail, and none of them can be left out. Story has a line for each.
	Faults Faults
	Story  []string
	// Err is a [Violation] if there was one, or else the test's error or panic.
	Err error
}

func (c *Counterexample) Error() string {
	repeat := fmt.Sprintf("to repeat it, set First: %d, Seeds: 1, Faults: %#v", c.Seed, c.Faults)
	return strings.Join(slices.Concat([]string{fmt.Sprintf("seed %d: %v", c.Seed, c.Err)}, c.Story, []string{repeat}), "\n  ")
}

func (c *Counterexample) Unwrap() error { return c.Err }

// Explore runs a test once for each seed, one after another, on a new cluster with that seed's faults. It closes the cluster
// afterwards. At the first seed that fails, it leaves out faults for as long as the test still fails, and returns a
// [*Counterexample]. If ctx ends first, it returns the context's error.
//
// The test first runs with seed 0 and no faults. The faults are spread over the time and the commands that this run
// takes, up to its [Cluster.EndFaults].
//
// A seed gives the same run each time if the test does: it must call the cluster from one goroutine, and depend neither
// on real time nor on the order of a map.
func Explore(ctx context.Context, options ExploreOptions, test func(context.Context, *Cluster) error) error {
	if options.Seeds < 0 || options.Limit < 0 {
		return fmt.Errorf("%w: Seeds is %d and Limit is %s, and neither may be negative", troupe.ErrInvalid, options.Seeds, options.Limit)
	}
	for _, kind := range options.Kinds {
		if !slices.Contains(faultKinds, kind) {
			return fmt.Errorf("%w: %q is no kind of fault; the kinds are %q", troupe.ErrInvalid, kind, faultKinds)
		}
	}
	if len(options.Kinds) == 0 {
		options.Kinds = faultKinds
	}
	e := explorer{ExploreOptions: options, test: test}
	last := e.try(ctx, 0, Faults{}, nil)
	e.extent = last.extent
	for i := 0; i < cmp.Or(options.Seeds, 100) && last.Err == nil && ctx.Err() == nil; i++ {
		last = e.try(ctx, options.First+uint64(i), options.Faults, nil)
	}
	if last.Err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	return e.shrink(ctx, last)
}

type explorer struct {
	ExploreOptions
	test   func(context.Context, *Cluster) error
	extent extent // of the test without faults
}

// trial is one run of a test. Its Err is nil if it has passed.
type trial struct {
	Counterexample
	faults int // how many the seed has, chosen or not
	extent extent
}

func (e *explorer) try(ctx context.Context, seed uint64, chosen Faults, timeline io.Writer) (t trial) {
	c := NewCluster(ClusterConfig{Seed: seed, Timeline: timeline})
	t.Seed, t.Faults, t.faults = seed, chosen, c.planFaults(e.Kinds, chosen, e.extent)
	// A real deadline must not reach the waits, which would take what is left of it as their limit.
	limited, cancel := c.WithTimeout(context.WithoutCancel(ctx), cmp.Or(e.Limit, waitLimit))
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	defer func() {
		if reason := recover(); reason != nil {
			t.Err = fmt.Errorf("panic: %v\n%s", reason, debug.Stack())
		}
		t.Err = cmp.Or(c.Close(), t.Err) // After a violation, the test's error is most likely its consequence.
		t.Story, t.extent = c.faults.story, *cmp.Or(c.faults.endedAt, &extent{c.Elapsed(), c.faults.commands})
	}()
	t.Err = e.test(limited, c)
	return t
}

// outcome describes a trial for [run.Shrink], to which all errors of the test itself are one invariant.
func (t trial) outcome() run.Outcome {
	outcome := run.Outcome{Faults: t.faults}
	if violation, ok := errors.AsType[*Violation](t.Err); ok {
		outcome.Violation = (*check.Violation)(violation)
	} else if t.Err != nil {
		outcome.Violation = &check.Violation{}
	}
	return outcome
}

func (e *explorer) shrink(ctx context.Context, failed trial) error {
	chosen := func(faults []int) Faults {
		return slices.DeleteFunc(slices.Clone(faults), func(n int) bool { return !failed.Faults.keeps(n) })
	}
	faults, _ := run.Shrink(failed.outcome(), func(faults []int) run.Outcome {
		if ctx.Err() != nil {
			return run.Outcome{}
		}
		return e.try(ctx, failed.Seed, chosen(faults), nil).outcome()
	})
	shrunk := e.try(ctx, failed.Seed, chosen(faults), e.Timeline)
	switch {
	case ctx.Err() != nil:
		return errors.Join(&failed.Counterexample, ctx.Err())
	case shrunk.Err == nil:
		failed.Err = fmt.Errorf("%w (the same run passed when it was repeated, so the test depends on more than its seed)", failed.Err)
		return &failed.Counterexample
	}
	return &shrunk.Counterexample
}
