package troupe

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/troupe/troupe/internal/sys/logs"
	"github.com/troupe/troupe/internal/world/nomad/calls"
	"github.com/troupe/troupe/messages/command"
)

// These methods, with those of Node, make a clusterNode a [calls.Node].

func (n clusterNode) Find(id AllocID) (calls.Alloc, bool) {
	alloc, ok := n.view.Alloc(id)
	return calls.Alloc{AllocStatus: alloc.Status, Tasks: alloc.Tasks, Services: alloc.Services}, ok
}

func (n clusterNode) Finished() (ids []AllocID) {
	for _, alloc := range n.view.Allocs(JobKey{}, "") {
		if alloc.Status.State.Final() {
			ids = append(ids, alloc.Status.ID)
		}
	}
	return ids
}

// Collect goes round checkJoined, since the servers have asked for it. The link keeps
// its own record of how each allocation ended, so none of them runs again.
func (n clusterNode) Collect(ctx context.Context, ids ...AllocID) error {
	for _, id := range ids {
		if alloc, ok := n.Find(id); ok {
			purge := command.StopAlloc{ForJob: command.ForJob{Job: alloc.Placement.Job}, Alloc: id, Purge: true}
			if _, err := n.callUnchecked(ctx, purge, nil); err != nil && !errors.Is(err, ErrNotFound) {
				return err
			}
		}
	}
	return n.backend.Wait(ctx, func() (bool, error) {
		return !slices.ContainsFunc(ids, func(id AllocID) bool {
			_, ok := n.Find(id)
			return ok
		}), nil
	})
}

func (n clusterNode) RestartTasks(ctx context.Context, task TaskRef, all bool) error {
	return n.Restart(ctx, task.Alloc, RestartOptions{Task: task.Name, All: all})
}

func (n clusterNode) CheckOutput(alloc AllocID, probe string) string {
	return n.live.CheckOutput(alloc, probe)
}

func (n clusterNode) ReadFile(ctx context.Context, id AllocID, name string, options logs.FileOptions) (io.ReadCloser, error) {
	return n.OpenFile(ctx, id, name, FileOptions(options))
}

func (n clusterNode) ReadLogs(ctx context.Context, task TaskRef, options calls.LogOptions) (io.ReadCloser, error) {
	return n.Logs(ctx, task, LogOptions{
		Stderr: options.Stderr, Offset: options.Offset, FromEnd: options.FromEnd, Follow: options.Follow, Skipped: options.Skipped, Position: options.Position,
	})
}
