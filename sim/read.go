package sim

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/engine/request"
	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/messages"
)

// waitLimit is how much virtual time a wait lets pass before it gives up.
const waitLimit = 24 * time.Hour

func newJob(j view.Job) troupe.Job {
	return troupe.Job{JobStatus: j.Status, Stamp: troupe.Stamp(j.Stamp)}
}

func newAlloc(a view.Alloc) troupe.Alloc {
	return troupe.Alloc{AllocStatus: a.Status, Tasks: a.Tasks, Services: a.Services, Stamp: troupe.Stamp(a.Stamp)}
}

func newDeployment(d messages.Deployment, j view.Job) troupe.Deployment {
	return troupe.Deployment{Deployment: d, Job: j.Status.Key, Stamp: troupe.Stamp(j.Stamp)}
}

// Job returns a job.
func (n *Node) Job(ctx context.Context, key troupe.JobKey) (troupe.Job, error) {
	job, err := request.Job(n.node.View, key)
	return newJob(job), cmp.Or(n.usable(ctx), err)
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
	alloc, err := request.Alloc(n.node.View, id)
	return newAlloc(alloc), cmp.Or(n.usable(ctx), err)
}

// Allocs lists allocations, oldest first.
func (n *Node) Allocs(ctx context.Context, filter troupe.AllocFilter) (allocs []troupe.Alloc, err error) {
	for _, alloc := range request.Allocs(n.node.View, filter.Job, filter.Prefix) {
		allocs = append(allocs, newAlloc(alloc))
	}
	return allocs, n.usable(ctx)
}

// Task returns a task. An empty name stands for the only task of its allocation.
func (n *Node) Task(ctx context.Context, ref troupe.TaskRef) (troupe.Task, error) {
	task, err := request.Task(n.node.View, ref)
	return task, cmp.Or(n.usable(ctx), err)
}

// Deployments lists the deployments that jobs remember, each job's latest first.
func (n *Node) Deployments(ctx context.Context) (deployments []troupe.Deployment, err error) {
	for _, job := range n.node.View.Jobs() {
		for _, deployment := range job.Status.Deployments {
			deployments = append(deployments, newDeployment(deployment, job))
		}
	}
	return deployments, n.usable(ctx)
}

// Deployment returns a deployment by its whole id.
func (n *Node) Deployment(ctx context.Context, id string) (troupe.Deployment, error) {
	deployment, job, err := request.Deployment(n.node.View, id)
	return newDeployment(deployment, job), cmp.Or(n.usable(ctx), err)
}

// Checks lists the checks of an allocation's running services. They have no output.
func (n *Node) Checks(ctx context.Context, id troupe.AllocID) (checks []troupe.Check, err error) {
	alloc, err := n.Alloc(ctx, id)
	for _, endpoint := range alloc.Services.Endpoints {
		for _, probe := range endpoint.Probes {
			checks = append(checks, troupe.Check{
				ID: probe.ID, Name: probe.Check.Name, Service: endpoint.Service.Name, Task: endpoint.Task, Status: alloc.Services.Checks[probe.ID],
			})
		}
	}
	return checks, err
}

// Health says what troubles the store, Consul and Vault. It has no counters of the loop.
func (n *Node) Health(ctx context.Context) (troupe.Health, error) {
	h := n.node.View.Health()
	return troupe.Health{
		Store: h.Store.Trouble, Consul: h.Consul.Trouble, Vault: h.Vault.Trouble, ConsulPending: h.Consul.Pending, VaultPending: h.Vault.Pending,
	}, n.usable(ctx)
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
