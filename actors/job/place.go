package job

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/troupe/troupe/actors/job/scheduler"
	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

// onPlace takes an assignment from an outside scheduler.
func (j *job) onPlace(c *loop.Context, m command.Place) {
	refusal := j.checkPlace(c, m)
	if j.Room.WantedSince == 0 { // the node has told it for this command alone
		j.Room.Others = nil
	}
	if !refusal.Fault.OK() {
		c.Reply(refusal)
		return
	}
	a, next := j.find(m.Alloc.ID), m.Alloc
	if a != nil {
		next = j.updated(c, a, m)
	} else {
		if next.Decided && next.Refusal == "" {
			next.Refusal = scheduler.CheckFit(c.Node(), m.Job, m.Job.Group(next.Group))
		}
		if previous := j.find(next.Previous); previous != nil {
			previous.Record.Next, previous.Changed = next.ID, true
			j.track(previous)
		}
		next.Spec, next.Version = m.Job.Spec, j.placedVersion(c, m)
	}
	if next.ConfirmedIn = ""; next.HoldAfterReboot {
		next.ConfirmedIn = c.Node().BootID
	}
	j.Record.Generation = max(j.Record.Generation, next.Generation)
	unchanged := a != nil && codec.Equal(next, a.Record.Assignment)
	j.track(j.assign(c, next))
	j.dropSpecs(c)
	j.declareUsage(c, false)
	c.Reply(command.Reply{Job: j.Record.Key, Version: next.Version, Unchanged: unchanged})
}

// updated returns the assignment of an allocation that is placed again.
func (j *job) updated(c *loop.Context, a *alloc, m command.Place) messages.Assignment {
	next, given, running := a.Record.Assignment, m.Alloc, c.Spec(a.Record.Spec)
	if given.Deployment != next.Deployment {
		next.Health, next.WhyUnhealthy = "", ""
	}
	next.Canary, next.Deployment, next.HoldAfterReboot = given.Canary, given.Deployment, given.HoldAfterReboot
	next.Generation, next.Data = max(next.Generation, given.Generation), given.Data

	refusal := given.Refusal
	if refusal == "" && !scheduler.SameShape(running, m.Job, next.Group) {
		refusal = "its tasks, ports or templates are not the same"
	}
	if refusal != "" {
		j.allocEvent(c, a, messages.EventWarning, "it goes on as it was, since it cannot be updated: "+refusal)
		next.Health = cmp.Or(next.Health, messages.Unhealthy)
		return next
	}
	spec := withHooksOf(running, m.Job, next.Group)
	if spec.Spec != next.Spec || given.Decided && given.Version >= 0 && given.Version != next.Version {
		next.Version = j.placedVersion(c, m)
		if j.keepSpec(c, spec); spec.Spec != next.Spec && next.Deployment == "" {
			next.Health, next.WhyUnhealthy = "", ""
		}
		next.Spec = spec.Spec
	}
	return next
}

// withHooksOf returns a job whose tasks keep their places in the order of an allocation that has
// begun. A task that runs cannot become one that is yet to run, or that never ends.
func withHooksOf(running, job *messages.Job, group string) *messages.Job {
	old := running.Group(group).Tasks
	if slices.EqualFunc(old, job.Group(group).Tasks, func(a, b messages.Task) bool { return a.Hook == b.Hook && a.Sidecar == b.Sidecar }) {
		return job
	}
	job = codec.Clone(job)
	for i, task := range old {
		own := &job.Group(group).Tasks[i]
		own.Hook, own.Sidecar = task.Hook, task.Sidecar
		job.Spec += messages.SpecID(fmt.Sprintf("+%s-%t", task.Hook, task.Sidecar))
	}
	return job
}

// placedVersion returns the number of a placement's version, which it adds to the job's if need be.
func (j *job) placedVersion(c *loop.Context, m command.Place) int {
	r, given := &j.Record, m.Alloc
	numbered, late := given.Decided && given.Version >= 0, given.Generation != 0 && given.Generation < r.Generation
	known := slices.IndexFunc(r.Versions, func(v messages.Version) bool {
		return v.Spec == m.Job.Spec && (!numbered || v.Number == given.Version)
	})
	if r.Placed && !r.Stopped && (known == 0 || known > 0 && (numbered || late)) {
		return r.Versions[known].Number
	}
	if !numbered {
		given.Version = j.nextVersion()
	} else if known >= 0 && len(r.Versions) > 1 {
		r.Versions = slices.Delete(r.Versions, known, known+1)
	}
	late, r.Placed = late && r.Placed && !r.Stopped, true
	if j.newVersion(c, m.Job, given.Version, "", false); late { // the later decision stays the current one
		r.Versions[0], r.Versions[1] = r.Versions[1], r.Versions[0]
	}
	return given.Version
}

// distinctVersions keeps the latest of each number. An outside scheduler gives each group a spec of its own,
// and counts anew after a purge.
func distinctVersions(all []messages.Version) (distinct []messages.Version) {
	for _, v := range all {
		if !slices.ContainsFunc(distinct, func(later messages.Version) bool { return later.Number == v.Number }) {
			distinct = append(distinct, v)
		}
	}
	return distinct
}

func outdated(what string, given, have uint64) command.Reply {
	return command.Reply{Outdated: true, Fault: effect.Faultf(effect.Busy, "generation %d is outdated: %s has had generation %d", given, what, have)}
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
	case next.Generation != 0 && next.Generation <= r.StopGeneration:
		return outdated("the stop of job "+r.Key.String(), next.Generation, r.StopGeneration)
	case a == nil:
	case next.Generation != 0 && next.Generation < a.Record.Generation:
		return outdated("allocation "+string(next.ID), next.Generation, a.Record.Generation)
	case a.final() || a.Record.Stop != "":
		return refuse(effect.Busy, true, "allocation %s has been stopped; place one with a new id", next.ID)
	case a.Record.Group != next.Group,
		!next.Decided && (a.Record.Index != next.Index || !scheduler.InPlace(c.Spec(a.Record.Spec), m.Job, next.Group)),
		!next.Decided && len(next.ChosenPorts) > 0 && !maps.Equal(a.Record.ChosenPorts, next.ChosenPorts),
		!next.Decided && len(next.ChosenIPs) > 0 && !maps.Equal(a.Record.ChosenIPs, next.ChosenIPs),
		!next.Decided && len(next.Cores) > 0 && !codec.Equal(a.Record.Cores, next.Cores):
		return refuse(effect.Busy, true, "this change cannot be made to allocation %s while it runs; stop it, and place one with a new id", next.ID)
	}
	if next.Decided {
		return command.Reply{}
	}
	if why := scheduler.CheckFit(c.Node(), m.Job, m.Job.Group(next.Group)); why != "" {
		return refuse(effect.Fatal, false, "group %q does not fit this node: %s", next.Group, why)
	}
	if why := j.Scheduler.CheckRoom(c, m.Job, *next, j.Room.Others); why != "" {
		return refuse(effect.Busy, false, "group %q does not fit this node now: %s", next.Group, why)
	}
	return command.Reply{}
}

// unconfirm makes a suspension count as a reboot: the scheduler may replace these allocations before the node is back.
func (j *job) unconfirm() {
	const never = "suspended"
	for _, a := range j.Allocs {
		if r := &a.Record; r.HoldAfterReboot && r.ConfirmedIn != never {
			r.ConfirmedIn, a.Changed = never, true
			j.track(a)
		}
	}
}
