package job

import (
	"fmt"
	"maps"
	"slices"

	"github.com/troupe/troupe/actors/alloc"
	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

// keptVersions is how many versions, and deployments, a job remembers.
const keptVersions = 6

func (j *job) onSubmit(c *loop.Context, m command.Submit) {
	r, current := &j.Record, -1
	if len(r.Versions) > 0 {
		current = j.version()
	}
	switch {
	case m.IfVersion != nil && *m.IfVersion != current:
		c.Refuse(effect.Busy, fmt.Sprintf("job %s has changed since it was read; read it again", m.Job.Key))
	case r.Placed && r.DeadAt == 0:
		c.Refuse(effect.Busy, fmt.Sprintf("a scheduler places the allocations of job %s; stop them before you submit it", r.Key))
	case current >= 0 && r.DeadAt == 0 && j.spec(c).Type != m.Job.Type:
		c.Refuse(effect.Busy, fmt.Sprintf("job %s is a %s job; stop it before you make it a %s job", r.Key, j.spec(c).Type, m.Job.Type))
	case current >= 0 && r.Versions[0].Spec == m.Job.Spec && !r.Stopped && !r.Placed && !r.Purge && !j.failed():
		j.acknowledge(c, true)
	default:
		r.Placed = false
		j.newVersion(c, m.Job, "submitted", false)
		j.acknowledge(c, false)
	}
}

func (j *job) acknowledge(c *loop.Context, unchanged bool) {
	reply := command.Reply{Job: j.Record.Key, Version: j.version(), Unchanged: unchanged}
	if d := j.deployment(); d != nil {
		reply.Deployment = d.ID
	}
	c.Reply(reply)
}

// newVersion makes a spec the current one. One that is trusted needs no canaries.
func (j *job) newVersion(c *loop.Context, spec *messages.Job, why string, trusted bool) {
	r := &j.Record
	version := messages.Version{Spec: spec.Spec, SubmittedAt: c.Now()}
	if len(r.Versions) == 0 {
		r.Key, r.CreatedAt = spec.Key, c.Now()
	} else {
		version.Number = j.version() + 1
		if r.Stopped || !codec.Equal(spec.Periodic, j.spec(c).Periodic) { // a new schedule has missed nothing
			r.LastLaunch = 0
		}
		j.endDeployment(c, messages.DeploymentCancelled, "a newer version replaced it")
	}
	c.SaveSpec(spec)
	if !slices.Contains(r.Specs, spec.Spec) {
		r.Specs = append(r.Specs, spec.Spec)
	}
	r.Versions = slices.Insert(r.Versions, 0, version)
	if len(r.Versions) > keptVersions {
		// The latest stable version stays, to revert to.
		drop := len(r.Versions) - 1
		if slices.IndexFunc(r.Versions, func(v messages.Version) bool { return v.Stable }) == drop {
			drop--
		}
		r.Versions = slices.Delete(r.Versions, drop, drop+1)
	}
	r.Stopped, r.Purge, r.DeadAt = false, false, 0
	j.Schedule = schedule{}
	c.Cancel(scheduleSlot)
	j.event(c, messages.EventJob, fmt.Sprintf("version %d %s", version.Number, why))
	j.startDeployment(c, trusted)
	j.dropSpecs(c)
}

// onCommand may assume that the job exists, unless the command would make it: the
// node routes no other to a job that it does not know.
func (j *job) onCommand(c *loop.Context, m command.Command) {
	switch m := m.(type) {
	case command.Submit:
		j.onSubmit(c, m)
	case command.Place:
		j.onPlace(c, m)
	case command.StopJob:
		j.Record.Purge = j.Record.Purge || m.Purge
		j.stop(c, m.StopOptions)
		j.acknowledge(c, false)
	case command.Revert:
		j.onRevert(c, m)
	case command.Promote:
		j.onPromote(c, m)
	case command.FailDeployment:
		if j.needRollout(c, m.Deployment) {
			j.failDeployment(c, "it was marked as failed")
			j.acknowledge(c, false)
		}
	case command.SetHealth:
		j.onSetHealth(c, m)
	case command.Dispatch:
		j.onDispatch(c, m)
	case command.StopAlloc:
		if a := j.need(c, m.Alloc); a != nil {
			done := a.Report.State == messages.AllocComplete && j.spec(c).Type.Finite()
			if !done { // its replacement would do the work twice
				a.stop("a stop of the allocation was asked for", m.StopOptions)
			}
			j.acknowledge(c, done)
		}
	case command.Restart:
		if a := j.find(m.Alloc); a != nil && j.retry(c, a) {
			j.acknowledge(c, false)
		} else {
			j.forward(c, m.Alloc, m)
		}
	case command.RetryFailed:
		for _, a := range j.Allocs {
			j.retry(c, a)
		}
		j.acknowledge(c, false)
	case command.SendSignal:
		j.forward(c, m.Alloc, m)
	}
}

// need finds an allocation, or refuses the command.
func (j *job) need(c *loop.Context, id messages.AllocID) *member {
	a := j.find(id)
	if a == nil {
		c.Refuse(effect.NotFound, fmt.Sprintf("job %s has no allocation %s", j.Record.Key, id))
	}
	return a
}

func (j *job) forward(c *loop.Context, id messages.AllocID, m command.Command) {
	switch a := j.need(c, id); {
	case a == nil:
	case a.Record.Broken:
		c.Refuse(effect.Busy, fmt.Sprintf("allocation %s has failed", id.Short()))
	default:
		c.Send(c.Child(alloc.Kind, string(id)), m)
	}
}

func (j *job) stop(c *loop.Context, options messages.StopOptions) {
	r := &j.Record
	if !r.Stopped {
		j.event(c, messages.EventJob, "stopping")
	}
	r.Stopped, r.Turns = true, nil
	j.endDeployment(c, messages.DeploymentCancelled, "the job was stopped")
	for _, a := range j.Allocs {
		if a.holds() || !a.final() {
			a.stop("the job was stopped", options)
		}
	}
}

func (j *job) onRevert(c *loop.Context, m command.Revert) {
	r := &j.Record
	i := slices.IndexFunc(r.Versions, func(v messages.Version) bool { return v.Number == m.Version })
	switch {
	case m.IfVersion != nil && *m.IfVersion != j.version():
		c.Refuse(effect.Busy, fmt.Sprintf("job %q is at version %d, not %d", r.Key, j.version(), *m.IfVersion))
	case i < 0:
		c.Refuse(effect.NotFound, fmt.Sprintf("job %s has no version %d", r.Key, m.Version))
	case r.Placed:
		c.Refuse(effect.Busy, fmt.Sprintf("a scheduler places the allocations of job %s", r.Key))
	case i == 0 && !r.Stopped:
		c.Refuse(effect.Fatal, fmt.Sprintf("version %d is the current one of job %s", m.Version, r.Key))
	default:
		j.newVersion(c, c.Spec(r.Versions[i].Spec), fmt.Sprintf("reverts to version %d", m.Version), false)
		j.acknowledge(c, false)
	}
}

func refuseInPlace(c *loop.Context, text string) {
	c.Reply(command.Reply{Fault: effect.Fault{Kind: effect.Busy, Text: text}, NotInPlace: true})
}

// onPlace takes a scheduler's word for an allocation.
func (j *job) onPlace(c *loop.Context, m command.Place) {
	r, a := &j.Record, j.find(m.Alloc)
	switch key := m.Job.Key; {
	case m.Job.Group(m.Group) == nil:
		c.Refuse(effect.NotFound, fmt.Sprintf("job %s has no group %q", key, m.Group))
		return
	case len(r.Versions) > 0 && !r.Placed && r.DeadAt == 0:
		c.Refuse(effect.Busy, fmt.Sprintf("job %s was submitted, so the node places its allocations", key))
		return
	case a == nil:
	case a.final() || a.Record.Stop != "":
		refuseInPlace(c, fmt.Sprintf("allocation %s has been stopped; place one with a new id", m.Alloc))
		return
	case a.Record.Group != m.Group || a.Record.Index != m.Index || len(m.Ports) > 0 && !maps.Equal(a.Record.ChosenPorts, m.Ports) || !InPlace(c.Spec(a.Record.Spec), m.Job, m.Group):
		refuseInPlace(c, fmt.Sprintf("this change cannot be made to allocation %s while it runs; stop it, and place one with a new id", m.Alloc))
		return
	}
	if why := Misfit(c.Node(), m.Job, m.Job.Group(m.Group)); why != "" {
		c.Refuse(effect.Fatal, fmt.Sprintf("group %q does not fit this node: %s", m.Group, why))
		return
	}
	unchanged := a != nil && a.Record.Spec == m.Job.Spec
	if !unchanged && (len(r.Versions) == 0 || r.Versions[0].Spec != m.Job.Spec || r.Stopped || r.Purge || !r.Placed) {
		r.Placed = true
		j.newVersion(c, m.Job, "placed by a scheduler", false)
	}
	switch {
	case a == nil:
		j.add(c, messages.Assignment{ID: m.Alloc, Group: m.Group, Index: m.Index, ChosenPorts: m.Ports, Spec: m.Job.Spec, Version: j.version()}, nil)
	case !unchanged:
		j.updateInPlace(c, a)
	}
	j.acknowledge(c, unchanged)
}
