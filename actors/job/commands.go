package job

import (
	"cmp"
	"fmt"
	"slices"

	allocactor "github.com/troupe/troupe/actors/alloc"
	"github.com/troupe/troupe/actors/job/scheduler"
	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

func (j *job) onSubmit(c *loop.Context, m command.Submit) {
	r, version := &j.Record, -1
	status := messages.JobStatus{Versions: r.Versions, Stopped: r.Stopped, Placed: r.Placed, Failed: j.failed()}
	if len(r.Versions) > 0 {
		status.Job, version = j.spec(c), j.version()
	}
	if r.DeadAt != 0 {
		status.State = messages.JobDead
	}
	switch unchanged, conflict := scheduler.CheckSubmit(status, m.Job); {
	case m.IfVersion != nil && *m.IfVersion != version:
		c.Refuse(effect.Busy, fmt.Sprintf("job %s has changed since it was read; read it again", m.Job.Key))
	case !conflict.OK():
		c.Refuse(conflict.Kind, conflict.Text)
	case unchanged:
		j.acknowledge(c, true)
	default:
		r.Placed = false
		j.newVersion(c, m.Job, j.nextVersion(), "", false)
		j.acknowledge(c, false)
	}
}

func (j *job) acknowledge(c *loop.Context, unchanged bool) {
	reply := command.Reply{Job: j.Record.Key, Version: j.version(), Unchanged: unchanged}
	if d := j.Scheduler.Record.Deployments; len(d) > 0 && d[0].Version == reply.Version {
		reply.Deployment = d[0].ID
	}
	c.Reply(reply)
}

// forScheduler passes a command to the scheduler, and replies with its answer.
func (j *job) forScheduler(c *loop.Context, do func(*scheduler.Pass) effect.Fault) {
	var fault effect.Fault
	if j.schedule(c, func(p *scheduler.Pass) { fault = do(p) }); fault.OK() {
		j.acknowledge(c, false)
	} else {
		c.Refuse(fault.Kind, fault.Text)
	}
}

func (j *job) cancelDeployment(c *loop.Context, why string) {
	j.schedule(c, func(p *scheduler.Pass) { p.EndDeployment(messages.DeploymentCancelled, why) })
}

func (j *job) nextVersion() (number int) {
	for _, v := range j.Record.Versions {
		number = max(number, v.Number+1)
	}
	return number
}

// keepSpec stores a spec until no version and no allocation refers to it.
func (j *job) keepSpec(c *loop.Context, spec *messages.Job) {
	if c.SaveSpec(spec); !slices.Contains(j.Record.Specs, spec.Spec) {
		j.Record.Specs = append(j.Record.Specs, spec.Spec)
	}
}

// newVersion makes a spec the current one. why is its Reason.
func (j *job) newVersion(c *loop.Context, spec *messages.Job, number int, why string, skipCanaries bool) {
	r := &j.Record
	version := messages.Version{Number: number, Spec: spec.Spec, SubmittedAt: c.Now(), By: c.By(), Reason: why}
	if len(r.Versions) == 0 {
		r.Key, r.CreatedAt = spec.Key, c.Now()
	} else {
		if r.Stopped || !codec.Equal(spec.Periodic, j.spec(c).Periodic) { // a new schedule has missed nothing
			r.LastLaunch = 0
		}
		j.cancelDeployment(c, "a newer version replaced it")
	}
	j.keepSpec(c, spec)
	r.Versions = slices.Insert(r.Versions, 0, version)
	if len(r.Versions) > scheduler.KeptVersions {
		// The latest stable version stays, to revert to.
		drop := len(r.Versions) - 1
		if slices.IndexFunc(r.Versions, func(v messages.Version) bool { return v.Stable }) == drop {
			drop--
		}
		r.Versions = slices.Delete(r.Versions, drop, drop+1)
	}
	r.Stopped, r.Purge, r.DeadAt, r.End = false, false, 0, outcome{}
	j.Launches = launches{}
	c.Cancel(launchSlot)
	if r.Placed {
		why = cmp.Or(why, "placed by a scheduler")
	}
	j.event(c, messages.EventJob, fmt.Sprintf("version %d %s", version.Number, cmp.Or(why, "submitted")))
	j.schedule(c, func(p *scheduler.Pass) { p.StartDeployment(skipCanaries) })
	j.dropSpecs(c)
}

// onCommand may assume that the job exists, unless the command would make it: the
// node routes no other to a job that it does not know.
func (j *job) onCommand(c *loop.Context, m command.Command) {
	if why := j.refusal(c, m); why != "" {
		c.Refuse(effect.Denied, why)
		return
	}
	switch m := m.(type) {
	case command.Submit:
		j.onSubmit(c, m)
	case command.Place:
		j.onPlace(c, m)
	case command.StopJob:
		j.onStopJob(c, m)
	case command.Revert:
		j.onRevert(c, m)
	case command.Scale:
		j.onScale(c, m)
	case command.Promote:
		j.forScheduler(c, func(p *scheduler.Pass) effect.Fault { return p.Promote(m) })
	case command.FailDeployment:
		j.forScheduler(c, func(p *scheduler.Pass) effect.Fault { return p.FailDeployment(m) })
	case command.SetHealth:
		j.forScheduler(c, func(p *scheduler.Pass) effect.Fault { return p.SetHealth(m) })
	case command.Dispatch:
		j.onDispatch(c, m)
	case command.StopAlloc:
		j.onStopAlloc(c, m)
	case command.Restart:
		replaced := false
		if j.schedule(c, func(p *scheduler.Pass) { replaced = p.Retry(m.Alloc) }); replaced {
			j.acknowledge(c, false)
		} else {
			j.forward(c, m.Alloc, m)
		}
	case command.RetryFailed:
		j.schedule(c, func(p *scheduler.Pass) {
			for _, a := range j.Allocs {
				p.Retry(a.Record.ID)
			}
		})
		j.acknowledge(c, false)
	case command.SendSignal:
		j.forward(c, m.Alloc, m)
	}
}

func (j *job) onStopJob(c *loop.Context, m command.StopJob) {
	r := &j.Record
	if m.Generation != 0 && m.Generation < r.Generation {
		c.Reply(outdated("job "+r.Key.String(), m.Generation, r.Generation))
		return
	}
	if m.Purge && m.By != "" { // A job that has stopped already would go without a word of who removed it.
		j.event(c, messages.EventJob, "a purge was asked for")
	}
	r.Generation, r.Purge = max(r.Generation, m.Generation), r.Purge || m.Purge
	r.StopGeneration = r.Generation
	j.stop(c, m.StopOptions)
	j.acknowledge(c, false)
}

func (j *job) onStopAlloc(c *loop.Context, m command.StopAlloc) {
	switch a := j.need(c, m.Alloc); {
	case a == nil:
	case m.Purge && !j.Record.Placed:
		c.Refuse(effect.Fatal, "an allocation of a submitted job cannot be purged alone; purge its job")
	default:
		done := a.Report.State == messages.AllocComplete && j.spec(c).Type.Finite()
		if !done { // its replacement would do the work twice
			j.stopAlloc(a, cmp.Or(m.Cause, "a stop of the allocation was asked for"), m.StopOptions)
		}
		if m.Purge {
			a.Record.Purge, a.Changed = true, true
		}
		j.acknowledge(c, done && !m.Purge)
	}
}

// need finds an allocation, or refuses the command.
func (j *job) need(c *loop.Context, id messages.AllocID) *alloc {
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
		c.Send(c.Child(allocactor.Kind, string(id)), m)
	}
}

func (j *job) stop(c *loop.Context, options messages.StopOptions) {
	r := &j.Record
	if !r.Stopped {
		j.event(c, messages.EventJob, "stopping")
	}
	r.Stopped, j.Scheduler.Record.Turns = true, nil
	j.cancelDeployment(c, "the job was stopped")
	for _, a := range j.Allocs {
		if a.Record.Current() || !a.final() {
			j.stopAlloc(a, "the job was stopped", options)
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
	case i == 0:
		j.newVersion(c, j.spec(c), j.nextVersion(), "starts the job again", false)
		j.acknowledge(c, false)
	default:
		j.newVersion(c, c.Spec(r.Versions[i].Spec), j.nextVersion(), fmt.Sprintf("reverts to version %d", m.Version), false)
		j.acknowledge(c, false)
	}
}
