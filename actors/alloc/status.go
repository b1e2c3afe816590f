package alloc

import (
	"github.com/troupe/troupe/internal/loop"
	"github.com/troupe/troupe/internal/taskenv"
	"github.com/troupe/troupe/messages"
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

func (a *alloc) watchesChecks(group *messages.Group) bool {
	return a.Order.WatchHealth && group.Update.Health != messages.HealthByTasks
}

// fit reports whether the allocation is doing all that it should, at this moment.
func (a *alloc) fit(group *messages.Group) bool {
	if a.watchesChecks(group) && hasServices(group) && (a.Services == nil || !a.Services.Healthy) {
		return false
	}
	return a.Record.Phase == running && !a.any(group, func(spec messages.Task, t messages.TaskReport) bool {
		done := t.Phase == messages.TaskDead && t.Failure == ""
		return spec.Hook != messages.Poststop && !done && (t.Phase != messages.TaskRunning || t.WantsTurn || t.Behind)
	})
}

// steady reports whether it has been fit for min_healthy_time, while the job asks.
func (a *alloc) steady(c *loop.Context, group *messages.Group) bool {
	if !a.Order.WatchHealth || !a.fit(group) {
		a.FitSince = 0
		return false
	}
	if a.FitSince == 0 {
		a.FitSince = c.Now()
	}
	return c.Passed(a.FitSince.Add(group.Update.MinHealthyTime))
}

func (a *alloc) report(c *loop.Context, scope taskenv.Scope) {
	r := &a.Record
	report := messages.AllocReport{
		Version: a.Order.Version, State: a.state(), FinishedAt: r.FinishedAt, Prepared: r.Prepared, Steady: a.steady(c, scope.Group),
		WantsTurn: r.Phase == running && a.any(scope.Group, func(_ messages.Task, t messages.TaskReport) bool { return t.WantsTurn }),
	}
	status := messages.AllocStatus{
		Assignment: a.Order.Assignment, Job: scope.Job, Placement: scope.Placement,
		State: report.State, Waiting: a.Waiting, FinishedAt: r.FinishedAt,
	}
	if r.Again == nil {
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
	c.Publish(status)
	c.Declare(c.Parent(), report)
}
