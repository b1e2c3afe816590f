package check

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/job/waits"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

const (
	// lookupPeriod is how old the node's knowledge of other nodes' instances may be, unless it has asked again.
	lookupPeriod = 2 * time.Second
	// signalGrace is what a task has after its stop signal, however long its pre-stop action took.
	signalGrace = time.Second
)

// lookup is Consul's latest answer about the instances on other nodes.
type lookup struct {
	healthy []string
	at      messages.Time
}

// knownHealthy reports whether the node has good reason to count on a service.
func (c *Checker) knownHealthy(namespace, service string) bool {
	if slices.Contains(c.lookup.healthy, service) && (c.world.Now().Sub(c.lookup.at) <= lookupPeriod || c.asksConsul()) {
		return true
	}
	return c.healthyHere(namespace, service)
}

// asksConsul reports whether a new answer may be on its way, or wait behind other requests.
func (c *Checker) asksConsul() bool {
	for _, r := range c.effects { // in any order
		if r.from == peer.ConsulAddr {
			return true
		}
	}
	return false
}

func (c *Checker) healthyHere(namespace, service string) bool {
	for _, a := range c.view.Allocs(messages.JobKey{}, "") {
		for _, e := range a.Services.Endpoints {
			visible := e.Service.Provider != messages.BuiltinProvider || e.Placement.Job.Namespace == namespace
			failing := slices.ContainsFunc(e.Probes, func(p messages.Probe) bool {
				status := a.Services.Checks[p.ID]
				return status == "" || p.Check.Fails(status)
			})
			runs := slices.ContainsFunc(a.Tasks, func(t messages.TaskStatus) bool {
				return t.Phase == messages.TaskRunning && (t.Task.Name == e.Task || e.Task == "" && a.Status.Job.Group(a.Status.Group).Serves(e.Service, t.Task.Name))
			})
			if e.Service.Name == service && visible && !failing && runs {
				return true
			}
		}
	}
	return false
}

func awaitsServices(s messages.TaskStatus) bool {
	return s.Phase == messages.TaskWaiting && strings.Contains(s.Waiting, "healthy instance")
}

// checkWait is called with each new status of a task. Its first start in a boot waits, and no other does.
func (c *Checker) checkWait(t *task, s messages.TaskStatus) {
	if awaitsServices(s) && t.started {
		c.Fail("wait_for", "%s has run since the machine started, and waits for a service again", t.ref)
	}
	begins := t.status.Phase == messages.TaskWaiting && s.Phase == messages.TaskPreparing && t.statusDisruptions == c.disruptions
	if t.statusDisruptions = c.disruptions; !begins || t.triedInBoot {
		return
	}
	for _, service := range t.spec().WaitFor {
		if !c.knownHealthy(t.alloc.key().Namespace, service) {
			c.Fail("wait_for", "%s begins its first start, and %s has no healthy instance", t.ref, service)
		}
	}
}

// checkSuccessorStarts fails a rollout that stops a replica whose successor would wait.
func (c *Checker) checkSuccessorStarts(a *alloc) {
	job := c.job(a.key()).status.Job
	if job == nil || job.Group(a.status.Group) == nil || !a.replacedByVersion() {
		return
	}
	for _, service := range waits.OfGroup(job, job.Group(a.status.Group)) {
		if !c.knownHealthy(a.key().Namespace, service) {
			c.Fail("wait_for", "allocation %s is stopped for a rollout, and its successor must wait for %s", a.id, service)
		}
	}
}

// lacksService reports whether one of the services has no healthy instance anywhere.
func (c *Checker) lacksService(namespace string, services []string) bool {
	return slices.ContainsFunc(services, func(service string) bool {
		return !c.world.HealthyElsewhere(service) && !c.healthyHere(namespace, service)
	})
}

// rightlyWaits reports whether a task waits for a service that is not there.
func (c *Checker) rightlyWaits(t *task) bool {
	return awaitsServices(t.status) && c.lacksService(t.alloc.key().Namespace, t.spec().WaitFor)
}

func (c *Checker) waitsForService(a *alloc) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(a.tasks)), c.rightlyWaits)
}

