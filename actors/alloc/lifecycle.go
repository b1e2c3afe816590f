package alloc

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/peer"
)

// advance does what the phase calls for, which may be to enter another.
func (a *alloc) advance(c *loop.Context, scope taskenv.Scope) {
	r, group := &a.Record, scope.Group
	r.Began = r.Began || a.any(group, func(_ messages.Task, t peer.TaskReport) bool { return t.StartedAt != 0 })
	if a.Broken != "" && !a.over() {
		// A broken child cannot be asked to stop, so the release kills what runs.
		r.ToRestart, r.Reason, r.Failed = nil, a.Broken, true
		a.release(c)
	}
	if r.Phase == running || r.ToRestart != nil {
		if reason, failed := a.reasonToEnd(group); reason != "" {
			a.end(c, reason, failed)
		}
	}
	if a.outOfTime(c, group) {
		a.end(c, fmt.Sprintf("it has exceeded its max_run_duration of %s", group.MaxRunDuration), false)
		r.TimedOut = true
	}
	if r.ToRestart != nil && r.Reason == shuttingDown { // work that gets done meanwhile is not repeated
		r.ToRestart = slices.DeleteFunc(r.ToRestart, func(name string) bool { return a.task(name).Done })
	}
	switch r.Phase {
	case running:
		a.raiseGate(group)
		unable := func(_ messages.Task, t peer.TaskReport) bool {
			return t.Phase == messages.TaskRunning && !t.CanRestart
		}
		if suspended(c) {
			a.restart(c, group, false, shuttingDown)
		} else if r.PendingRestart != nil && !a.any(group, unable) {
			a.restart(c, group, r.PendingRestart.All, askedToRestart)
		}
	case draining:
		a.drain(c, group)
	case stopping:
		switch {
		case a.any(group, func(spec messages.Task, t peer.TaskReport) bool {
			return spec.Hook != messages.Poststop && t.Phase != messages.TaskDead
		}):
		case r.ToRestart != nil && suspended(c):
		case r.ToRestart != nil:
			a.newRound(r.ToRestart, r.Reason)
		default:
			Chart.Move(&r.Phase, poststop)
		}
	case poststop:
		if !a.interruptPoststop(c, group) && !a.any(group, func(_ messages.Task, t peer.TaskReport) bool { return t.Phase != messages.TaskDead }) {
			if reason := a.taskFailure(group); reason != "" && !r.Failed {
				r.Reason, r.Failed = reason, true
			}
			a.release(c)
		}
	case releasing, finished:
	}
}

// suspended reports whether tasks stop because the machine shuts down.
func suspended(c *loop.Context) bool { return c.Shutdown().Mode == command.SuspendTasks }

// The causes of an ordered restart.
const (
	askedToRestart = "a restart of the allocation was asked for"
	shuttingDown   = "the machine is shutting down"
)

// interruptPoststop keeps a shutdown from waiting for poststop tasks, and from
// costing them their work. It reports whether any is still to run again.
func (a *alloc) interruptPoststop(c *loop.Context, group *messages.Group) bool {
	r := &a.Record
	if !suspended(c) {
		for _, name := range r.Interrupted {
			r.Rounds[name]++
			r.Cause, r.Resume = shuttingDown, false
		}
		r.Interrupted = nil
		return false
	}
	for _, spec := range group.Tasks {
		if a.task(spec.Name).Phase != messages.TaskDead && !slices.Contains(r.Interrupted, spec.Name) {
			r.Interrupted = append(r.Interrupted, spec.Name)
		}
	}
	return r.Interrupted != nil
}

// stopOptions joins the job's options with those of a shutdown.
func (a *alloc) stopOptions(c *loop.Context) messages.StopOptions {
	if suspended(c) {
		return a.Order.StopOptions.Join(c.Shutdown().StopOptions)
	}
	return a.Order.StopOptions
}

func (a *alloc) release(c *loop.Context) {
	Chart.Move(&a.Record.Phase, releasing)
	c.Cancel(worldSlot)
	a.Setup.Retry, a.Waiting = loop.Retry{}, ""
}

func (a *alloc) any(group *messages.Group, test func(messages.Task, peer.TaskReport) bool) bool {
	return slices.ContainsFunc(group.Tasks, func(spec messages.Task) bool { return test(spec, a.task(spec.Name)) })
}

