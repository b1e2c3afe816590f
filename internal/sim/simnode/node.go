// Package simnode runs the real actors on a simulated world, and checks the invariants at
// each step. Package sim, the sweep and the transcripts all drive it.
package simnode

import (
	"encoding/binary"
	"fmt"
	"hash"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/internal/sim/check"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// maxStepsAtOnce is how many steps the actors may take without time passing, before that counts as an endless loop.
const maxStepsAtOnce = 200_000

// Options set a node up.
type Options struct {
	Kinds []loop.Kind

	// Seed, Latency and InventData are as in model.Options.
	Seed       uint64
	Latency    time.Duration
	InventData bool

	// Record gets the entries of the timeline. It may be nil.
	Record func(Entry)
	// Trace is fed every input and output in the journal's encoding. It may be nil.
	Trace hash.Hash
	// Recode passes effects through the journal's codec too. Inputs always pass through it.
	Recode bool
}

// Node is an agent on a simulated machine. It is not safe for concurrent use.
type Node struct {
	*Cluster
	World   *model.Machine
	Checker *check.Checker
	// View holds what the current agent, or else the last one, has published.
	View *view.View
	// Steps counts the inputs so far.
	Steps int
	// NotePrefix is put before each note.
	NotePrefix string
	// Decide, if set, changes the usual behaviour of a task that starts. What Behave says applies on top.
	Decide func(effect.StartTask, *model.Behaviour)

	options Options
	loop    *loop.Loop // nil while no agent runs
	boots   uint64
	notices []effect.Notice

	lastRequest uint64
	reply       *command.Reply // to lastRequest, once it has come

	instant    messages.Time
	stepsThen  int // Steps when the clock reached instant
	behaviours []behaviourRule
	traps      []Trap
}

// New returns a machine on which no agent runs yet, alone in a new cluster.
func New(options Options) *Node { return NewCluster(options).Add(options) }

// Up reports whether an agent runs.
func (n *Node) Up() bool { return n.loop != nil }

// Start starts an agent, unless one runs.
func (n *Node) Start() {
	if n.Up() {
		return
	}
	if !n.Accepts(n.World.Records()) {
		n.Checker.Fail("lost store", "an agent refuses the store that the last one left")
	}
	n.boots++
	n.loop = loop.New(n.loopOptions())
	n.View.Reset()
	n.input(0, peer.Boot{Node: n.World.Node, Seed: n.options.Seed<<16 + n.boots, Records: n.World.Records()})
}

func (n *Node) loopOptions() loop.Options {
	return loop.Options{Kinds: n.options.Kinds, Trace: n.onMessage, Panic: n.onPanic}
}

// Crash kills the agent. Tasks go on.
func (n *Node) Crash() {
	n.Close()
	n.World.CrashAgent()
	n.Checker.Crashed(false)
}

// Reboot cuts the machine's power. No agent runs until Start.
func (n *Node) Reboot() {
	n.Close()
	n.World.Reboot()
	n.Checker.Crashed(true)
}

// Close frees the actors, for another simulation to use their actor system.
func (n *Node) Close() {
	if n.Up() {
		n.loop.Close()
		n.loop = nil
	}
}

// Restore replaces the actors by those of their own snapshot, which must not change anything that follows.
func (n *Node) Restore() {
	if !n.Up() {
		return
	}
	restored, err := loop.Restore(n.loopOptions(), n.loop.Snapshot())
	if err != nil {
		n.Checker.Fail("snapshot", "%v", err)
		return
	}
	n.loop.Close()
	n.loop = restored
}

// Send gives the agent a command, and does not wait for the reply.
func (n *Node) Send(command command.Command) {
	n.lastRequest++
	n.reply = nil
	n.input(n.lastRequest, command)
}

// Call gives the agent a command, and lets time pass until it replies.
func (n *Node) Call(cmd command.Command) command.Reply {
	n.Send(cmd)
	boots := n.boots
	n.RunUntil(time.Hour, func() bool { return n.reply != nil || !n.Up() || n.boots != boots })
	if n.reply != nil {
		return *n.reply
	}
	return command.Reply{Fault: effect.Fault{Kind: effect.Unreachable, Text: "the agent does not answer"}}
}

// Inject schedules a panic in whichever actor is running at that point.
func (n *Node) Inject(p peer.InjectPanic) { n.input(0, p) }

// Set changes a datum, and notes that in the timeline.
func (n *Node) Set(d model.Datum, value string) {
	n.Note("%s %s becomes %q", d.Kind, d.Name, value)
	n.World.Set(d, value)
}

func (n *Node) input(request uint64, m peer.Message) {
	if n.Up() {
		n.step(loop.Input{Request: request, Message: m}, nil)
	}
}

// step runs the actors on one input, which is the result of effect unless that is nil.
func (n *Node) step(in loop.Input, effect effect.Effect) {
	if in.At = n.World.Now(); n.spinning() {
		return
	}
	box := codec.Pack(in.Message)
	decoded, err := box.Message()
	if err != nil {
		n.Checker.Fail("codec", "%v", err)
		return
	}
	in.Message = decoded
	n.trace(in.At, in.Request, box)
	n.record(Entry{Who: in.To, Input: in.Message, Answers: effect})

	outputs := n.loop.Step(in)
	n.notices = n.notices[:0]
	for _, out := range outputs {
		n.record(Entry{Who: out.From, Output: out.Value})
		n.dispatch(out)
	}
	n.View.Apply(in.At, n.notices)
	n.Checker.Step(in, outputs)
}

// spinning counts a step, and ends an agent that never lets time pass.
func (n *Node) spinning() bool {
	n.Steps++
	if now := n.World.Now(); now != n.instant {
		n.instant, n.stepsThen = now, n.Steps
	}
	if n.Steps-n.stepsThen <= maxStepsAtOnce {
		return false
	}
	n.Checker.Fail("at rest", "the actors took %d steps at one instant", maxStepsAtOnce)
	n.Crash()
	return true
}

func (n *Node) dispatch(out loop.Output) {
	value := out.Value
	if n.options.Trace != nil {
		n.trace(0, out.Request, codec.Pack(value))
	}
	if notice, ok := value.(effect.Notice); ok {
		n.notices = append(n.notices, notice)
		n.World.Notice(notice)
		if reply, ok := notice.(command.Reply); ok && reply.Request == n.lastRequest {
			n.reply = &reply
		}
		return
	}
	if n.options.Recode {
		decoded, err := codec.Pack(value).Output()
		if err != nil || !codec.Equal(decoded, value) {
			n.Checker.Fail("codec", "a %s does not survive the journal's codec (%v)", codec.Name(value), err)
			return
		}
		value = decoded
	}
	effect, _ := value.(effect.Effect)
	n.World.Do(out.Request, effect, func(m peer.Message) { n.step(out.Answer(0, m), effect) })
}

func (n *Node) trace(at messages.Time, request uint64, box codec.Box) {
	if h := n.options.Trace; h != nil {
		head := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(at)), request)
		h.Write(append(head, box.Type...))
		h.Write(box.Body)
	}
}

// Note puts a line into the timeline.
func (n *Node) Note(format string, args ...any) {
	if n.options.Record != nil {
		n.record(Entry{Note: n.NotePrefix + fmt.Sprintf(format, args...)})
	}
}

func (n *Node) record(e Entry) {
	if n.options.Record != nil {
		e.At = n.Elapsed()
		n.options.Record(e)
	}
}

// observer reports changes in the world to the checker and the timeline.
type observer struct{ n *Node }

func (o observer) Applied(request uint64, e effect.Effect) { o.n.Checker.Applied(request, e) }
func (o observer) Started(p *model.Process)                { o.n.Checker.Started(p) }

func (o observer) Ended(p *model.Process) {
	o.n.record(Entry{Ended: p})
	o.n.Checker.Ended(p)
}

func (o observer) Wrote(task messages.TaskRef, old, file *model.File) {
	o.n.record(Entry{Task: task, Wrote: file})
	o.n.Checker.Wrote(task, old, file)
}
