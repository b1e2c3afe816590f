package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/cli/client"
	"github.com/troupe/troupe/internal/cli/explain"
	"github.com/troupe/troupe/messages"
)

func (a *app) restart() *cobra.Command {
	m := a.remote(&cobra.Command{
		Use:   "restart NAME",
		Short: "Restart tasks in place",
		Long: `Replicas restart max_parallel at a time, each once those before it are healthy, also
with --detach. One allocation that is named by its id or index restarts at once, and one
that has failed is replaced now. It does not count against the restart policy.`,
		Args: takes(1, 1),
	}).withNames().withTask().monitor()
	all := m.command.Flags().Bool("all-tasks", false, "also run the tasks that have finished, such as prestart ones")
	return m.does(func(ctx context.Context, args []string) error {
		target, err := m.pick(ctx, args[0])
		if err != nil {
			return err
		}
		allocs := slices.DeleteFunc(target.Current(), func(a api.Alloc) bool { return a.State.Final() && !retriable(target.Job, a) })
		if len(allocs) == 0 {
			return nothingRuns(target)
		}
		options := troupe.RestartOptions{Task: target.Task, All: *all, InTurn: target.Alloc == "" && target.Index == nil}
		batch := len(allocs)
		if target.Job.Placed { // its scheduler, and not the node, knows how many it can spare
			batch = 1
		}
		for allocs := range slices.Chunk(allocs, batch) {
			if err := m.restartAllocs(ctx, target, allocs, options); err != nil {
				return err
			}
		}
		return nil
	})
}

// retriable reports whether a finished allocation has failed, and still has its index.
func retriable(job api.Job, a api.Alloc) bool {
	return !job.Placed && a.Stop == "" && a.Next == "" && (a.State == messages.AllocFailed || !job.Type.Finite())
}

func (m *monitor) restartAllocs(ctx context.Context, target client.Target, allocs []api.Alloc, options troupe.RestartOptions) error {
	for _, a := range allocs {
		if err := m.Restart(ctx, a.ID, options); err != nil {
			return err
		}
		if m.detach {
			m.doneWith(a, target.Task, "is restarting")
		}
	}
	if m.detach {
		return nil
	}
	// Like a deployment, it has failed when no replica comes back in time.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	patience := progressDeadline(target.Job)
	stalled := time.AfterFunc(patience, func() { cancel(fmt.Errorf("no replica has restarted and become healthy within %s", patience)) })
	defer stalled.Stop()

	var failure error
	left := slices.Clone(allocs)
	job, err := m.await(ctx, target.Job.Key, func(job api.Job) bool {
		left = slices.DeleteFunc(left, func(before api.Alloc) bool {
			back, err := cameBack(target, before, job)
			if failure = cmp.Or(failure, err); back {
				stalled.Reset(patience)
			}
			return back
		})
		return len(left) == 0 || failure != nil
	})
	for _, a := range allocs {
		if !slices.ContainsFunc(left, func(other api.Alloc) bool { return other.ID == a.ID }) {
			m.doneWith(a, target.Task, "has restarted")
		}
	}
	if failure != nil {
		m.explain(job)
	}
	return cmp.Or(failure, err)
}

func progressDeadline(job api.Job) (longest time.Duration) {
	for _, group := range job.Groups {
		longest = max(longest, group.ProgressDeadline)
	}
	return cmp.Or(longest, 10*time.Minute)
}

// cameBack reports whether a replica runs anew and, if it took a turn, is healthy.
func cameBack(target client.Target, before api.Alloc, job api.Job) (bool, error) {
	id := func(a api.Alloc) bool { return a.ID == before.ID }
	if before.State.Final() {
		id = func(a api.Alloc) bool { return a.Previous == before.ID }
	}
	i := slices.IndexFunc(job.Allocs, id)
	if i < 0 && before.State.Final() && !job.Stopped {
		return false, nil
	} else if i < 0 {
		return false, fmt.Errorf("%s has ended", explain.Label(before, ""))
	}
	now := job.Allocs[i]
	anew := now.State != messages.AllocPending && (now.ID != before.ID || restarted(target.Tasks(before), now))
	if now.State == messages.AllocFailed || now.State.Final() && !anew {
		return false, fmt.Errorf("%s has ended: %s", explain.Label(now, ""), now.Reason)
	}
	return anew && !slices.Contains(job.Recovering, now.ID), nil
}

// restarted reports whether each task that ran has had a new process since.
func restarted(before []troupe.Task, now api.Alloc) bool {
	return !slices.ContainsFunc(before, func(old troupe.Task) bool {
		task, _ := now.Task(old.Task.Name)
		return old.Phase == messages.TaskRunning && (task.Run == old.Run || task.StartedAt == old.StartedAt || task.StartedAt == 0)
	})
}
