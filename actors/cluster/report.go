package cluster

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

// gatherDelay is how long changes are gathered into one update, as each is a write to the servers' log.
const gatherDelay = 25 * time.Millisecond

// drainDelay is how long after its stop the end of a drained allocation is reported at the earliest. The servers
// mark allocations for a drain in batches of a second, and overlook any that ends while they gather the next
// batch. That drain would then last until its deadline.
const drainDelay = 1500 * time.Millisecond

// updates is the state of the reports to the servers.
type updates struct {
	queue
	Sending []messages.AllocID
	Since   messages.Time // of the oldest change that waits
	Pace    loop.Pace
	// Awaited says that the servers keep the node from being ready until they have had an update.
	Awaited bool
	Trouble string
}

// verdict is the health of an allocation in one deployment, or outside any.
type verdict struct {
	Deployment string
	Health     messages.Health
}

// report is the state of an allocation. The update has no Health.
type report struct {
	Update  effect.AllocUpdate
	Verdict verdict
}

func (e *entry) update() effect.AllocUpdate {
	s := e.Status
	update := effect.AllocUpdate{ID: s.ID, State: s.State, Reason: cmp.Or(s.Reason, s.Waiting), Address: s.Placement.Address}
	var tasks []messages.TaskStatus
	for _, name := range slices.Sorted(maps.Keys(e.Tasks)) {
		t := e.Tasks[name]
		tasks = append(tasks, t)
		update.Tasks = append(update.Tasks, effect.TaskUpdate{
			Name: name, Phase: t.Phase, Failed: t.Failed, Restarts: t.Restarts,
			StartedAt: t.StartedAt, FinishedAt: t.FinishedAt, RestartedAt: t.RestartedAt, Events: t.Events,
		})
	}
	if why := messages.Stalled(tasks); why != "" && s.State == messages.AllocRunning {
		update.State, update.Reason = messages.AllocPending, cmp.Or(update.Reason, why)
	}
	return update
}

// recordEnd keeps the last state of an allocation that has ended.
func (e *entry) recordEnd(c *loop.Context, id messages.AllocID) {
	r, s := &e.Record, e.Status
	if r.End == nil && r.Applied != 0 && !e.onNode(c, id) { // It was removed while this actor was down.
		r.End = &effect.AllocUpdate{ID: id, State: messages.AllocFailed, Reason: "it has ended, and the node no longer knows how"}
	}
	if r.End != nil || s == nil || !s.State.Final() {
		return
	}
	end := e.update()
	// The servers replace what has failed. They take what is complete for work that is done.
	if s.Stop != "" && s.Reason == s.Stop && !r.Stopped {
		end.State = messages.AllocFailed
	}
	blamed := slices.ContainsFunc(end.Tasks, func(t effect.TaskUpdate) bool { return t.Failed })
	for i := range end.Tasks {
		t := &end.Tasks[i]
		t.Phase, t.FinishedAt = messages.TaskDead, cmp.Or(t.FinishedAt, s.FinishedAt)
		t.Failed = t.Failed || end.State == messages.AllocFailed && !blamed
	}
	// It may be in a later deployment by now, for which it must not count as healthy.
	if s.Health != "" && (verdict{s.Deployment, s.Health}) != r.Verdict && (s.Health == messages.Unhealthy || end.State == messages.AllocFailed) {
		end.Health = messages.Unhealthy
	}
	r.End = &end
}

// nextReport returns what the servers have yet to be told of the allocation, or nil.
func (e *entry) nextReport(c *loop.Context) *report {
	r := &e.Record
	switch {
	case e.Collected, r.End != nil && (r.Reported || c.Busy(drainSlot.For(string(r.End.ID)))):
		return nil
	case r.End != nil && (e.Sending == nil || !e.Sending.Update.State.Final()):
		return &report{Update: *r.End}
	// Tasks that are suspended have not ended. And an allocation that the servers have given up must not be said to run.
	case r.End != nil, e.Status == nil, c.Shutdown().Mode == command.SuspendTasks, e.outdated(c):
		return nil
	}
	next := &report{e.update(), verdict{e.Status.Deployment, e.Status.Health}}
	if last := cmp.Or(e.Sending, e.Sent); last != nil && codec.Equal(last, next) {
		return nil
	}
	return next
}

func (a *cluster) sendUpdates(c *loop.Context) {
	u := &a.Updates
	if len(u.Due) == 0 {
		u.Since = 0
		return
	}
	if u.Since = cmp.Or(u.Since, c.Now()); !a.List.Current || !u.Retry.Due(c, updateSlot) || !c.Passed(u.Since.Add(gatherDelay)) {
		return
	}
	var request effect.UpdateAllocs
	for _, id := range u.Due.first(maxBatch) {
		e := a.Allocs[id]
		delete(u.Due, id)
		next := e.nextReport(c)
		if next == nil {
			continue
		}
		update := next.Update
		if next.Verdict.Health != "" && next.Verdict != e.Record.Verdict {
			update.Health = next.Verdict.Health
		}
		e.Sending, u.Sending, request.Allocs = next, append(u.Sending, id), append(request.Allocs, update)
	}
	if len(u.Due) == 0 {
		u.Since = 0
	}
	if len(request.Allocs) > 0 {
		c.DoEvenIfUnsaved(updateSlot, request)
	} else if len(u.Due) > 0 {
		c.Passed(c.Now() + 1)
	}
}

func (a *cluster) onUpdated(c *loop.Context, m effect.AllocsUpdated) {
	u, fault := &a.Updates, m.Fault
	for _, id := range u.Sending {
		if a.Allocs[id] == nil {
			continue
		}
		// After a fault, the servers may have either state.
		e := a.touch(id)
		if e.Sent, e.Sending = e.Sending, nil; !fault.OK() || e.Sent == nil {
			e.Sent = nil
			continue
		}
		r := &e.Record
		if r.Reported, r.Unproven = e.Sent.Update.State.Final(), 0; r.Reported && e.NamedAt < m.Index {
			r.Unproven = m.Index
		}
		if e.Sent.Verdict.Health != "" {
			r.Verdict = e.Sent.Verdict
		}
	}
	if u.Sending, u.Trouble = nil, a.describe("report the allocations' state", fault); !fault.OK() {
		u.Retry.Fail(c, backoff)
		return
	}
	if u.Retry = (loop.Retry{}); len(u.Due) < maxBatch {
		u.Retry.At = u.Pace.Next(c.Now())
	}
	if u.Awaited {
		u.Awaited, a.Contact.HeartbeatAt = false, 0
	}
}
