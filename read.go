package troupe

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/engine/view"

	"github.com/troupe/troupe/internal/live"
	"github.com/troupe/troupe/messages"
)

// Info describes the node. While it is open, only the attributes of Consul, Vault and Docker change,
// its meta by [Node.SetMeta], and its address if [Config.Address] is empty. It asks nobody, so it has
// those attributes as a job or [Node.Fingerprint] last read them, and its Drivers include those that do not work.
func (n *Node) Info() Info { return n.backend.Info(nil) }

// Fingerprint is what a node can offer a scheduler at one time.
type Fingerprint struct {
	// Info has current attributes, such as consul.version, vault.version, driver.docker.version and
	// unique.storage.bytesfree, and none of what is unhealthy.
	Info
	// Interface is the network interface that has the node's Address, or empty if none does.
	Interface string
	// Unhealthy says why "consul", "vault" or "driver.NAME" does not answer, or can start no task.
	// A Vault that has no address is not in it.
	Unhealthy map[string]string
}

// Fingerprint asks Consul, Vault and the drivers now. It gives each of them 2 seconds.
func (n *Node) Fingerprint(ctx context.Context) (Fingerprint, error) {
	if err := n.usable(ctx); err != nil {
		return Fingerprint{}, err
	}
	found := n.backend.Fingerprint(ctx)
	if err := n.usable(ctx); err != nil { // or all would count as unhealthy
		return Fingerprint{}, err
	}
	for source := range found.Unhealthy {
		found.Info = found.Info.WithReported(messages.Reported{source: nil})
	}
	return Fingerprint{found.Info, found.Interface, found.Unhealthy}, nil
}

// Index returns the number of the latest change to a job, an allocation, a
// variable or the node's health. It grows across restarts too, unless the
// machine's clock was set back. What is read after it is at least as new.
func (n *Node) Index() uint64 { return n.view.Index() }

// AdvanceIndex raises [Node.Index], and returns it. It is for a program that
// serves things of its own under that index, when one of them has changed.
func (n *Node) AdvanceIndex() uint64 { return n.view.Touch() }

// WaitIndex returns [Node.Index] once it is above after.
func (n *Node) WaitIndex(ctx context.Context, after uint64) (uint64, error) {
	return waitFor(ctx, n, func() (uint64, error) { return n.Index(), nil }, func(index uint64) bool { return index > after })
}

// waitFor reads a value after every change until it is ready. With an error, it returns the last value read.
func waitFor[T any](ctx context.Context, n *Node, read func() (T, error), ready func(T) bool) (last T, err error) {
	err = n.backend.Wait(ctx, func() (bool, error) {
		value, err := read()
		if err != nil {
			return false, err
		}
		last = value
		return ready(value), nil
	})
	return last, err
}

// Job returns a job.
func (n *Node) Job(ctx context.Context, key JobKey) (Job, error) {
	job, err := n.findJob(ctx, key)
	return n.lens(ctx).job(job), err
}

func (n *Node) findJob(ctx context.Context, key JobKey) (view.Job, error) {
	key = withNamespace(key)
	if err := cmp.Or(n.usable(ctx), callerOf(ctx).checkNamespace(key.Namespace)); err != nil {
		return view.Job{}, err
	}
	job, ok := n.view.Job(key)
	if !ok {
		return view.Job{}, errorf(ErrNotFound, "job %q not found", key)
	}
	return job, nil
}

// Jobs lists the jobs of all namespaces, by namespace and id.
func (n *Node) Jobs(ctx context.Context) ([]Job, error) {
	if err := n.usable(ctx); err != nil {
		return nil, err
	}
	l := n.lens(ctx)
	return convert(slices.DeleteFunc(n.view.Jobs(), func(j view.Job) bool { return !l.sees(j.Status.Key.Namespace) }), l.job), nil
}

// WaitJob returns a job once ready holds for it or, if ready is nil, once it is dead.
// States that pass quickly may not be seen. A job that is removed gives [ErrNotFound].
func (n *Node) WaitJob(ctx context.Context, key JobKey, ready func(Job) bool) (Job, error) {
	if ready == nil {
		ready = func(j Job) bool { return j.State == messages.JobDead }
	}
	return waitFor(ctx, n, func() (Job, error) { return n.Job(ctx, key) }, ready)
}

// Alloc returns an allocation by its full id.
func (n *Node) Alloc(ctx context.Context, id AllocID) (Alloc, error) {
	if err := n.usable(ctx); err != nil {
		return Alloc{}, err
	}
	l := n.lens(ctx)
	alloc, ok := n.view.Alloc(id)
	if !ok || !l.sees(alloc.Status.Placement.Job.Namespace) {
		return Alloc{}, errorf(ErrNotFound, "allocation %q not found", id)
	}
	return l.alloc(alloc), nil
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
	l, allocs := n.lens(ctx), n.view.Allocs(withNamespace(filter.Job), filter.Prefix)
	return convert(slices.DeleteFunc(allocs, func(a view.Alloc) bool { return !l.sees(a.Status.Placement.Job.Namespace) }), l.alloc), nil
}

