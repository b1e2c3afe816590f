package simnode

import (
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

const (
	// workTime is how long a task that is meant to finish runs.
	workTime = time.Second
	// stopTime is how long a task takes to obey its stop signal.
	stopTime = 100 * time.Millisecond
)

// Matches reports whether a pattern, whose empty fields match anything, names a task.
func Matches(pattern, task messages.TaskRef) bool {
	return (pattern.Alloc == "" || pattern.Alloc == task.Alloc) && (pattern.Name == "" || pattern.Name == task.Name)
}

// Running lists the processes of the matching tasks that have not ended, oldest first.
func (n *Node) Running(tasks messages.TaskRef) []*model.Process {
	return slices.DeleteFunc(n.World.Running(), func(p *model.Process) bool { return !Matches(tasks, p.Run.Task) })
}

type behaviourRule struct {
	tasks  messages.TaskRef
	change func(*model.Behaviour)
}

// Behave changes what the matching tasks do, from their next start on. Running
// ones change too, except in when they exit. Later changes apply on top.
func (n *Node) Behave(tasks messages.TaskRef, change func(*model.Behaviour)) {
	n.BehaveNext(tasks, change)
	for _, p := range n.Running(tasks) {
		change(&p.Behaviour)
	}
}

// BehaveNext is Behave for later starts alone.
func (n *Node) BehaveNext(tasks messages.TaskRef, change func(*model.Behaviour)) {
	n.behaviours = append(n.behaviours, behaviourRule{tasks, change})
}

// ResetBehaviour undoes Behave for the matching tasks, or for all if the pattern is empty.
func (n *Node) ResetBehaviour(tasks messages.TaskRef) {
	n.behaviours = slices.DeleteFunc(n.behaviours, func(r behaviourRule) bool { return Matches(tasks, r.tasks) })
	for _, p := range n.Running(tasks) {
		p.Behaviour = n.behaviour(p.Start)
	}
}

// behaviour is what a task's process does. By default, only a task that is meant to finish exits.
func (n *Node) behaviour(e effect.StartTask) model.Behaviour {
	b := model.Behaviour{StopAfter: stopTime}
	if alloc, ok := n.View.Alloc(e.Run.Task.Alloc); ok && alloc.Status.Job != nil {
		job := alloc.Status.Job
		if task := job.Group(alloc.Status.Group).Task(e.Run.Task.Name); task != nil {
			b.StopSignal = task.KillSignal
			if !task.Sidecar && (task.Hook != messages.Main || job.Type.Finite()) {
				b.ExitAfter = workTime
			}
		}
	}
	if n.Decide != nil {
		n.Decide(e, &b)
	}
	for _, rule := range n.behaviours {
		if Matches(rule.tasks, e.Run.Task) {
			rule.change(&b)
		}
	}
	return b
}

// injected is the reason of every panic that a simulation causes, as the loop reports it.
const injected = "injected panic"

// Trap makes an actor panic when its next message comes, before it sees it.
type Trap struct {
	// Actor is a kind, such as alloc, or a kind and a name, such as task:web.
	Actor string
	// Alloc, if set, is the allocation that the actor is part of.
	Alloc messages.AllocID
	// Message, if set, is the name of the type of message to wait for.
	Message string
}

// SetTrap schedules one panic.
func (n *Node) SetTrap(t Trap) { n.traps = append(n.traps, t) }

// ClearTraps cancels the panics that have not happened yet.
func (n *Node) ClearTraps() {
	n.traps = nil
	n.Inject(peer.InjectPanic{})
}

func (t Trap) catches(to peer.Addr, m peer.Message) bool {
	last := string(to[strings.LastIndexByte(string(to), '/')+1:])
	return (last == t.Actor || strings.HasPrefix(last, t.Actor+":")) &&
		strings.Contains(string(to), string(t.Alloc)) && (t.Message == "" || t.Message == codec.Name(m))
}

func (n *Node) onMessage(from, to peer.Addr, m peer.Message) {
	if from != "" {
		n.record(Entry{Who: to, From: from, Input: m})
	}
	for i, trap := range n.traps {
		if trap.catches(to, m) {
			n.traps = slices.Delete(n.traps, i, i+1)
			panic(injected)
		}
	}
}

func (n *Node) onPanic(who peer.Addr, reason string, stack []byte) {
	if reason != injected {
		n.Checker.Fail("no panic", "%s: %s\n%s", who, reason, actorFrames(stack))
	}
	n.Checker.Panicked(who)
}

// actorFrames keeps the files and lines of a stack that lie in the actors, which
// unlike its addresses are the same in every run.
func actorFrames(stack []byte) string {
	var frames []string
	for line := range strings.Lines(string(stack)) {
		if _, place, ok := strings.Cut(line, "/actors/"); ok && line[0] == '\t' {
			frames = append(frames, "    at actors/"+strings.Fields(place)[0])
		}
	}
	return strings.Join(frames, "\n")
}
