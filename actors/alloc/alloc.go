// Package alloc is the actor of one allocation. It gets the ports, directories
// and network, starts and stops the tasks in order, and releases everything.
package alloc

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/actors/task"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// Kind makes allocation actors. One is named after its id.
var Kind = loop.Kind{Name: "alloc", New: func() loop.Actor { return new(alloc) }}

const (
	worldSlot   loop.Slot = "world"   // the current step of its setup or release
	networkSlot loop.Slot = "network" // WatchNetwork
	addressSlot loop.Slot = "address" // CheckAddress
)

var backoff = loop.Backoff{First: 250 * time.Millisecond, Max: 5 * time.Second}

type phase string

const (
	// running: tasks start, hook by hook, and restart by their own policies.
	running phase = "running"
	// draining: no task starts. Services go, and the group's shutdown_delay passes.
	draining phase = "draining"
	// stopping: tasks stop in order. Then the allocation runs again, or ends.
	stopping phase = "stopping"
	// poststop: only poststop tasks are left.
	poststop phase = "poststop"
	// releasing: no task runs, and all that the allocation holds is given back.
	releasing phase = "releasing"
	// finished: only files remain.
	finished phase = "finished"
)

// Chart holds every move of an allocation. A restart or a reboot leads back to
// running, and a broken child straight to releasing.
var Chart = loop.Chart[phase]{
	running:   {draining, releasing},
	draining:  {stopping, running, releasing},
	stopping:  {poststop, running, releasing},
	poststop:  {releasing},
	releasing: {finished},
}

// gate is the latest lifecycle hook whose tasks may start. It resets when the allocation restarts.
type gate int

const (
	prestartGate gate = iota
	mainGate
	poststartGate
)

// record is what outlives an incarnation.
type record struct {
	Phase phase
	Gate  gate
	Boot  string

	Ports     []messages.HostPort
	MovedAt   messages.Time `json:",omitempty"` // to another address
	Address   string
	Prepared  bool // it has had its directories and network at some time
	Inherited bool `json:",omitempty"` // it has taken over the sticky data of its predecessors
	Began     bool // a task has had a process

	Rounds map[string]int // by task; each restart of the whole allocation begins a new round
	Resume bool           // the latest round is due to a reboot
	Cause  string         // of the latest round

	// PendingRestart is a restart that waits until every running task could start again.
	PendingRestart *peer.RestartRequest `json:"Asked,omitempty"`

	// ToRestart lists the tasks that run again after this stop. Without it the stop is final.
	ToRestart []string `json:"Again"`
	// Interrupted lists the poststop tasks that a shutdown has stopped, and that run anew after it.
	Interrupted []string `json:",omitempty"`

	Reason     string
	Failed     bool
	TimedOut   bool `json:",omitempty"`
	DrainSince messages.Time
	DrainUntil messages.Time
	FinishedAt messages.Time
}

type alloc struct {
	Record record
	Order  peer.AllocOrder

	// The latest report of each child.
	Tasks           map[string]peer.TaskReport
	Services        *peer.ServicesReport
	Sockets         map[effect.SocketKind]peer.SocketReport
	ServicesCleared bool // it has no services actor, and nothing that one has published
	// Broken says which child has used up its restart budget.
	Broken string

	Setup   setup
	Move    move
	Waiting string
	Health  health
	// RecoveredAt is when this incarnation took over from an earlier one.
	RecoveredAt messages.Time
}

func (a *alloc) Receive(c *loop.Context, m peer.Message) {
	switch m := m.(type) {
	case peer.Started:
		a.recover(c)
	case peer.AllocOrder:
		if m.Version != a.Order.Version {
			a.Health.PassingSince = 0
		}
		awaitedSave := a.Record.Phase == releasing && !a.releasesWithoutSave(c)
		if a.Order = m; awaitedSave && a.releasesWithoutSave(c) {
			c.Cancel(worldSlot) // to ask again, without waiting for the disk
		}
	case peer.TaskReport:
		a.Tasks[loop.NameOf(c.From())] = m
	case peer.ServicesReport:
		a.Services = &m
	case peer.SocketReport:
		a.Sockets[effect.SocketKind(loop.NameOf(c.From()))] = m
	case peer.Gone:
		a.Broken = fmt.Sprintf("internal error: %s failed too often", m.Who)
	case command.Restart:
		a.onRestart(c, m)
	case command.SendSignal:
		a.onSendSignal(c, m)
	case effect.PortsClaimed:
		a.onPortsClaimed(c, m)
	case effect.AllocPrepared:
		a.onPrepared(c, m)
	case effect.Done:
		a.onDone(c, m.Fault)
	}
}

func (a *alloc) onDone(c *loop.Context, fault effect.Fault) {
	switch slot, _ := c.Slot(); slot {
	case networkSlot:
		a.Setup.Prepared, a.Setup.Retry.At = false, a.Setup.RepairPace.Next(c.Now())
		a.waitFor(c, "setting its network up again: "+fault.Text)
	case addressSlot:
		a.Move.Gone, a.Move.CheckAt = fault.Kind == effect.NotFound, c.Now().Add(addressPoll)
	case worldSlot:
		switch {
		case a.over():
			a.onReleased(c, fault)
		case a.migratesIn():
			a.onMigrated(c, fault)
		default:
			a.onInherited(c, fault)
		}
	}
}