func (a *alloc) taskFailure(group *messages.Group) string {
	for _, spec := range group.Tasks {
		if failure := a.task(spec.Name).Failure; failure != "" {
			return fmt.Sprintf("task %q failed: %s", spec.Name, failure)
		}
	}
	return ""
}

func (a *alloc) reasonToEnd(group *messages.Group) (reason string, failed bool) {
	if reason := a.taskFailure(group); reason != "" {
		return reason, true
	}
	if a.Order.Stop != "" {
		return a.Order.Stop, false
	}
	if reason := a.setupFailure(); reason != "" {
		return reason, true
	}
	if a.Record.Phase != running { // tasks are dead because they are being restarted
		return "", false
	}
	for _, spec := range group.Tasks {
		if spec.Leader && a.task(spec.Name).Phase == messages.TaskDead {
			return fmt.Sprintf("the leader, task %q, has finished", spec.Name), false
		}
	}
	if a.any(group, func(spec messages.Task, t peer.TaskReport) bool {
		return worker(spec) && t.Phase != messages.TaskDead
	}) {
		return "", false
	}
	return workDone, false
}

const workDone = "its tasks have finished"

// recoveryGrace lets a new agent learn which of the runs that it finds have finished while none was watching.
const recoveryGrace = 2 * time.Second

// overdue reports whether max_run_duration is over, and nothing else is ending the allocation.
func (a *alloc) overdue(c *loop.Context, group *messages.Group) bool {
	if group.MaxRunDuration == 0 || a.Record.Failed || a.Order.Stop != "" || a.over() {
		return false
	}
	// Only a clock that was set back puts its placement after a recovery.
	return c.Passed(min(a.Order.CreatedAt, cmp.Or(a.RecoveredAt, a.Order.CreatedAt)).Add(group.MaxRunDuration))
}

// outOfTime reports whether an overdue allocation is known to have work left, poststop tasks included.
func (a *alloc) outOfTime(c *loop.Context, group *messages.Group) bool {
	r := &a.Record
	if r.TimedOut || !a.overdue(c, group) {
		return false
	}
	working := r.Phase == running || r.ToRestart != nil || a.any(group, func(spec messages.Task, t peer.TaskReport) bool {
		return spec.Hook == messages.Poststop && t.Phase != messages.TaskDead
	})
	adopted := a.any(group, func(spec messages.Task, t peer.TaskReport) bool {
		return !spec.Sidecar && t.Phase.Active() && t.StartedAt <= a.RecoveredAt
	})
	return working && (!adopted || c.Passed(a.RecoveredAt.Add(recoveryGrace)))
}

// awaitsServices reports whether a task waits for the services of troupe_wait_for.
func (a *alloc) awaitsServices(group *messages.Group) bool {
	return a.any(group, func(_ messages.Task, t peer.TaskReport) bool { return t.Awaits != "" })
}

// worker reports whether a task is one that the allocation runs for.
func worker(spec messages.Task) bool { return !spec.Sidecar && spec.Hook != messages.Poststop }

// serving reports whether a worker may have a process.
func (a *alloc) serving(group *messages.Group) bool {
	return a.any(group, func(spec messages.Task, t peer.TaskReport) bool {
		return worker(spec) && t.Phase.Active()
	})
}

// over reports whether no task will run again.
func (a *alloc) over() bool { return a.Record.Phase == releasing || a.Record.Phase == finished }

// end stops the allocation for good. It overrides a restart that is under way.
func (a *alloc) end(c *loop.Context, reason string, failed bool) {
	r := &a.Record
	if r.Phase == running {
		Chart.Move(&r.Phase, draining)
		r.DrainSince = c.Now()
	}
	r.PendingRestart, r.ToRestart, r.Reason, r.Failed = nil, nil, reason, failed
}

// restart is an ordered stop and then an ordered start. It merges with one that
// is under way.
func (a *alloc) restart(c *loop.Context, group *messages.Group, all bool, cause string) {
	r := &a.Record
	for _, spec := range group.Tasks {
		finished := r.Phase != running || a.task(spec.Name).Phase == messages.TaskDead
		if (all || !finished) && !slices.Contains(r.ToRestart, spec.Name) {
			r.ToRestart = append(r.ToRestart, spec.Name)
		}
	}
	if r.Phase == running {
		Chart.Move(&r.Phase, draining)
		r.PendingRestart, r.DrainSince, r.Reason = nil, c.Now(), cause
		if !suspended(c) {
			a.event(c, messages.EventAlloc, "restarting its tasks in order")
		}
	}
}

