package usage

import (
	"context"
	"slices"
	"time"

	"github.com/troupe/troupe/driver"
)

// meterTimeout keeps a driver that hangs from holding up its callers for long.
const meterTimeout = 3 * time.Second

// TaskMeter measures the tasks of one driver. Each sample covers all that are running,
// so asking for them one after another costs no more than asking for one.
type TaskMeter struct {
	Driver  driver.Meter
	Running func() []driver.ID
	CoreMHz float64

	sampler sampler[taskSample]
}

type taskSample struct {
	runs map[driver.ID]runSample // of every run that the driver was asked for
	err  error
}

type runSample struct {
	Task
	user, system    time.Duration // as the driver gave them
	measured, rated bool
}

// Measure returns the usage of those runs that have not ended. With an error, it returns those that it has.
func (m *TaskMeter) Measure(ctx context.Context, ids []driver.ID) (map[driver.ID]Task, error) {
	enough := func(s taskSample) bool {
		return !slices.ContainsFunc(ids, func(id driver.ID) bool {
			run, asked := s.runs[id]
			return !asked || run.measured && !run.rated
		})
	}
	sample, err := m.sampler.get(ctx, enough, func(last taskSample) taskSample { return m.take(ctx, last) })
	tasks := map[driver.ID]Task{}
	for _, id := range ids {
		if run := sample.runs[id]; run.measured {
			tasks[id] = run.Task
		} else if err == nil {
			err = sample.err
		}
	}
	return tasks, err
}

func (m *TaskMeter) take(ctx context.Context, last taskSample) taskSample {
	ctx, cancel := context.WithTimeout(ctx, meterTimeout)
	defer cancel()
	ids := m.Running()
	found, err := m.Driver.Usage(ctx, ids)
	next, now := taskSample{make(map[driver.ID]runSample, len(ids)), err}, time.Now()
	for _, id := range ids {
		usage, measured := found[id]
		run := runSample{Task: Task{Usage: usage, At: now}, user: usage.UserTime, system: usage.SystemTime, measured: measured}
		if before := last.runs[id]; measured && before.measured {
			// A sum over processes falls when one of them ends as an orphan. The times that callers see only grow.
			user, system := max(run.user-before.user, 0), max(run.system-before.system, 0)
			run.UserTime, run.SystemTime = before.UserTime+user, before.SystemTime+system
			elapsed := now.Sub(before.At)
			run.CPU, run.rated = newCPU(percent(user, elapsed), percent(system, elapsed), m.CoreMHz), elapsed < recentFor
		}
		next.runs[id] = run
	}
	return next
}
