package alloc

import (
	"cmp"
	"strconv"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

// unknownChecksTimeout is how long checks that warn, or cannot be read as when Consul is down, make a
// long-running replica unconfirmed. After that only its tasks count, or no rollout could go on.
const unknownChecksTimeout = 5 * time.Second

// health is what has been seen of the allocation while its job watches it.
type health struct {
	PassingSince, DownSince, UnknownSince messages.Time
	// The tasks' totals when it last worked.
	Runs, Crashes int
}

type taskSummary struct {
	waitsFor string // the first that does not run, or is behind
	unknown  bool   // the node cannot tell whether one of them still runs

	// The rest is of the tasks without which it cannot serve: the main ones, and its proxies.
	running       bool
	runs, crashes int
	// The latest start, and the latest that followed an earlier run at this index.
	startedAt, restartedAt messages.Time
	recoveredAt            messages.Time // the latest start that followed a crash
}

func (a *alloc) taskSummary(group *messages.Group) taskSummary {
	all := taskSummary{running: a.Record.Phase == running}
	if !all.running {
		all.waitsFor = "its tasks are being stopped"
	}
	for _, spec := range group.Tasks {
		t := a.task(spec.Name)
		if spec.Hook == messages.Poststop || t.Phase == messages.TaskDead && t.Failure == "" {
			continue
		}
		switch {
		case t.Awaits != "":
			all.waitsFor = "task " + strconv.Quote(spec.Name) + " waits for " + t.Awaits
		case all.waitsFor != "":
		case t.Phase != messages.TaskRunning:
			all.waitsFor = "task " + strconv.Quote(spec.Name) + " is not running"
		case t.Unknown:
			all.waitsFor = "the node cannot tell whether task " + strconv.Quote(spec.Name) + " runs"
		case t.Behind:
			all.waitsFor = "task " + strconv.Quote(spec.Name) + " has yet to get a change"
		}
		all.unknown = all.unknown || t.Unknown
		if !spec.Essential() {
			continue
		}
		all.running = all.running && t.Phase == messages.TaskRunning
		all.runs, all.crashes, all.startedAt = all.runs+t.Run, all.crashes+t.Crashes, max(all.startedAt, t.StartedAt)
		if t.AfterCrash {
			all.recoveredAt = max(all.recoveredAt, t.StartedAt)
		}
		if t.Run > 1 || a.Order.Previous != "" {
			all.restartedAt = max(all.restartedAt, t.StartedAt)
		}
	}
	return all
}

func (a *alloc) watchesChecks(group *messages.Group) bool {
	return (a.Order.WatchHealth || a.Order.WatchCondition) && group.Update.Health != messages.HealthByTasks
}

// reportHealth fills in what the job has asked to know of the allocation's health.
func (a *alloc) reportHealth(c *loop.Context, group *messages.Group, report *peer.AllocReport) {
	h, tasks := &a.Health, a.taskSummary(group)
	switch {
	case !tasks.running, !c.Passed(tasks.recoveredAt.Add(group.Update.MinHealthyTime)): // or a crash loop would be healthy most of the time
		report.HealthNow = messages.Unhealthy
	case a.Services != nil && (!tasks.unknown || a.Services.HealthNow == messages.Unhealthy):
		report.HealthNow = a.Services.HealthNow
	case !hasServices(group) && !tasks.unknown:
		report.HealthNow = messages.Healthy
	}
	if !a.Order.WatchHealth && !a.Order.WatchCondition {
		*h = health{}
		return
	}
	checks := peer.ServicesReport{Healthy: true}
	if a.watchesChecks(group) && hasServices(group) {
		checks = *cmp.Or(a.Services, &peer.ServicesReport{})
	}
	report.Unknown = tasks.unknown
	working, down := tasks.running && !tasks.unknown && checks.Healthy, !tasks.running || checks.Failing
	mark := func(since *messages.Time, holds bool) {
		if *since = cmp.Or(*since, c.Now()); !holds {
			*since = 0
		}
	}
	if report.Passing = working && tasks.waitsFor == ""; a.Order.WatchHealth {
		report.NotPassing = cmp.Or(tasks.waitsFor, checks.Why)
	}
	mark(&h.PassingSince, report.Passing && a.Order.WatchHealth)
	mark(&h.DownSince, down)
	mark(&h.UnknownSince, !working && !down)
	report.Healthy = h.PassingSince != 0 && c.Passed(h.PassingSince.Add(group.Update.MinHealthyTime))
	if working {
		h.Runs, h.Crashes = tasks.runs, tasks.crashes
	}
	if a.Order.WatchCondition {
		report.Condition = h.condition(c, group.Update, tasks)
	}
}

func (h *health) condition(c *loop.Context, update messages.Update, tasks taskSummary) peer.Condition {
	switch {
	case h.DownSince == 0 && h.UnknownSince == 0 && c.Passed(tasks.restartedAt.Add(update.MinHealthyTime)),
		h.UnknownSince != 0 && !tasks.unknown && c.Passed(max(h.UnknownSince.Add(unknownChecksTimeout), tasks.startedAt.Add(update.HealthyDeadline))):
		return peer.Up
	case h.DownSince == 0:
		return peer.Unconfirmed
	case tasks.crashes >= h.Crashes+2,
		tasks.running && tasks.runs != h.Runs && c.Passed(tasks.startedAt.Add(update.HealthyDeadline)), // these runs were never seen to work
		c.Passed(h.DownSince.Add(update.HealthyDeadline)):
		return peer.Down
	default:
		return peer.Failing
	}
}
