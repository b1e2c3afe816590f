package check

import (
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// job is the checker's record of a job.
type job struct {
	status messages.JobStatus // the latest, of any agent

	commands int
	// acknowledged is the lowest version that must survive a crash, or -1.
	acknowledged int
	// stopped says that the latest command for it is an acknowledged stop, and lastRun is
	// the request of the last command that could run it again.
	stopped bool
	lastRun uint64
	purged  bool
	// stopGeneration is that of the last acknowledged stop, and removedBy the last request before the job was removed.
	stopGeneration, removedBy uint64

	removedAt   messages.Time
	deadStep    int      // in which a child was first seen dead
	deadVersion int      // that it had then
	runEnds     []runEnd // of a parent's children
}

func (c *Checker) job(key messages.JobKey) *job {
	if c.jobs[key] == nil {
		c.jobs[key] = &job{acknowledged: -1}
	}
	return c.jobs[key]
}

func (c *Checker) onCommand(id uint64, cmd command.Command) {
	c.commands[id], c.lastCommand = cmd, id
	if m, ok := cmd.(command.Shutdown); ok {
		c.onShutdown(m)
		return
	}
	j := c.job(cmd.Target())
	switch m := cmd.(type) {
	case command.Restart:
		c.alloc(m.Alloc).restartedByName = c.alloc(m.Alloc).restartedByName || !m.InTurn
		if a := c.alloc(m.Alloc); m.InTurn && a.down { // The order is the change that reaches it.
			c.hasFreeTurn(a, c.step)
		}
		for _, t := range c.alloc(m.Alloc).tasks {
			if m.Task == "" || m.Task == t.ref.Name {
				t.askedToRestart(m.Task != "")
			}
		}
		return
	case command.SendSignal:
		for _, t := range c.alloc(m.Alloc).tasks {
			if r := t.latest(); r != nil && (m.Task == "" || m.Task == t.ref.Name) {
				r.userSignals[m.Signal]++
			}
		}
		return
	case command.StopAlloc:
		a := c.alloc(m.Alloc)
		a.stoppedByUser, a.purged = true, a.purged || m.Purge && c.job(m.Job).status.Placed
	case command.SetHealth:
		for _, id := range slices.Concat(m.Healthy, m.Unhealthy) {
			c.alloc(id).judgedByUser = true
		}
	case command.StopJob:
		j.purged = j.purged || m.Purge
		maps.DeleteFunc(c.outages, func(s replica, _ outage) bool { return s.job == m.Job })
	case command.Place:
		if c.alloc(m.Alloc.ID).removed { // its id is free for another
			delete(c.allocs, m.Alloc.ID)
			c.alloc(m.Alloc.ID).placedBy = id
		}
		if c.late[id] = c.outdated(m); !c.late[id] {
			c.alloc(m.Alloc.ID).heldAt = 0
		}
		j.stopped, j.lastRun = false, id
	case command.Submit, command.Revert:
		j.stopped, j.lastRun = false, id
	}
	j.commands++
}

func (c *Checker) onReply(reply command.Reply) {
	cmd, ok := c.commands[reply.Request]
	if !ok {
		c.Fail("one reply", "request %d got a reply that nobody waits for", reply.Request)
		return
	}
	if delete(c.commands, reply.Request); !reply.Fault.OK() {
		return
	}
	c.onPlacingReply(reply.Request, cmd)
	switch j := c.job(cmd.Target()); cmd.(type) {
	case command.Submit, command.Revert, command.Scale:
		j.acknowledged = reply.Version
	case command.StopJob:
		j.stopped = j.lastRun < reply.Request
	}
}

func (c *Checker) onRemoved(gone messages.Removed) {
	if gone.Alloc == "" {
		j := c.job(gone.Job)
		j.acknowledged, j.stopped, j.stopGeneration, j.removedBy = -1, false, 0, c.lastCommand
		j.removedAt, j.deadStep, j.runEnds, c.runsStep = c.world.Now(), 0, nil, c.step
	}
	for _, id := range c.allocIDs() {
		if a := c.allocs[id]; id == gone.Alloc || gone.Alloc == "" && a.key() == gone.Job {
			a.current, a.removed, a.generation = false, true, 0
			if p := c.anyProcess(a); p != nil {
				c.Fail("terminal is final", "allocation %s is removed while %s runs", id, p.Run.Task.Name)
			}
		}
	}
}

// checkNothingLost compares a new agent's jobs with what earlier agents acknowledged.
func (c *Checker) checkNothingLost() {
	for _, key := range slices.SortedFunc(maps.Keys(c.jobs), view.CompareKeys) {
		_, known := c.view.Job(key)
		switch j := c.jobs[key]; {
		case j.acknowledged < 0 || j.purged || c.RestartsExhausted():
		case !known || len(j.status.Versions) == 0 || j.status.Versions[0].Number < j.acknowledged:
			c.Fail("nothing is lost", "version %d of job %s was acknowledged, but the next agent does not have it", j.acknowledged, key)
		case j.stopped && !j.status.Stopped:
			c.Fail("nothing is lost", "the stop of job %s was acknowledged, but the next agent does not know of it", key)
		}
	}
}

// mayStop reports whether anything has happened to a job that lets it stop an allocation.
func (c *Checker) mayStop(a *alloc) bool {
	j := c.job(a.key())
	parent := c.jobs[messages.JobKey{Namespace: a.key().Namespace, ID: a.status.Job.Parent}]
	failed := func(d messages.Deployment) bool { return d.State == messages.DeploymentFailed }
	if c.joined() { // checkAssignedStop knows more.
		return true
	}
	if parent != nil {
		return j.commands > 0 || parent.commands > 1
	}
	return j.commands > 1 || slices.ContainsFunc(j.status.Deployments, failed)
}

// checkScaled fails a job that replaces a working replica for a version which only changes a count.
func (c *Checker) checkScaled(a *alloc) {
	job := c.job(a.key()).status
	if a.replacedByVersion() && slices.ContainsFunc(job.ScalingEvents, func(e messages.ScalingEvent) bool {
		return e.Changes() && e.Version == job.Versions[0].Number && e.At > a.status.CreatedAt
	}) {
		c.Fail("scaling", "allocation %s is told to stop (%s), though that version only scales the job", a.id, a.status.Stop)
	}
}

// checkDoneOnce fails a batch job that repeats finished work without a command.
func (c *Checker) checkDoneOnce(a *alloc) {
	if c.joined() || !a.status.Job.Type.Finite() || a.status.State != messages.AllocPending || c.job(a.key()).commands > 1 || a.status.Job.Parent != "" && c.mayStop(a) {
		return
	}
	for _, id := range c.allocIDs() {
		if old := c.allocs[id]; old != a && old.completed && old.finalSaved && old.key() == a.key() && old.status.Group == a.status.Group && old.status.Index == a.status.Index {
			c.Fail("terminal is final", "allocation %s repeats the work that %s has done", a.id, id)
		}
	}
}

// checkParallel requires that at most max_parallel replacements of working
// allocations wait for their health status at a time.
func (c *Checker) checkParallel(a *alloc) {
	limit := a.group().Update.MaxParallel
	if limit == 0 || !c.replacing(a) || c.job(a.key()).status.Placed {
		return
	}
	count := 0
	for _, other := range c.allocs {
		if other.current && other.status.Deployment == a.status.Deployment && other.status.Group == a.status.Group && c.replacing(other) {
			count++
		}
	}
	if count > limit {
		c.Fail("max_parallel", "%d allocations of %s.%s are being replaced at once, and max_parallel is %d", count, a.key(), a.status.Group, limit)
	}
}

func (c *Checker) replacing(a *alloc) bool {
	s, old := &a.status, c.allocs[a.status.Previous]
	return s.Deployment != "" && s.Deployment == a.first.Deployment && !s.Canary && s.Health == "" && s.Stop == "" && !s.State.Final() &&
		old != nil && old.status.Version != s.Version && old.workedWhenStopped && !old.downWhenStopped && !old.stoppedByUser &&
		old.stoppedInVersion == s.Version && old.status.Health != messages.Unhealthy
}
