// Package loop runs a tree of Proto.Actor actors on the caller's goroutine.
//
// Step takes one input, runs the actors until all are quiet, and returns what
// they asked of the world. It reads no clock and does no I/O, so the same inputs
// always give the same outputs: the live node, the simulator and replay differ
// only in where the inputs come from.
package loop

import (
	"math/rand/v2"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// Input is one thing that happens to a node.
type Input struct {
	At messages.Time // never earlier than that of the input before

	// Request pairs the input with an output. A result, a Progress and a Timer
	// repeat the id that the loop gave. A command brings its own, which is not 0,
	// and finds it in its Reply.
	Request uint64

	// To and Incarnation name who asked for a result or a timer. If that
	// incarnation is over, or no longer waits, the input is ignored.
	To          peer.Addr
	Incarnation uint64

	Message peer.Message
}

// Output is an effect or a notice, and who it is from.
type Output struct {
	From        peer.Addr
	Incarnation uint64
	Request     uint64 // of an effect; 0 for a notice
	Value       effect.Output
}

// Answer returns the input that carries an effect's result or progress.
func (o Output) Answer(at messages.Time, m peer.Message) Input {
	return Input{At: at, Request: o.Request, To: o.From, Incarnation: o.Incarnation, Message: m}
}

// Options set a loop up. The funcs only observe, and may be nil.
type Options struct {
	// Kinds are all the kinds of actor, the root's first.
	Kinds []Kind
	// Trace sees every message just before its actor does.
	Trace func(from, to peer.Addr, m peer.Message)
	// Panic sees every panic, with its stack. An injected one has no stack.
	Panic func(who peer.Addr, reason string, stack []byte)
}

// Loop is one node's actors. It is not safe for concurrent use.
type Loop struct {
	options     Options
	actorSystem *actorSystem
	cells       map[peer.Addr]*cell

	node     messages.Node
	shutdown command.Shutdown
	now      messages.Time
	source   *rand.PCG
	random   *rand.Rand
	lastID   uint64 // of requests and incarnations

	queues       queues
	requests     requests
	declarations declarations
	ledger       ledger

	injected peer.InjectPanic
	command  pendingCommand
	steps    uint64
	outputs  []Output
}

// pendingCommand is the command of the current step, if it has one.
type pendingCommand struct {
	request  uint64
	by       string
	reply    *command.Reply
	volatile bool // the reply need not wait for the disk
	panicked bool
}

// New returns a loop whose first input must be a Boot.
func New(options Options) *Loop {
	l := &Loop{
		options:      options,
		cells:        map[peer.Addr]*cell{},
		source:       rand.NewPCG(0, 0),
		requests:     requests{byID: map[uint64]*request{}},
		declarations: declarations{},
		ledger: ledger{
			records:     map[peer.Addr]map[string][]byte{},
			specs:       map[messages.SpecID]*messages.Job{},
			commitState: commitState{Dirty: map[string]bool{}},
		},
	}
	l.random = rand.New(l.source)
	l.actorSystem = borrowActorSystem(l)
	return l
}

// Close stops the actors, and nothing in the world.
func (l *Loop) Close() {
	if l.actorSystem == nil {
		return
	}
	if root := l.cells[peer.NodeAddr]; root != nil {
		l.actorSystem.system.Root.Stop(root.pid)
		l.runSystemMessages()
	}
	l.actorSystem.release()
	l.actorSystem = nil
}

// Step runs the actors on one input until they are quiet. The outputs are in the
// order in which they were asked for, and are valid until the next Step.
func (l *Loop) Step(in Input) []Output {
	l.now = max(l.now, in.At)
	l.steps++
	l.outputs = l.outputs[:0]
	l.command = pendingCommand{}

	if boot, ok := in.Message.(peer.Boot); ok {
		l.node = boot.Node
		l.source.Seed(boot.Seed, boot.Seed^0x9e3779b97f4a7c15)
		l.ledger.load(boot.Records)
	}
	if l.cells[peer.NodeAddr] == nil {
		l.spawn(nil, l.options.Kinds[0], "")
	}
	switch m := in.Message.(type) {
	case peer.Boot:
	case peer.InjectPanic:
		l.injected = m
	case command.Command:
		l.command.request, l.command.by = in.Request, m.Sender().By
		l.post(l.cells[peer.NodeAddr], envelope{message: m})
	default:
		l.answer(in)
	}

	l.runUntilQuiet()
	l.replyToCommand()
	l.commit()
	return l.outputs
}

// replyToCommand makes sure that a command gets exactly one reply, and that it is
// not a success if a panic may have undone the command.
func (l *Loop) replyToCommand() {
	if l.command.request == 0 {
		return
	}
	reply := l.command.reply
	if reply == nil || l.command.panicked {
		reply = &command.Reply{Fault: effect.Fault{
			Kind: effect.Failed,
			Text: "an internal error interrupted the command; see whether it took effect, and send it again if not",
		}}
	}
	reply.Request = l.command.request
	out := Output{From: peer.NodeAddr, Value: *reply}
	if reply.Fault.OK() && !l.command.volatile {
		l.ledger.hold(held{Output: out})
	} else {
		l.outputs = append(l.outputs, out)
	}
}

func (l *Loop) unsettleAll() {
	for _, addr := range l.Addrs() {
		l.cells[addr].unsettle()
	}
}

func (l *Loop) nextID() uint64 {
	l.lastID++
	return l.lastID
}

func (l *Loop) notify(from peer.Addr, n effect.Notice) {
	if event, ok := n.(messages.Event); ok && l.command.by != "" {
		event.By = l.command.by
		n = event
	}
	l.outputs = append(l.outputs, Output{From: from, Value: n})
}
