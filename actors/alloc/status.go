package alloc

import (
	"cmp"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

func (a *alloc) state() messages.AllocState {
	switch r := &a.Record; {
	case r.Phase == finished && r.Failed:
		return messages.AllocFailed
	case r.Phase == finished:
		return messages.AllocComplete
	case r.Began:
		return messages.AllocRunning
	default:
		return messages.AllocPending
	}
}

func (a *alloc) report(c *loop.Context, scope taskenv.Scope) {
	r := &a.Record
	report := peer.AllocReport{
		Version: a.Order.Version, State: a.state(), FinishedAt: r.FinishedAt, Prepared: r.Prepared || r.Inherited,
		NeverRan: a.state().Final() && !r.Began, TimedOut: r.TimedOut, Awaits: a.awaitsServices(scope.Group),
	}
	a.reportHealth(c, scope.Group, &report)
	for _, spec := range scope.Group.Tasks {
		t, changes := a.task(spec.Name), &report.DataChanges
		if last := a.Tasks[spec.Name]; suspended(c) && r.Phase != finished { // whatever its round
			report.Active = report.Active || last.Phase.Active() || last.Stray
		}
		if report.State == messages.AllocFailed {
			report.Crash = cmp.Or(report.Crash, t.Crash)
		}
		report.WantsTurn = report.WantsTurn || t.WantsTurn && r.Phase == running
		changes.Withheld, changes.Splay = changes.Withheld+t.Withheld, max(changes.Splay, t.Splay)
		changes.Correction = cmp.Or(changes.Correction, t.Correction)
		changes.Corrected, changes.SecretChanges = changes.Corrected || t.Corrected, changes.SecretChanges+t.SecretChanges
	}
	status := messages.AllocStatus{
		Assignment: a.Order.Assignment, Job: scope.Job, Placement: scope.Placement,
		State: report.State, HealthNow: report.HealthNow, Waiting: a.Waiting, TimedOut: r.TimedOut, MovedAt: r.MovedAt, FinishedAt: r.FinishedAt,
	}
	if r.ToRestart == nil {
		status.Reason = r.Reason
	}
	if r.Phase == finished {
		report.Reason = r.Reason
	}
	for _, kind := range socketKinds {
		if fault := a.Sockets[kind].Fault; !fault.OK() && status.Waiting == "" && r.Phase == running {
			status.Waiting = "waiting for " + string(kind) + ": " + fault.Text
		}
	}
	if c.Publish(status); c.Node().Joined() {
		c.Declare(peer.ClusterAddr, peer.AllocStates{Allocs: []messages.AllocStatus{status}})
	}
	c.Declare(c.Parent(), report)
}
