package sim

import (
	"cmp"
	"context"
	"io"
	"maps"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/internal/sim/run"
	"github.com/troupe/troupe/internal/sim/simnode"
	"github.com/troupe/troupe/internal/state/variables"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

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
	node      *simnode.Node
	lines     printer
	events    []messages.Event
	variables *variables.Store
	done      chan struct{}
	closed    bool
}

// New starts a node. Close it when it is no longer needed.
func New(config Config) *Node {
	n := &Node{lines: printer{to: config.Timeline}, done: make(chan struct{})}
	n.variables = variables.InMemory(func() time.Time { return n.node.World.Now().Std() })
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

// Close ends the simulation, and returns [Node.Err]. Unless the mode is troupe.LeaveTasks,
// time first passes until every task has stopped in order.
func (n *Node) Close(ctx context.Context, mode troupe.CloseMode) error {
	var err error
	if !n.closed {
		n.node.Send(command.Shutdown{Mode: []command.ShutdownMode{command.LeaveTasks, command.StopTasks, command.SuspendTasks}[mode]})
		_, err = wait(n, func() (bool, error) { return n.node.View.ShutdownDone() != nil, ctx.Err() }, func(done bool) bool { return done })
		n.closed = true
		close(n.done)
	}
	n.node.Close()
	return cmp.Or(n.Err(), err)
}

// Done is closed by [Node.Close].
func (n *Node) Done() <-chan struct{} { return n.done }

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
	if run.Provide(&n.node.World.Node, job) {
		n.node.Crash()
		n.node.Start()
	}
}

// Info describes the node.
func (n *Node) Info() troupe.Info { return n.node.World.Node }
