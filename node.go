package troupe

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"

	"github.com/troupe/troupe/internal/engine/backend"
	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/internal/live"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// Node runs jobs on this machine, or on a simulated one from package sim. Its methods are
// safe for concurrent use, and once a call has returned, every read sees its change.
type Node struct {
	config  Config
	backend backend.Backend
	view    *view.View
	live    *live.Node // the backend, unless the node is simulated
	epoch   string     // of its events

	closing  atomic.Bool
	closed   chan struct{}
	closeErr error
}

var errSimulated = errorf(errors.ErrUnsupported, "a simulated node has no real files or processes")

var helperRan atomic.Bool

// RunHelper must be the first call in main, and in TestMain. A node starts its
// helper processes, which supervise tasks and render templates, by executing the program
// again. In such a process RunHelper does that work and exits; in any other it
// returns at once.
func RunHelper() {
	live.RunIfHelper()
	helperRan.Store(true)
}

// Open starts a node. It adopts the tasks that an earlier one left on the data
// directory, and returns once their jobs can be read. It needs neither Consul nor Vault.
// ctx bounds only the opening. A directory that another node has open gives [ErrConflict], and
// one whose state file does not match its allocations gives [ErrStateLost]. A config that has another
// [Config.NodeID], or lacks the driver of a task that has not finished, gives [ErrInvalid] and changes nothing.
func Open(ctx context.Context, config Config) (*Node, error) {
	config, err := prepare(ctx, config)
	if err != nil {
		return nil, err
	}
	l, err := live.Open(ctx, config.live())
	if err != nil {
		return nil, err
	}
	n := newNode(config, l)
	if config.Cluster.joined() {
		l.Join(clusterNode{n})
	}
	return n, nil
}

// OpenBackend is how package sim makes a Node. It is not part of the stable API, and other
// programs cannot name the type that open returns. open gets what the config says about the node.
func OpenBackend(config Config, open func(Info) backend.Backend) (*Node, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	return newNode(config, open(config.info())), nil
}

func newNode(config Config, b backend.Backend) *Node {
	l, _ := b.(*live.Node)
	epoch := b.View().Epoch(b.Info(nil).ID)
	if l != nil {
		epoch = l.Events().Epoch()
	}
	return &Node{config: config, backend: b, view: b.View(), live: l, epoch: epoch, closed: make(chan struct{})}
}

// Halt stops every task of a data directory without opening a node, for a machine that shuts
// down while [Open] gives [ErrStateLost]. It knows no jobs, so each task gets its driver's
// stop signal, and is killed after 10 seconds. The state file and the allocations' directories
// stay as they are. A directory that a node has open gives [ErrConflict].
func Halt(ctx context.Context, config Config) error {
	config, err := prepare(ctx, config)
	if err != nil {
		return err
	}
	return live.Halt(ctx, config.live())
}

func prepare(ctx context.Context, config Config) (Config, error) {
	if !helperRan.Load() {
		return config, errorf(ErrInvalid, "call troupe.RunHelper() first in main, or in TestMain: a node executes this program again for its helper processes")
	}
	config, err := config.withDefaults()
	return config, cmp.Or(ctx.Err(), err)
}

// Warm does what every job needs ahead of time, such as starting the helper process for
// tasks. A node otherwise does it with its first job, which then takes a few milliseconds longer.
func (n *Node) Warm() {
	if n.live != nil {
		n.live.WarmKeeper()
	}
	// The encoder caches what it learns about each type, and a job has many.
	_, _ = json.Marshal(messages.Job{})
}

// Done is closed once the node has stopped working: by [Node.Close], or by a bug in
// Troupe, which Close then returns.
func (n *Node) Done() <-chan struct{} { return n.backend.Done() }

// usable returns an error if the node has stopped or ctx has ended.
func (n *Node) usable(ctx context.Context) error { return cmp.Or(n.backend.Err(), ctx.Err()) }

// call sends a command to the actors, and waits for their reply. The attachments may be nil.
func (n *Node) call(ctx context.Context, cmd command.Command, attachments *backend.Attachments) (Receipt, error) {
	cmd, err := callerOf(ctx).sign(cmd)
	if err := cmp.Or(n.usable(ctx), err, n.checkJoined(cmd)); err != nil {
		return Receipt{}, err
	}
	return n.callUnchecked(ctx, cmd, attachments)
}

func (n *Node) callUnchecked(ctx context.Context, cmd command.Command, attachments *backend.Attachments) (Receipt, error) {
	reply, err := n.backend.Call(ctx, cmd, attachments)
	return Receipt{Job: reply.Job, Version: reply.Version, Unchanged: reply.Unchanged, Deployment: reply.Deployment}, cmp.Or(err, replyError(reply))
}

func (n *Node) do(ctx context.Context, cmd command.Command) error {
	_, err := n.call(ctx, cmd, nil)
	return err
}
