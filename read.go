package troupe

import (
	"context"
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/engine/request"
	"github.com/troupe/troupe/messages"
)

// Info describes the node. Only its address changes while the node is open, and only if
// [Config.Address] is empty.
func (n *Node) Info() Info { return *n.world.host.Node() }

// Index returns the number of the latest change to a job, an allocation, a
// variable or the node's health. It grows across restarts too, unless the
// machine's clock was set back. What is read after it is at least as new.
func (n *Node) Index() uint64 { return n.view.Index() }

// WaitIndex returns [Node.Index] once it is above after.
func (n *Node) WaitIndex(ctx context.Context, after uint64) (uint64, error) {
	index, err := n.view.Wait(ctx, after)
	return index, closedError(err)
}

// Job returns a job.
func (n *Node) Job(ctx context.Context, key JobKey) (Job, error) {
	if err := n.usable(ctx); err != nil {
		return Job{}, err
	}
	job, err := request.Job(n.view, key)
	return newJob(job), err
}

// Jobs lists the jobs of all namespaces, by namespace and id.
func (n *Node) Jobs(ctx context.Context) ([]Job, error) {
	if err := n.usable(ctx); err != nil {
		return nil, err
	}
	return convert(n.view.Jobs(), newJob), nil
}

// WaitJob returns a job once ready holds for it or, if ready is nil, once it is dead.
// States that pass quickly may not be seen. A job that is removed gives [ErrNotFound].
func (n *Node) WaitJob(ctx context.Context, key JobKey, ready func(Job) bool) (job Job, err error) {
	if ready == nil {
		ready = func(j Job) bool { return j.State == messages.JobDead }
	}
	err = n.view.Until(ctx, func() (bool, error) {
		latest, err := n.Job(ctx, key)
		if err != nil {
			return false, err
		}
		job = latest
		return ready(job), nil
	})
	return job, closedError(err)
}

// Alloc returns an allocation by its whole id.
func (n *Node) Alloc(ctx context.Context, id AllocID) (Alloc, error) {
	if err := n.usable(ctx); err != nil {
		return Alloc{}, err
	}
	alloc, err := request.Alloc(n.view, id)
	return newAlloc(alloc), err
}

// AllocFilter chooses allocations. The zero value chooses all.
type AllocFilter struct {
	Job    JobKey // of this job, if it has an ID
	Prefix string // whose ids start with this
}

// Allocs lists allocations, oldest first.
func (n *Node) Allocs(ctx context.Context, filter AllocFilter) ([]Alloc, error) {
	if err := n.usable(ctx); err != nil {
		return nil, err
	}
	return convert(request.Allocs(n.view, filter.Job, filter.Prefix), newAlloc), nil
}

// WaitAlloc returns an allocation once ready holds for it or, if ready is nil, once it has
// finished. States that pass quickly may not be seen. One that is removed gives [ErrNotFound].
func (n *Node) WaitAlloc(ctx context.Context, id AllocID, ready func(Alloc) bool) (alloc Alloc, err error) {
	if ready == nil {
		ready = func(a Alloc) bool { return a.State.Final() }
	}
	err = n.view.Until(ctx, func() (bool, error) {
		latest, err := n.Alloc(ctx, id)
		if err != nil {
			return false, err
		}
		alloc = latest
		return ready(alloc), nil
	})
	return alloc, closedError(err)
}

// Task returns a task. An empty name stands for the only task of its allocation.
func (n *Node) Task(ctx context.Context, ref TaskRef) (Task, error) {
	if err := n.usable(ctx); err != nil {
		return Task{}, err
	}
	return request.Task(n.view, ref)
}

// Deployments lists the deployments that jobs remember, each job's latest first.
func (n *Node) Deployments(ctx context.Context) (deployments []Deployment, err error) {
	jobs, err := n.Jobs(ctx)
	for _, job := range jobs {
		for _, deployment := range job.Deployments {
			deployments = append(deployments, Deployment{deployment, job.Key, job.Stamp})
		}
	}
	return deployments, err
}

// Deployment returns a deployment by its whole id.
func (n *Node) Deployment(ctx context.Context, id string) (Deployment, error) {
	if err := n.usable(ctx); err != nil {
		return Deployment{}, err
	}
	deployment, job, err := request.Deployment(n.view, id)
	return Deployment{deployment, job.Status.Key, Stamp(job.Stamp)}, err
}

// Services lists the running services with provider = "nomad", by id. Those of
// Consul are in [Alloc.Services].
func (n *Node) Services(ctx context.Context) ([]Service, error) {
	if err := n.usable(ctx); err != nil {
		return nil, err
	}
	return n.view.Endpoints(messages.BuiltinProvider), nil
}

// Health says what troubles a node. Each text is empty while that part is well.
type Health struct {
	// Store is why nothing can be saved. Until it can, no task starts.
	Store string
	// Journal is why the journal has a gap. Nothing else suffers.
	Journal string
	// Clock says that the wall clock has been set by a minute or more since Open. The
	// times in events and statuses keep to the old one.
	Clock string
	// Consul and Vault are why the server is out of step with the node.
	Consul, Vault string
	// ConsulPending and VaultPending count what is still to be written or removed there.
	ConsulPending, VaultPending int

	// Steps, Commits and Panics count the inputs, the writes to the store and the
	// recovered bugs since Open.
	Steps, Commits, Panics uint64
	// Queued counts the inputs that wait, and Effects the operations in flight.
	Queued, Effects int
}

// Health returns the node's health.
func (n *Node) Health(ctx context.Context) (Health, error) {
	if err := n.usable(ctx); err != nil {
		return Health{}, err
	}
	health, stats := n.view.Health(), n.loop.Stats()
	return Health{
		Store: health.Store.Trouble, Journal: n.journalTrouble(), Clock: n.clockTrouble(),
		Consul: health.Consul.Trouble, Vault: health.Vault.Trouble,
		ConsulPending: health.Consul.Pending, VaultPending: health.Vault.Pending,
		Steps: stats.Steps, Commits: stats.Commits, Panics: stats.Panics, Queued: stats.Queued, Effects: stats.Effects,
	}, nil
}

func (n *Node) clockTrouble() string {
	jump := n.config.WallClock().Sub(n.now().Std())
	if jump.Abs() < time.Minute {
		return ""
	}
	way := "ahead"
	if jump < 0 {
		way = "back"
	}
	return fmt.Sprintf("it has been set %s by %s; the times of events and statuses keep to the old clock until the node is started again",
		way, jump.Abs().Round(time.Second))
}
