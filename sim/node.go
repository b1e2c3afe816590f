package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/internal/simnode"
	"github.com/troupe/troupe/internal/simrun"
	"github.com/troupe/troupe/internal/view"
	"github.com/troupe/troupe/messages"
)

// waitLimit is how much virtual time a wait lets pass before it gives up.
const waitLimit = 24 * time.Hour

// Config sets a [Node] up. The zero value is ready to use.
type Config struct {
	// Seed decides ids, ports, jitter and the order in which effects end.
	Seed uint64
	// Name is ${node.unique.name}; "sim" by default.
	Name string
	// Meta is ${meta.*}.
	Meta map[string]string
	// InventData makes up a value for whatever a template reads and no step has
	// set. Without it the task waits, as it would on a live node.
	InventData bool
	// Timeline, if set, gets a line for each step, event and change in the world.
	Timeline io.Writer
}

// Node is a simulated node, with Consul and Vault beside it. The methods that it
// shares with troupe.Node have the same signatures and kinds of error, so that a
// scheduler can take either through an interface of its own.
//
// Time passes only inside calls: in Advance, in a wait, and for the few milliseconds
// that a command takes. A task runs until it is stopped, or for one second with exit
// code 0 if it is meant to finish. The node has every host volume and network that a
// job asks for. Unlike a live node, it is not safe for concurrent use.
type Node struct {
	node   *simnode.Node
	lines  printer
	events []messages.Event
	closed bool
}

// New starts a node. Close it when it is no longer needed.
func New(config Config) *Node {
	n := &Node{lines: printer{to: config.Timeline}}
	n.node = simnode.New(simnode.Options{
		Kinds: actors.Kinds(), Seed: config.Seed, Latency: time.Millisecond, InventData: config.InventData, Record: n.record,
	})
	info := &n.node.World.Node
	info.Name = cmp.Or(config.Name, info.Name)
	maps.Copy(info.Meta, config.Meta)
	n.node.Start()
	return n
}

func (n *Node) record(e simnode.Entry) {
	if event, ok := e.Output.(messages.Event); ok {
		n.events = append(n.events, event)
	}
	if write := n.lines.recorder(); write != nil {
		write(e)
	}
}

// Close ends the simulation, and returns [Node.Err].
func (n *Node) Close() error {
	n.closed = true
	n.node.Close()
	return n.Err()
}

// Err returns the first [Violation] so far, or an error from writing the timeline.
func (n *Node) Err() error {
	if violations := n.node.Checker.Violations; len(violations) > 0 {
		return newViolation(violations[0])
	}
	return n.lines.err
}

func (n *Node) usable(ctx context.Context) error {
	if n.closed {
		return troupe.ErrClosed
	}
	return ctx.Err()
}

// accommodate gives the machine what a job's volumes and ports need. Actors learn
// of that as they would on a live node: from an agent that starts anew.
func (n *Node) accommodate(job *messages.Job) {
	if simrun.Provide(&n.node.World.Node, job) {
		n.node.Crash()
		n.node.Start()
	}
}

// Info describes the node.
func (n *Node) Info() troupe.Info { return n.node.World.Node }

// Events returns all events so far, oldest first.
func (n *Node) Events() []messages.Event { return slices.Clone(n.events) }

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

// sorted is an error of one of troupe's kinds, with a text of its own.
type sorted struct{ kind, cause error }

func (s sorted) Error() string   { return s.cause.Error() }
func (s sorted) Unwrap() []error { return []error{s.kind, s.cause} }

func faultError(fault messages.Fault) error {
	cause := errors.New(fault.Text)
	switch fault.Kind {
	case "":
		return nil
	case messages.NotFound:
		return sorted{troupe.ErrNotFound, cause}
	case messages.Busy:
		return sorted{troupe.ErrConflict, cause}
	case messages.Fatal:
		return sorted{troupe.ErrInvalid, cause}
	default:
		return cause
	}
}