// stopsAfterScript reports whether a change script was asked for in the very step that went on to stop its task.
func stopsAfterScript(t *task, r *run, script messages.Script, now messages.Time) bool {
	return r.drainAt == now && slices.ContainsFunc(t.spec().Templates, func(template messages.Template) bool {
		return template.Script != nil && template.Script.Command == script.Command
	})
}

// checkPreStop requires that a pre-stop action runs after the drain and before the stop signal, and once unless its outcome was lost.
func (c *Checker) checkPreStop(t *task, r *run, script messages.Script) {
	switch action := t.spec().Action(t.spec().PreStop); {
	case action == nil || action.Command != script.Command:
		c.Fail("pre_stop", "%s runs %s while it is being stopped", t.ref, script.Command)
	case script.Timeout > t.spec().KillTimeout && (r.spec == nil || script.Timeout > r.spec.KillTimeout):
		c.Fail("pre_stop", "%s gives its pre-stop action %s, and its kill_timeout is %s", t.ref, script.Timeout, t.spec().KillTimeout)
	case r.preStopAsked && r.preStopDisruptions == c.disruptions && (r.preStopEnded || r.signalAt > 1):
		c.Fail("pre_stop", "%s runs its pre-stop action again", t.ref)
	case !r.preStopAsked && r.spec != nil && r.process.Running() && !t.alloc.stopOptions.NoDelay && !t.alloc.stopOptions.Force:
		c.checkDrained(t, r)
	}
	r.preStopAsked, r.preStopDisruptions, r.preStopEnded = true, c.disruptions, false
}

func (c *Checker) onScriptEnded(e effect.RunScript, fault effect.Fault) {
	if r := c.task(e.Run.Task).run(e.Run.Run); r != nil && !fault.Temporary() {
		r.startScriptRan = r.startScriptRan || e.Script.AtStart
		r.preStopEnded = r.preStopEnded || r.preStopAsked && !e.Script.AtStart
	}
}

// checkPreStopOver is called with a run's first stop signal.
func (c *Checker) checkPreStopOver(t *task, r *run) {
	took, timeout := c.world.Now().Sub(r.stoppingAt), t.spec().KillTimeout
	switch {
	case t.spec().PreStop == "":
	case !r.preStopEnded && took < timeout:
		c.Fail("pre_stop", "%s gets its stop signal, and its pre-stop action has not ended", t.ref)
	case took > timeout+noticeTime && c.disruptions == 0 && !c.world.Slowed() && c.view.Health().Store.Trouble == "":
		c.Fail("pre_stop", "the pre-stop action of %s holds its stop signal up for %s, and its kill_timeout is %s", t.ref, took, timeout)
	}
}

// killedEarly reports whether a run has not had its kill_timeout, which begins with its pre-stop action if it has one.
func (c *Checker) killedEarly(t *task, r *run) bool {
	now, timeout, since := c.world.Now(), min(r.spec.KillTimeout, t.spec().KillTimeout), r.signalAt
	if t.spec().PreStop != "" {
		since = r.stoppingAt
	}
	return now.Sub(since) < timeout || now.Sub(r.signalAt) < min(timeout, signalGrace)
}

// overdue reports whether an allocation's max_run_duration ended at least so long ago.
func (c *Checker) overdue(a *alloc, by time.Duration) bool {
	limit := a.group().MaxRunDuration
	return limit > 0 && c.world.Now().Sub(a.status.CreatedAt) >= limit+by
}

// checkTimeLimit is called with each status of an allocation, and with each new run of its tasks.
func (c *Checker) checkTimeLimit(a *alloc, newRun bool) {
	switch s := &a.status; {
	case s.TimedOut && !c.overdue(a, 0):
		c.Fail("max_run_duration", "allocation %s has timed out before its time", a.id)
	case s.TimedOut && s.State == messages.AllocFailed && !c.RestartsExhausted() && !a.taskFailed():
		c.Fail("max_run_duration", "allocation %s has timed out, and counts as failed", a.id)
	case newRun && s.Stop == "" && !a.taskFailed() && !a.fatalFault && !c.consulRefused && c.overdue(a, noticeTime) && !c.RestartsExhausted():
		c.Fail("max_run_duration", "allocation %s starts a task after its time is up", a.id)
	}
}

func (a *alloc) taskFailed() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(a.tasks)), func(t *task) bool { return t.failed })
}
