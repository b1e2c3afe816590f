package troupe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/internal/engine/journal"
	"github.com/troupe/troupe/internal/engine/request"
	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/state/specs"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/internal/sys/fingerprint"
	"github.com/troupe/troupe/internal/world"
	"github.com/troupe/troupe/internal/world/keeper"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// The names in a data directory.
const (
	storeFile = "state.db"
	allocsDir = "alloc"
	keeperDir = keeper.DirName
	hostDir   = "host"
	dockerDir = "docker"
)

// Node runs jobs on this machine. Its methods are safe from any goroutine, and what
// a call has acknowledged is there for every later read.
type Node struct {
	config  Config
	info    Info // as it was at the start
	store   *store.Store
	secrets *secret.Store
	specs   *specs.Store
	view    *view.View
	world   liveWorld
	journal *journal.Writer // nil if there is none
	loop    *world.Dispatcher
	now     func() messages.Time // the actors' time
	log     *console.LogQueue    // before Config.Logger
	logged  sync.WaitGroup       // until the last event is in the log

	closing  atomic.Bool
	closed   chan struct{}
	closeErr error
}

var helperRan atomic.Bool

// RunHelper must be the first call in main, and in TestMain. A node starts its
// helper processes, which keep tasks and render templates, by executing the program
// again. In such a process RunHelper does that work and exits; in any other it
// returns at once.
func RunHelper() {
	runHelpers()
	helperRan.Store(true)
}

// Open starts a node. It adopts the tasks that an earlier one left on the data
// directory, and returns once their jobs can be read. It needs neither Consul nor Vault.
// ctx bounds only the opening. A directory that another node has gives [ErrConflict], and
// one whose state file does not match its allocations gives [ErrStateLost].
func Open(ctx context.Context, config Config) (*Node, error) {
	config, machine, err := config.prepared(ctx)
	if err != nil {
		return nil, err
	}
	n := &Node{config: config, closed: make(chan struct{})}
	n.config.Logger, n.log = queueLog(config.Logger)
	fresh, err := n.openStore()
	if err != nil {
		n.log.Flush()
		return nil, err
	}
	if err := n.start(ctx, machine, fresh); err != nil {
		return nil, errors.Join(err, n.release(ctx, LeaveTasks))
	}
	return n, nil
}

// prepared checks a config, fills in its defaults and makes its data directory.
func (c Config) prepared(ctx context.Context) (_ Config, machine fingerprint.Machine, err error) {
	if !helperRan.Load() {
		return c, machine, request.Invalid("call troupe.RunHelper() first in main, or in TestMain: a node executes this program again for its helper processes")
	}
	if err := ctx.Err(); err != nil {
		return c, machine, err
	}
	machine = fingerprint.Read()
	if c, err = c.settled(machine); err != nil {
		return c, machine, request.Sorted(ErrInvalid, err)
	}
	c.DataDir, err = makeDataDir(c.DataDir)
	return c, machine, err
}

func (n *Node) start(ctx context.Context, machine fingerprint.Machine, fresh freshStart) error {
	identity := n.store.Identity()
	n.secrets = secret.New(identity.HashKey[:])
	// Changes come less often than microseconds, so this is above every index of an earlier node.
	n.view = view.New(uint64(time.Now().UnixMicro()))
	boot := peer.Boot{Seed: rand.Uint64()}
	var err error
	if n.specs, boot.Records, err = specs.Open(n.store, n.secrets); err != nil {
		return err
	}
	n.info = n.config.describe(identity.NodeID, machine)
	if err := n.makeWorld(machine); err != nil {
		return err
	}
	if err := n.startAfresh(ctx, fresh); err != nil {
		return err
	}
	boot.Node = n.info

	n.now = world.SteadyClock(n.config.WallClock())
	config := world.Config{
		Kinds: actors.Kinds(), Boot: boot, Now: n.now, Worlds: n.world.parts(),
		Commit: n.specs.Commit, Notify: n.notify, Redact: n.secrets.Redact, RedactTask: n.world.host.Redact, Log: n.config.Logger,
	}
	if !n.config.DisableJournal {
		n.journal = journal.Open(filepath.Join(n.config.DataDir, journal.DirName), n.config.JournalSize, n.config.Logger)
		config.Journal = n.journal
	}
	events := n.view.Follow(0, func(*messages.Event) bool { return true })
	n.logged.Go(func() { logEvents(events, n.config.Logger) })
	if n.loop, err = world.Start(config); err != nil {
		return err
	}
	go func() {
		<-n.loop.Done()
		n.view.Close()
	}()
	return nil
}

func (n *Node) notify(at messages.Time, notices []effect.Notice) {
	n.view.Apply(at, notices)
	n.world.notify(notices)
}

// Warm does what every job needs ahead of time, such as starting the helper process for
// tasks. A node otherwise does it with its first job, which then takes a few milliseconds longer.
func (n *Node) Warm() {
	n.world.keeper.Warm()
	// The encoder studies a type once, and a job has many.
	_, _ = json.Marshal(Source{})
	_, _ = json.Marshal(messages.Job{})
}

// Done is closed once the node has stopped working: by [Node.Close], or by a bug in
// Troupe, which Close then returns.
func (n *Node) Done() <-chan struct{} { return n.loop.Done() }

func (n *Node) usable(ctx context.Context) error {
	select {
	case <-n.loop.Done():
		if err := n.loop.Err(); err != nil {
			return request.Sorted(ErrClosed, err)
		}
		return ErrClosed
	default:
		return ctx.Err()
	}
}

// call sends a command. settled, unless it is nil, learns the outcome even if ctx ends first.
func (n *Node) call(ctx context.Context, command command.Command, settled func(effect.Fault)) (command.Reply, error) {
	return outcome(n.loop.Call(ctx, command, settled))
}

func (n *Node) do(ctx context.Context, command command.Command) error {
	if err := n.usable(ctx); err != nil {
		return err
	}
	_, err := n.call(ctx, command, nil)
	return err
}

func outcome(reply command.Reply, err error) (command.Reply, error) {
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return reply, fmt.Errorf("the command may still take effect: %w", err)
	} else if err != nil {
		return reply, closedError(err)
	}
	return reply, request.Refusal(reply)
}

func (n *Node) journalTrouble() string {
	if n.journal == nil {
		return ""
	}
	return n.journal.Trouble()
}
