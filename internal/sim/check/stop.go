package check

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// deregisterTimeout is how long a stop may wait for Consul before it goes ahead.
const deregisterTimeout = 3 * time.Second

// stopping is the progress of a planned stop.
type stopping struct {
	drainAt         messages.Time // when the task first said that it was ending the run
	signalAt        messages.Time
	stopDisruptions int  // at the last stop signal
	stopFailed      bool // a signal has failed since

	stoppingAt         messages.Time // when the drain was first over
	preStopAsked       bool
	preStopDisruptions int
	preStopEnded       bool
}

func (c *Checker) checkStop(t *task, r *run) {
	if r.signalAt > 1 {
		if r.stopDisruptions == c.disruptions && !r.stopFailed {
			c.Fail("cause", "%s gets its stop signal twice", t.ref)
		}
		r.stopDisruptions, r.stopFailed = c.disruptions, false
		return
	}
	r.signalAt, r.stopDisruptions, r.stopFailed = c.world.Now(), c.disruptions, false
	if r.spec == nil || !r.process.Running() {
		return
	}
	c.checkStopCause(t, r)
	c.checkPreStopOver(t, r)
	if !t.alloc.stopOptions.NoDelay && !t.alloc.stopOptions.Force {
		c.checkDrained(t, r)
	}
}

func (c *Checker) checkStopCause(t *task, r *run) {
	_, changed := r.allowed[byRestart]
	together := c.ending(t.alloc) || t.groupRestarts > 0
	switch {
	case t.fatalFault || c.checkFailed(t.alloc, r) || c.RestartsExhausted():
	case r.connectChanged:
	case t.ownRestarts > 0:
		if !changed && !together && c.disruptions == 0 {
			t.ownRestarts--
		}
	case changed:
	case together:
		c.checkStopOrder(t)
	default:
		c.Fail("cause", "%s is stopped, and nothing has happened that calls for it", t.ref)
	}
}

// checkFailed reports whether check_restart may have given up on a run.
func (c *Checker) checkFailed(a *alloc, r *run) bool {
	return a.checkFailedAt != 0 && (a.groupCheckRestarts || a.taskCheckRestarts && a.checkFailedAt >= r.at)
}

// recordCheckRestarts never clears a flag, as an update does not cancel a restart that has begun.
func (a *alloc) recordCheckRestarts() {
	restarts := func(s messages.Service) bool {
		return slices.ContainsFunc(s.Checks, func(check messages.Check) bool { return check.Restart != nil })
	}
	a.groupCheckRestarts = a.groupCheckRestarts || slices.ContainsFunc(a.group().Services, restarts)
	a.taskCheckRestarts = a.taskCheckRestarts || slices.ContainsFunc(a.group().Tasks, func(t messages.Task) bool {
		return slices.ContainsFunc(t.Services, restarts)
	})
}

// checkStopOrder is for a task that stops along with its allocation: the leader
// goes first, and sidecars last.
func (c *Checker) checkStopOrder(t *task) {
	spec := t.spec()
	if t.alloc.stopOptions.Force || spec.Leader || spec.Hook == messages.Poststop {
		return
	}
	for _, other := range t.alloc.group().Tasks {
		first := other.Leader || spec.Sidecar && other.Hook == messages.Main
		if o := c.task(messages.TaskRef{Alloc: t.ref.Alloc, Name: other.Name}); first && o.alive() && o.latest().at < t.latest().drainAt {
			c.Fail("lifecycle order", "%s is stopped while %s still runs", t.ref, other.Name)
		}
	}
}

// checkDrained requires that a task's services are deregistered and its shutdown_delay has passed before its stop signal.
func (c *Checker) checkDrained(t *task, r *run) {
	a, now := t.alloc, c.world.Now()
	delay := min(r.spec.ShutdownDelay, t.spec().ShutdownDelay)
	if waited := now.Sub(r.drainAt); waited < delay {
		c.Fail("shutdown_delay", "%s is signalled after %s, and its shutdown_delay is %s", t.ref, waited, delay)
	}
	if c.consulFailed || c.disruptions > 0 {
		return
	}
	c.checkDeregistered(t, a.servicePrefix+t.ref.Name+"-", r.drainAt, delay)
	if a.stopAt != 0 && a.stopAt <= r.drainAt && t.spec().Hook == messages.Main && a.workedWhenStopped && a.status.Version == a.first.Version {
		c.checkDeregistered(t, a.servicePrefix+"group-"+a.status.Group+"-", a.stopAt, a.group().ShutdownDelay)
	}
}

func (c *Checker) checkDeregistered(t *task, prefix string, since messages.Time, delay time.Duration) {
	now := c.world.Now()
	if now.Sub(since) >= deregisterTimeout+delay || t.sharesPrefix(prefix) {
		return
	}
	for _, id := range slices.Sorted(maps.Keys(c.world.Consul.Services)) {
		if strings.HasPrefix(id, prefix) {
			c.Fail("shutdown_delay", "%s is signalled while Consul still has %s", t.ref, id)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(t.alloc.deregistered)) {
		if at := t.alloc.deregistered[id]; strings.HasPrefix(id, prefix) && at >= since && now.Sub(at) < delay {
			c.Fail("shutdown_delay", "%s is signalled %s after %s went, and the delay is %s", t.ref, now.Sub(at), id, delay)
		}
	}
}

// sharesPrefix reports whether the ids of another task's services begin with prefix too.
func (t *task) sharesPrefix(prefix string) bool {
	return slices.ContainsFunc(t.alloc.group().Tasks, func(other messages.Task) bool {
		return other.Name != t.ref.Name && strings.HasPrefix(t.alloc.servicePrefix+other.Name+"-", prefix)
	})
}

func (c *Checker) checkKill(ref effect.RunRef) {
	t := c.task(ref.Task)
	r := t.run(ref.Run)
	switch {
	case r == nil || r.spec == nil || !r.process.Running() || t.alloc.stopOptions.Force || c.RestartsExhausted():
	case r.signalAt == 0:
		c.Fail("kill_timeout", "%s is killed without a stop signal", t.ref)
	case c.killedEarly(t, r):
		c.Fail("kill_timeout", "%s is killed %s after its stop signal, and its kill_timeout is %s", t.ref, c.world.Now().Sub(r.signalAt), r.spec.KillTimeout)
	}
}

// checkRemoval allows the removal of a running process only if its start seemed to fail.
func (c *Checker) checkRemoval(ref effect.RunRef) {
	t := c.task(ref.Task)
	if r := t.run(ref.Run); r != nil && r.ran && r.process.Running() && !c.RestartsExhausted() {
		c.Fail("cause", "run %d of %s is removed while it runs", ref.Run, t.ref)
	}
}