func (a *alloc) recover(c *loop.Context) {
	a.Tasks = map[string]peer.TaskReport{}
	a.Sockets = map[effect.SocketKind]peer.SocketReport{}
	a.Record = record{Phase: running, Boot: c.Node().BootID, Rounds: map[string]int{}}
	r := &a.Record
	if loop.Load(c, RecordName, r) {
		a.RecoveredAt = c.Now()
	}
	if r.FinishedAt = min(r.FinishedAt, c.Now()); r.DrainSince > c.Now() { // the clock was set back
		r.DrainSince, r.DrainUntil = c.Now(), 0
	}
}

func (a *alloc) Settle(c *loop.Context) {
	if a.Order.ID == "" {
		return
	}
	scope := a.scope(c)
	a.handleReboot(c, scope)
	// Nothing is decided until every task has reported.
	allReported := len(a.Tasks) == len(scope.Group.Tasks) || a.Broken != "" || a.Record.Phase == finished
	if allReported {
		for before := phase(""); before != a.Record.Phase; {
			before = a.Record.Phase
			a.advance(c, scope)
		}
		a.followAddress(c, scope)
		a.setUp(c, scope)
		a.watchNetwork(c, scope.Group)
		scope = a.scope(c)
		a.orderServices(c, scope)
		a.orderSockets(c, scope)
	}
	a.orderTasks(c, scope)
	loop.Save(c, RecordName, &a.Record)
	if allReported {
		a.report(c, scope)
	}
}

// handleReboot runs the hooks again from the first, since what the prestart tasks
// made may be gone.
func (a *alloc) handleReboot(c *loop.Context, scope taskenv.Scope) {
	r := &a.Record
	if r.Boot == c.Node().BootID {
		return
	}
	r.Boot = c.Node().BootID
	if r.Phase != running && r.ToRestart == nil {
		return
	}
	var all []string
	for _, t := range scope.Group.Tasks {
		// Work that was done before an ordered restart began stays done.
		done := r.ToRestart != nil && scope.Job.Type.Finite() && t.Hook == messages.Main && !slices.Contains(r.ToRestart, t.Name)
		if !done {
			all = append(all, t.Name)
		}
	}
	resume := r.Phase == running
	a.newRound(all, "the machine restarted")
	r.Resume = resume
}

func (a *alloc) newRound(tasks []string, cause string) {
	r := &a.Record
	for _, name := range tasks {
		r.Rounds[name]++
	}
	Chart.Move(&r.Phase, running)
	r.Gate, r.Cause, r.Resume = prestartGate, cause, false
	r.PendingRestart, r.ToRestart, r.Reason, r.DrainSince, r.DrainUntil = nil, nil, "", 0, 0
}

func (a *alloc) scope(c *loop.Context) taskenv.Scope {
	job := c.Spec(a.Order.Spec)
	return taskenv.NewScope(c.Node(), job, messages.Placement{
		ID: a.Order.ID, Job: job.Key, Group: a.Order.Group, Index: a.Order.Index,
		Ports: a.Record.Ports, Address: a.Record.Address, ServicePrefix: a.Order.ServicePrefix, Cores: a.Order.Cores,
	}, "")
}

// task returns a task's report. One from an earlier round says only that the task
// has yet to start.
func (a *alloc) task(name string) peer.TaskReport {
	report := a.Tasks[name]
	if round := a.Record.Rounds[name]; report.Round != round || report.Phase == "" {
		return peer.TaskReport{Round: round, Phase: messages.TaskWaiting, Run: report.Run}
	}
	return report
}

func (a *alloc) event(c *loop.Context, eventType messages.EventType, text string) {
	c.Notify(a.scope(c).Placement.Event(c.Now(), eventType, text))
}

func (a *alloc) onRestart(c *loop.Context, m command.Restart) {
	r, group := &a.Record, a.scope(c).Group
	if m.By != "" { // The restart itself comes in a later step, whose events name nobody.
		a.event(c, messages.EventAlloc, "a restart of "+cmp.Or(m.Task, "its tasks")+" was asked for")
	}
	switch {
	case r.Phase != running && r.ToRestart == nil:
		c.Refuse(effect.Busy, fmt.Sprintf("allocation %s has been stopped", a.Order.ID.Short()))
	case m.Task != "" && group.Task(m.Task) == nil:
		c.Refuse(effect.NotFound, fmt.Sprintf("group %q has no task %q", group.Name, m.Task))
	case m.Task != "" && r.Phase == running:
		c.Send(c.Child(task.Kind, m.Task), m)
	case r.Phase == running:
		r.PendingRestart = r.PendingRestart.Join(m)
		c.Reply(command.Reply{})
	default:
		a.restart(c, group, m.All, askedToRestart)
		c.Reply(command.Reply{})
	}
}

func (a *alloc) onSendSignal(c *loop.Context, m command.SendSignal) {
	group := a.scope(c).Group
	if m.Task != "" && group.Task(m.Task) == nil {
		c.Refuse(effect.NotFound, fmt.Sprintf("group %q has no task %q", group.Name, m.Task))
		return
	}
	sent := false
	for _, t := range group.Tasks {
		if (m.Task == "" || m.Task == t.Name) && a.task(t.Name).Phase.Alive() {
			c.Send(c.Child(task.Kind, t.Name), m)
			sent = true
		}
	}
	if !sent {
		c.Refuse(effect.Busy, fmt.Sprintf("no such task of allocation %s is running", a.Order.ID.Short()))
	}
}