// WaitAlloc returns an allocation once ready holds for it or, if ready is nil, once it has
// finished. States that pass quickly may not be seen. One that is removed gives [ErrNotFound].
func (n *Node) WaitAlloc(ctx context.Context, id AllocID, ready func(Alloc) bool) (Alloc, error) {
	if ready == nil {
		ready = func(a Alloc) bool { return a.State.Final() }
	}
	return waitFor(ctx, n, func() (Alloc, error) { return n.Alloc(ctx, id) }, ready)
}

// Task returns a task. An empty name means the only task of its allocation.
func (n *Node) Task(ctx context.Context, ref TaskRef) (Task, error) {
	alloc, err := n.Alloc(ctx, ref.Alloc)
	if err != nil {
		return Task{}, err
	}
	return alloc.findTask(ref.Name)
}

func (a Alloc) findTask(name string) (Task, error) {
	names := convert(a.Tasks, func(t Task) string { return t.Task.Name })
	switch task, ok := a.Task(name); {
	case ok:
		return task, nil
	case name != "":
		return Task{}, errorf(ErrNotFound, "allocation %s has no task %q; its tasks are %q", a.ID.Short(), name, names)
	case len(a.Tasks) != 1:
		return Task{}, errorf(ErrInvalid, "allocation %s has several tasks; name one of %q", a.ID.Short(), names)
	}
	return a.Tasks[0], nil
}

// Deployments lists the deployments in the jobs' histories, each job's latest first.
func (n *Node) Deployments(ctx context.Context) (deployments []Deployment, err error) {
	jobs, err := n.Jobs(ctx)
	for _, job := range jobs {
		for _, deployment := range job.Deployments {
			deployments = append(deployments, Deployment{deployment, job.Key, job.Stamp})
		}
	}
	return deployments, err
}

// Deployment returns a deployment by its full id.
func (n *Node) Deployment(ctx context.Context, id string) (Deployment, error) {
	deployments, err := n.Deployments(ctx)
	if i := slices.IndexFunc(deployments, func(d Deployment) bool { return d.ID == id }); i >= 0 {
		return deployments[i], nil
	}
	return Deployment{}, cmp.Or(err, errorf(ErrNotFound, "deployment %q not found", id))
}

// Services lists the running services with provider = "nomad", by id. Those of
// Consul are in [Alloc.Services].
func (n *Node) Services(ctx context.Context) ([]Service, error) {
	if err := n.usable(ctx); err != nil {
		return nil, err
	}
	l, services := n.lens(ctx), n.view.Endpoints(messages.BuiltinProvider)
	return convert(slices.DeleteFunc(services, func(s Service) bool { return !l.sees(s.Placement.Job.Namespace) }), l.service), nil
}

// Health reports a node's problems. Each text is empty while that part is healthy.
type Health struct {
	// Store is why nothing can be saved. Until it can, no task starts.
	Store string
	// Journal is why the journal has a gap. Nothing else is affected.
	Journal string
	// Clock says that the wall clock has been set by a minute or more since Open. The
	// times in events and statuses still follow the old one.
	Clock string
	// Consul and Vault are why the node cannot keep that server up to date.
	Consul, Vault string
	// Drivers says, by name, why a driver that some unfinished task needs does not work. It has no others.
	Drivers map[string]string `json:",omitempty"`
	// Events is why new events are not being stored. They can still be read until the node closes.
	Events string `json:",omitempty"`
	// Cluster is why a joined node is out of step with Nomad's servers. Server is the one that
	// it is in contact with, and ClusterPending counts the reports that they have yet to get.
	Cluster, Server string
	ClusterPending  int
	// ConsulPending and VaultPending count what is still to be written or removed there.
	ConsulPending, VaultPending int

	// Steps, Commits and Panics count the inputs, the writes to the store and the
	// recovered panics since Open. A simulated node leaves these and the next two at 0.
	Steps, Commits, Panics uint64
	// Queued counts the inputs that wait, and Effects the operations in flight.
	Queued, Effects int
}

// Health returns the node's health.
func (n *Node) Health(ctx context.Context) (Health, error) {
	if err := n.usable(ctx); err != nil {
		return Health{}, err
	}
	health, stats := n.view.Health(), live.Stats{}
	if n.live != nil {
		stats = n.live.Stats()
	}
	return Health{
		Store: health.Store.Trouble, Journal: stats.JournalProblem, Events: stats.EventsProblem, Clock: stats.ClockProblem,
		Consul: health.Consul.Trouble, Vault: health.Vault.Trouble, Drivers: maps.Clone(health.Drivers.Trouble),
		Cluster: health.Cluster.Trouble, Server: health.Cluster.Server, ClusterPending: health.Cluster.Pending,
		ConsulPending: health.Consul.Pending, VaultPending: health.Vault.Pending,
		Steps: stats.Steps, Commits: stats.Commits, Panics: stats.Panics, Queued: stats.Queued, Effects: stats.Effects,
	}, nil
}
