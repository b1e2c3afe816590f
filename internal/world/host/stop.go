package host

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// unknownKillTimeout is the kill_timeout of a task whose job is not known.
const unknownKillTimeout = 10 * time.Second

// StopRuns stops runs that no actor knows. It sends each chosen one its driver's stop signal,
// and removes it once it has exited or its time is up. One driver's error does not stop the others.
func (w *World) StopRuns(ctx context.Context, allocs []messages.AllocID, chosen func(effect.RunRef) bool) (err error) {
	grace, cancel := context.WithTimeout(ctx, unknownKillTimeout)
	defer cancel()
	used := map[string]bool{}
	for _, id := range allocs {
		tasks, err := w.config.Keeper.Tasks(ctx, id)
		if err != nil {
			return err
		}
		for _, t := range tasks {
			used[t.Driver] = true
		}
	}
	var runs []effect.RunRef
	for name := range used {
		ids, listErr := w.driverOf(effect.RunRef{Driver: name}).List(ctx)
		if listErr != nil {
			err = errors.Join(err, fmt.Errorf("list the %s driver's runs: %w", name, listErr))
		}
		for _, id := range ids {
			run := effect.RunRef{Task: messages.TaskRef{Alloc: messages.AllocID(id.Alloc), Name: id.Task}, Run: id.Run, Driver: name}
			if chosen(run) {
				runs = append(runs, run)
			}
		}
	}
	var stops sync.WaitGroup
	errs := make([]error, len(runs))
	for i, run := range runs {
		stops.Go(func() {
			if w.signalTask(ctx, effect.SignalTask{Run: run}) == nil {
				_, _ = w.waitTask(grace, run) // Its removal kills what is left.
			}
			errs[i] = w.driverOf(run).Remove(ctx, runID(run))
		})
	}
	stops.Wait()
	return errors.Join(append(errs, err)...)
}
