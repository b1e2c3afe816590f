package cli

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/agent/explain"
	"github.com/troupe/troupe/internal/cli/client"
	"github.com/troupe/troupe/messages"
)

func (a *app) restart() *cobra.Command {
	m := a.remote(&cobra.Command{
		Use:   "restart NAME",
		Short: "Restart tasks in place",
		Long: `Replicas restart max_parallel at a time, each once those before it are healthy, also
with --detach. One allocation that is named by its id or index restarts at once, and one
that has failed is replaced now. It does not count against the restart policy.`,
		Args: argCount(1, 1),
	}).withNames().withTask().monitor()
	all := m.command.Flags().Bool("all-tasks", false, "also run the tasks that have finished, such as prestart ones")
	return m.setAction(onTarget(m.findExact, func(ctx context.Context, target client.Target) error {
		allocs := slices.DeleteFunc(target.Current(), func(a api.Alloc) bool { return !target.Job.CanRestart(a) })
		if len(allocs) == 0 {
			return errNotRunning(target)
		}
		batch := len(allocs)
		if target.Job.Placed { // only its external scheduler knows how many replicas may be down
			batch = 1
		}
		for allocs := range slices.Chunk(allocs, batch) {
			if err := m.restartAllocs(ctx, target, allocs, *all); err != nil {
				return err
			}
		}
		return nil
	}))
}

func (m *monitor) restartAllocs(ctx context.Context, target client.Target, allocs []api.Alloc, allTasks bool) error {
	query := url.Values{"in_turn": {strconv.FormatBool(target.Alloc == "" && target.Index == nil)}}
	request := nomad.AllocationRestartRequest{TaskName: target.Task, AllTasks: allTasks}
	for _, a := range allocs {
		if err := m.Do(ctx, http.MethodPut, "/v1/client/allocation/"+string(a.ID)+"/restart", query, request); err != nil {
			return err
		}
		if m.detach {
			m.printAllocResult(a, target.Task, "is restarting")
		}
	}
	if m.detach {
		return nil
	}
	// Like a deployment, it has failed when no replica comes back in time.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	deadline := progressDeadline(target.Job)
	stalled := time.AfterFunc(deadline, func() { cancel(fmt.Errorf("no replica has restarted and become healthy within %s", deadline)) })
	defer stalled.Stop()

	var failure error
	left := slices.Clone(allocs)
	job, err := m.await(ctx, target.Job.Key, func(job api.Job) bool {
		left = slices.DeleteFunc(left, func(before api.Alloc) bool {
			back, err := hasRestarted(target, before, job)
			if failure = cmp.Or(failure, err); back {
				stalled.Reset(deadline)
			}
			return back
		})
		return len(left) == 0 || failure != nil
	})
	for _, a := range allocs {
		if !slices.ContainsFunc(left, func(other api.Alloc) bool { return other.ID == a.ID }) {
			m.printAllocResult(a, target.Task, "has restarted")
		}
	}
	if failure != nil {
		m.explain(ctx, job)
	}
	return cmp.Or(failure, err)
}

func progressDeadline(job api.Job) (longest time.Duration) {
	for _, group := range job.Groups {
		longest = max(longest, group.ProgressDeadline)
	}
	return cmp.Or(longest, 10*time.Minute)
}

// hasRestarted reports whether a replica has restarted and, in a rolling restart, is healthy again.
func hasRestarted(target client.Target, before api.Alloc, job api.Job) (bool, error) {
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
	again := now.State != messages.AllocPending && (now.ID != before.ID || restarted(target.Tasks(before), now))
	if now.State == messages.AllocFailed || now.State.Final() && !again {
		return false, fmt.Errorf("%s has ended: %s", explain.Label(now, ""), now.Reason)
	}
	return again && !slices.Contains(job.Recovering, now.ID), nil
}

// restarted reports whether each task that ran has had a new process since.
func restarted(before []troupe.Task, now api.Alloc) bool {
	return !slices.ContainsFunc(before, func(old troupe.Task) bool {
		task, _ := now.Task(old.Task.Name)
		return old.Phase == messages.TaskRunning && (task.Run == old.Run || task.StartedAt == old.StartedAt || task.StartedAt == 0)
	})
}
