package sim

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/view"
	"github.com/troupe/troupe/messages"
)

// waitLimit is how much virtual time a wait lets pass before it gives up.
const waitLimit = 24 * time.Hour

func withNamespace(key troupe.JobKey) troupe.JobKey {
	key.Namespace = cmp.Or(key.Namespace, "default")
	return key
}

func newJob(j view.Job) troupe.Job {
	return troupe.Job{JobStatus: j.Status, Stamp: troupe.Stamp(j.Stamp)}
}

func newAlloc(a view.Alloc) troupe.Alloc {
	return troupe.Alloc{AllocStatus: a.Status, Tasks: a.Tasks, Services: a.Services, Stamp: troupe.Stamp(a.Stamp)}
}

// Job returns a job.
func (n *Node) Job(ctx context.Context, key troupe.JobKey) (troupe.Job, error) {
	job, ok := n.node.View.Job(withNamespace(key))
	if err := n.usable(ctx); err != nil || ok {
		return newJob(job), err
	}
	return troupe.Job{}, fmt.Errorf("job %q %w", withNamespace(key), troupe.ErrNotFound)
}

// Jobs lists the jobs of all namespaces, by namespace and id.
func (n *Node) Jobs(ctx context.Context) (jobs []troupe.Job, err error) {
	for _, job := range n.node.View.Jobs() {
		jobs = append(jobs, newJob(job))
	}
	return jobs, n.usable(ctx)
}

// Alloc returns an allocation by its whole id.
func (n *Node) Alloc(ctx context.Context, id troupe.AllocID) (troupe.Alloc, error) {
	alloc, ok := n.node.View.Alloc(id)
	if err := n.usable(ctx); err != nil || ok {
		return newAlloc(alloc), err
	}
	return troupe.Alloc{}, fmt.Errorf("allocation %q %w", id, troupe.ErrNotFound)
}

// Allocs lists allocations, oldest first.
func (n *Node) Allocs(ctx context.Context, filter troupe.AllocFilter) (allocs []troupe.Alloc, err error) {
	var job troupe.JobKey
	if filter.Job.ID != "" {
		job = withNamespace(filter.Job)
	}
	for _, alloc := range n.node.View.Allocs(job, filter.Prefix) {
		allocs = append(allocs, newAlloc(alloc))
	}
	return allocs, n.usable(ctx)
}

// Task returns a task. An empty name stands for the only task of its allocation.
func (n *Node) Task(ctx context.Context, ref troupe.TaskRef) (troupe.Task, error) {
	alloc, err := n.Alloc(ctx, ref.Alloc)
	switch task, found := alloc.Task(ref.Name); {
	case err != nil || found:
		return task, err
	case ref.Name != "":
		return task, fmt.Errorf("task %q %w", ref, troupe.ErrNotFound)
	case len(alloc.Tasks) != 1:
		return task, invalid("allocation %s has several tasks; name one", alloc.ID.Short())
	}
	return alloc.Tasks[0], nil
}

// Services lists the running services with provider = "nomad", by id.
func (n *Node) Services(ctx context.Context) ([]troupe.Service, error) {
	return n.node.View.Endpoints(messages.BuiltinProvider), n.usable(ctx)
}

// Index returns the number of the latest change to a job or an allocation.
func (n *Node) Index() uint64 { return n.node.View.Index() }

// WaitIndex lets time pass until [Node.Index] is above after, as [Node.WaitJob] does.
func (n *Node) WaitIndex(ctx context.Context, after uint64) (uint64, error) {
	return wait(n, func() (uint64, error) { return n.Index(), n.usable(ctx) }, func(index uint64) bool { return index > after })
}

// WaitJob lets time pass until ready holds for a job or, if ready is nil, until it
// is dead. After a simulated day it gives up with context.DeadlineExceeded.
func (n *Node) WaitJob(ctx context.Context, key troupe.JobKey, ready func(troupe.Job) bool) (troupe.Job, error) {
	if ready == nil {
		ready = func(j troupe.Job) bool { return j.State == messages.JobDead }
	}
	return wait(n, func() (troupe.Job, error) { return n.Job(ctx, key) }, ready)
}

// WaitAlloc is [Node.WaitJob] for an allocation.
func (n *Node) WaitAlloc(ctx context.Context, id troupe.AllocID, ready func(troupe.Alloc) bool) (troupe.Alloc, error) {
	if ready == nil {
		ready = func(a troupe.Alloc) bool { return a.State.Final() }
	}
	return wait(n, func() (troupe.Alloc, error) { return n.Alloc(ctx, id) }, ready)
}

func wait[T any](n *Node, read func() (T, error), ready func(T) bool) (value T, err error) {
	done := n.node.RunUntil(waitLimit, func() bool {
		value, err = read()
		return err != nil || ready(value)
	})
	if !done {
		err = fmt.Errorf("still not ready after %s of simulated time: %w", waitLimit, context.DeadlineExceeded)
	}
	return value, err
}