func (a *alloc) drain(c *loop.Context, group *messages.Group) {
	r, options := &a.Record, a.stopOptions(c)
	serving := a.serving(group)
	if serving && !options.Force && r.DrainUntil == 0 {
		withdrawn := !hasServices(group) || a.Services != nil && a.Services.Withdrawn
		if !withdrawn && !c.Passed(r.DrainSince.Add(peer.DeregisterTimeout)) {
			return
		}
		if r.DrainUntil = c.Now().Add(group.ShutdownDelay); group.ShutdownDelay > 0 && !options.NoDelay {
			a.event(c, messages.EventDraining, fmt.Sprintf("waiting %s for traffic to move away", group.ShutdownDelay))
		}
	}
	if !serving || options.Force || options.NoDelay || c.Passed(r.DrainUntil) {
		Chart.Move(&r.Phase, stopping)
	}
}

// raiseGate lets the main tasks start when every prestart task has done its part,
// and the poststart tasks when every main task has started.
func (a *alloc) raiseGate(group *messages.Group) {
	r := &a.Record
	for r.Gate < poststartGate && a.blockingTask(group, r.Gate) == "" {
		r.Gate++
	}
}

// blockingTask names a task that keeps a gate from rising, if there is one.
func (a *alloc) blockingTask(group *messages.Group, g gate) string {
	for _, spec := range group.Tasks {
		t := a.task(spec.Name)
		switch {
		case spec.Hook == messages.Poststop || gateOf(spec) != g:
		case g == mainGate && t.StartedAt == 0 && t.Phase != messages.TaskDead,
			g == prestartGate && spec.Sidecar && (!t.Ready || t.Phase != messages.TaskRunning),
			g == prestartGate && !spec.Sidecar && t.Phase != messages.TaskDead:
			return spec.Name
		}
	}
	return ""
}

func gateOf(spec messages.Task) gate {
	switch spec.Hook {
	case messages.Prestart:
		return prestartGate
	case messages.Main:
		return mainGate
	default:
		return poststartGate
	}
}

// stopRank is the order of a stop: the leader, the other workers, the sidecars,
// and last the proxy, through which any of them may still be talking.
func stopRank(spec messages.Task) int {
	switch {
	case spec.Leader:
		return 0
	case !spec.Sidecar:
		return 1
	case !spec.Role.Proxy():
		return 2
	default:
		return 3
	}
}

// want is what the allocation wants of a task now, and what a hold waits for.
func (a *alloc) want(c *loop.Context, group *messages.Group, spec messages.Task) (want peer.Want, held string) {
	r, force := &a.Record, a.stopOptions(c).Force
	switch {
	case a.over():
		return peer.WantStop, ""
	case spec.Hook == messages.Poststop && r.Phase != poststop:
		return peer.WantHold, "it runs when the other tasks have stopped"
	case r.Phase == poststop && (spec.Hook != messages.Poststop || force || r.TimedOut || !r.Prepared || suspended(c)):
		return peer.WantStop, ""
	case r.Phase == draining:
		return peer.WantHold, ""
	case r.Phase == stopping:
		early := a.any(group, func(other messages.Task, t peer.TaskReport) bool {
			return other.Hook != messages.Poststop && stopRank(other) < stopRank(spec) && t.Phase != messages.TaskDead
		})
		if early && !force {
			return peer.WantHold, ""
		}
		return peer.WantStop, ""
	case r.Phase == running && a.Order.Unconfirmed(c.Node()):
		return peer.WantHold, "the machine has restarted, and the scheduler has yet to say whether it is still wanted"
	case a.overdue(c, group):
		return peer.WantHold, "its max_run_duration is over"
	case !a.ready(group):
		return peer.WantHold, "its allocation is being set up"
	case r.Phase == running && gateOf(spec) > r.Gate:
		return peer.WantHold, fmt.Sprintf("it starts after task %q", a.blockingTask(group, r.Gate))
	default:
		return peer.WantRun, ""
	}
}
