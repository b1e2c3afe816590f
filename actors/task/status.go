package task

import (
	"cmp"
	"slices"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

// keptEvents is how many events a task's status carries.
const keptEvents = 16

func (t *task) event(c *loop.Context, eventType messages.EventType, text string) {
	t.emit(c, messages.Event{Type: eventType, Text: text})
}

func (t *task) emit(c *loop.Context, e messages.Event) {
	causes := e.Causes // which would make every status long
	e.At, e.Run, e.By, e.Causes = c.Now(), t.Record.Run, c.By(), nil
	// A new slice, since published statuses share the old one.
	t.Events = append(slices.Clip(t.Events[max(0, len(t.Events)+1-keptEvents):]), e)
	loop.Save(c, "events", &t.Events)

	full := t.Order.Placement.Event(e.At, e.Type, e.Text)
	full.Task, full.Run, full.Exit, full.Causes = c.Name(), e.Run, e.Exit, causes
	c.Notify(full)
}

// waitFor shows what holds the task up, with an event each time that changes.
func (t *task) waitFor(c *loop.Context, eventType messages.EventType, text string) {
	if text != "" && text != t.Waiting {
		t.Waiting = text
		t.event(c, eventType, text)
	}
}

func (t *task) report(c *loop.Context) {
	r := &t.Record
	switch stale := t.Templates.Stale; {
	case t.Stale == "" && stale != "":
		t.event(c, messages.EventTemplate, "keeping the last good files: "+stale)
	case t.Stale != "" && stale == "" && r.Phase != messages.TaskDead && t.Templates.Failure == "":
		t.event(c, messages.EventTemplate, "the files are up to date again")
	}
	t.Stale = t.Templates.Stale
	changes := t.Templates.DataChanges
	changes.Corrected = changes.Corrected && t.Order.WatchData
	spec := t.scope(c).Task
	report := peer.TaskReport{
		Round: r.Round, Phase: r.Phase, Run: r.Run, StartedAt: r.StartedAt, Address: r.Address, Advertise: r.Advertise,
		Ready: r.Ready && !t.NeedsInspect, Failure: r.Failure, Done: r.Done, Stray: r.Stray, Crashes: t.Crashes, Behind: t.Templates.Behind || t.ConnectChange != "",
		WantsTurn: t.wantsTurn(), CanRestart: t.Restart.CanStart, Unknown: t.unknown() != "", DataChanges: changes,
		Awaits:         t.Awaits,
		AfterCrash:     r.Causes.Crash != nil,
		SecretsUnknown: len(spec.Templates) > 0 && r.Run > 0 && r.Phase != messages.TaskDead && !t.Templates.Executed,
	}
	if crash := r.Causes.Crash; r.Failure != "" && crash != nil && crash.Run == r.Run && crash.Task == t.ref(c) {
		report.Crash = crash
	}
	c.Declare(c.Parent(), report)

	status := messages.TaskStatus{
		Task: t.ref(c), Driver: spec.Driver, Essential: spec.Essential(), Phase: r.Phase, Failed: r.Failure != "",
		Run: r.Run, PID: r.PID, Restarts: r.Restarts, StartedAt: r.StartedAt, FinishedAt: r.FinishedAt, Exit: r.Exit,
		Waiting: cmp.Or(t.Waiting, t.restartWaiting(c)), Stale: t.Stale, Signals: t.Signals, RestartedAt: r.RestartedAt, RestartChain: r.RestartChain, Events: t.Events,
		Templates: t.Templates.Statuses, Crash: r.Causes.Crash,
	}
	if r.Phase == messages.TaskBackoff {
		status.NextStart = r.ResumeAt
	}
	status.Unknown, status.OOMAt = t.unknown(), r.OOM.At
	if status.Stale == "" && r.Phase.Alive() && !t.Token.Fault.OK() {
		status.Stale = "its Vault token cannot be kept alive: " + t.Token.Fault.Text
	}
	if status.Stale == "" && r.Phase.Alive() {
		status.Stale = t.identityTrouble()
	}
	if r.Phase == messages.TaskRunning {
		status.Held = t.Templates.Held
	}
	if status.Waiting == "" && r.Phase == messages.TaskPreparing && r.RunToRemove != 0 {
		status.Waiting = t.RemoveFault
	}
	if status.Waiting == "" && r.Phase == messages.TaskWaiting {
		status.Waiting = t.Order.Held
	}
	if c.Publish(status); c.Node().Joined() {
		c.Declare(peer.ClusterAddr, peer.TaskState{Task: status})
	}
}
