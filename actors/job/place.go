package job

import (
	"maps"

	"github.com/troupe/troupe/actors/job/scheduler"
	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

// onPlace takes an assignment from an outside scheduler.
func (j *job) onPlace(c *loop.Context, m command.Place) {
	r, next := &j.Record, m.Alloc
	refusal := j.checkPlace(c, m)
	if j.Room.WantedSince == 0 { // the node has told it for this command alone
		j.Room.Others = nil
	}
	if !refusal.Fault.OK() {
		c.Reply(refusal)
		return
	}
	a := j.find(next.ID)
	if a != nil {
		next = a.Record.Assignment
		next.Canary, next.Deployment = m.Alloc.Canary, m.Alloc.Deployment
	} else if previous := j.find(next.Previous); previous != nil {
		previous.Record.Next, previous.Changed = next.ID, true
		j.track(previous)
	}
	if a == nil || next.Spec != m.Job.Spec {
		if !r.Placed || r.Stopped || r.Versions[0].Spec != m.Job.Spec {
			r.Placed = true
			j.newVersion(c, m.Job, "placed by a scheduler", false)
		}
		next.Spec, next.Version = m.Job.Spec, j.version()
	}
	unchanged := a != nil && codec.Equal(next, a.Record.Assignment)
	j.track(j.assign(c, next))
	j.declareUsage(c, false)
	j.acknowledge(c, unchanged)
}

// checkPlace returns the reply that refuses a placement, or one without a fault.
func (j *job) checkPlace(c *loop.Context, m command.Place) command.Reply {
	refuse := func(kind effect.FaultKind, notInPlace bool, format string, args ...any) command.Reply {
		return command.Reply{Fault: effect.Faultf(kind, format, args...), NotInPlace: notInPlace}
	}
	r, next := &j.Record, &m.Alloc
	switch a := j.find(next.ID); {
	case m.Job.Group(next.Group) == nil:
		return refuse(effect.NotFound, false, "job %s has no group %q", m.Job.Key, next.Group)
	case len(r.Versions) > 0 && !r.Placed && r.DeadAt == 0:
		return refuse(effect.Busy, false, "job %s was submitted, so the node places its allocations", m.Job.Key)
	case a == nil:
	case a.final() || a.Record.Stop != "":
		return refuse(effect.Busy, true, "allocation %s has been stopped; place one with a new id", next.ID)
	case a.Record.Group != next.Group || a.Record.Index != next.Index || !scheduler.InPlace(c.Spec(a.Record.Spec), m.Job, next.Group),
		len(next.ChosenPorts) > 0 && !maps.Equal(a.Record.ChosenPorts, next.ChosenPorts):
		return refuse(effect.Busy, true, "this change cannot be made to allocation %s while it runs; stop it, and place one with a new id", next.ID)
	}
	if why := scheduler.CheckFit(c.Node(), m.Job, m.Job.Group(next.Group)); why != "" {
		return refuse(effect.Fatal, false, "group %q does not fit this node: %s", next.Group, why)
	}
	if why := j.Scheduler.CheckRoom(c, m.Job, *next, j.Room.Others); why != "" {
		return refuse(effect.Busy, false, "group %q does not fit this node now: %s", next.Group, why)
	}
	return command.Reply{}
}
