package job

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/troupe/troupe/actors/job/scheduler"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// idle reports whether the job leaves its scheduler, and its periodic schedule, nothing to do.
func (j *job) idle() bool { return j.Record.Stopped || j.Record.Placed }

// schedule runs the job's scheduler, and carries out what it decides.
func (j *job) schedule(c *loop.Context, decide func(*scheduler.Pass)) scheduler.Decisions {
	r := &j.Record
	pass := j.Scheduler.Begin(c, scheduler.Job{
		Key: r.Key, Versions: r.Versions, Idle: j.idle(), Others: j.Room.Others, Dependencies: j.Dependencies,
		HasData: func(group string, index int) bool { return j.dataAt(c, group, index) != nil },
	})
	decide(pass)
	for _, event := range pass.Events {
		c.Notify(event)
	}
	for _, next := range pass.Assignments {
		a := j.assign(c, next.Assignment)
		a.Record.History, a.Watch = next.History, next.Watch
	}
	if pass.Stable {
		r.Versions[0].Stable = true
	}
	if old := pass.Revert; old != nil {
		j.newVersion(c, c.Spec(old.Spec), j.nextVersion(), fmt.Sprintf("reverts to version %d", old.Number), true)
	}
	return pass.Decisions
}

// reconcile is the scheduler's part of each Settle.
func (j *job) reconcile(c *loop.Context) {
	deployment := j.schedule(c, (*scheduler.Pass).EvaluateDeployment)
	allocs := j.schedule(c, (*scheduler.Pass).Reconcile)
	j.Notes, j.Recovering, j.Pending = slices.Concat(deployment.Notes, allocs.Notes), allocs.Recovering, allocs.Pending
	j.checkNode(c, allocs.NodeChecks)
	if slices.Sort(allocs.WaitFor); allocs.WaitFor != nil || c.HasDeclared(peer.DependenciesAddr) {
		c.Declare(peer.DependenciesAddr, peer.WantHealthy{Namespace: j.Record.Key.Namespace, Services: slices.Compact(allocs.WaitFor)})
	}
	j.declareUsage(c, allocs.WantsRoom, allocs.Needs...)
}

// room is what a job knows of the others while it wants more of the node.
type room struct {
	WantedSince messages.Time
	Others      *peer.Usage
}

// declareUsage tells the node what the job holds, and whether it wants to know what the others do.
func (j *job) declareUsage(c *loop.Context, wantsRoom bool, needs ...peer.Usage) {
	if j.Room.WantedSince = cmp.Or(j.Room.WantedSince, c.Now()); !wantsRoom {
		j.Room = room{}
	}
	j.schedule(c, func(p *scheduler.Pass) {
		c.Declare(c.Parent(), peer.JobUsage{Usage: p.Usage(), WaitingSince: j.Room.WantedSince, Needs: needs})
	})
}

// track tells the scheduler of an assignment that it did not make.
func (j *job) track(a *alloc) {
	if r := &a.Record; !r.Removing {
		j.Scheduler.Track(scheduler.Assignment{Assignment: r.Assignment, History: r.History, Watch: a.Watch})
	}
}

// checkNode runs the checks that the scheduler waits for, and cancels the others.
func (j *job) checkNode(c *loop.Context, checks []scheduler.NodeCheck) {
	old := j.NodeChecks
	j.NodeChecks = map[string]loop.Retry{}
	for _, check := range checks {
		retry, slot := old[check.Group], checkSlot.For(check.Group)
		delete(old, check.Group)
		if j.NodeChecks[check.Group] = retry; retry.Due(c, slot) {
			j.Record.CheckedAt = c.Now()
			c.DoOnceSaved(slot, check.Effect)
		}
	}
	for _, group := range slices.Sorted(maps.Keys(old)) {
		c.Cancel(checkSlot.For(group))
	}
}

func (j *job) onNodeChecked(c *loop.Context, group string, fault effect.Fault) {
	j.Scheduler.NodeChecked(group, fault)
	if retry := j.NodeChecks[group]; !fault.OK() {
		retry.Fail(c, loop.DefaultBackoff)
		j.NodeChecks[group] = retry
	}
}
