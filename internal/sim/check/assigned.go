package check

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

// assigned is what the checker knows of an allocation of Nomad's servers.
type assigned struct {
	// listed is the highest generation that the present agent has been told of. It knew of
	// generation known when it decided on request knownBy, and so on all later ones.
	listed, known, knownBy uint64
	stopAfter              time.Duration
	expired                bool // its removal has been found to be due, and may be repeated
	withdrawn              bool // the node has read that it is to stop
	// withdrawnAtHold says that the servers had stopped it before the reboot or the suspension.
	withdrawnAtHold bool
	// forgotten says that the servers have lost their record of the node since it heard of the allocation, so they cannot vouch for its collection.
	forgotten bool
	// The servers have accepted its end at index endedAt, and the latest list that names it has index namedAt.
	endedAt, namedAt uint64
	// shownStep is the step from which the node knows that they have recorded its end, or 0.
	shownStep int
	abandoned bool // the node has stopped it by itself, before its work was done
}

func (a *assigned) onFetch(request uint64) {
	if a.listed > a.known {
		a.known, a.knownBy = a.listed, request
	}
}

func (c *Checker) onFetched(fetched effect.ServerAlloc) {
	a := c.alloc(fetched.ID)
	if fetched.Stop != "" {
		a.withdrawn = true
		return
	}
	// No node can tell that a server which believes that it leads does not.
	if a.stopAfter = fetched.StopAfter; !a.withdrawnAtHold || c.world.Nomad.MisledAt >= a.heldAt {
		a.heldAt = 0
	}
}

// checkGeneration is called when a joined node carries out a generation of an allocation.
func (c *Checker) checkGeneration(a *alloc) {
	if generation := a.status.Generation; generation < a.listed {
		c.Fail("generations", "generation %d of allocation %s is placed, and the node has been told of generation %d", generation, a.id, a.listed)
	}
}

// forget follows a crash or a panic, which leaves the node what it knew in savedStep.
func (a *assigned) forget(savedStep int) {
	if a.listed, a.known, a.knownBy, a.endedAt, a.namedAt = 0, 0, 0, 0, 0; a.shownStep > savedStep {
		a.shownStep = 0
	}
}

// noteShown is called after an answer about the allocation. While a report is pending, the node may be about to send the end again.
func (c *Checker) noteShown(a *assigned) {
	if a.shownStep == 0 && a.endedAt != 0 && a.namedAt >= a.endedAt && c.view.Health().Cluster.Pending == 0 {
		a.shownStep = c.step
	}
}

// collected reports whether a joined node's servers have recorded the allocation's end, and may since have left it out of a list.
func (c *Checker) collected(a *alloc) bool {
	_, kept := c.world.Nomad.State.Allocs[a.id]
	return c.world.Nomad.Recorded[a.id] && (!kept || c.link.purged)
}

// checkFilesKept requires that a joined node deletes files early only if the servers have collected their allocation.
func (c *Checker) checkFilesKept(a *alloc) {
	node, ended := &c.world.Node, 0
	for _, other := range c.allocs {
		if other.key() == a.key() && other.current && !other.live() {
			ended++
		}
	}
	if !a.purged && !a.expired && c.world.Now() < a.status.FinishedAt.Add(node.KeepFor) && ended <= node.KeepAllocs {
		c.Fail("kept files", "allocation %s is removed early, and the servers have not both recorded its end and collected it", a.id)
	}
	a.expired = true
}

// MayKeep reports whether an allocation that has ended may outlast its collection by the servers. It may
// if the node cannot tell that from a loss of their state: for KeepFor, or with sticky data for good.
func (c *Checker) MayKeep(id messages.AllocID) bool {
	a := c.allocs[id]
	if a == nil || !a.current || a.live() || !a.forgotten && a.shownStep != 0 {
		return false
	}
	inherits := func(next messages.AllocID) bool { return c.allocs[next].sticky && c.allocs[next].status.Previous == id }
	return a.sticky || slices.ContainsFunc(c.allocIDs(), inherits) || c.world.Now() <= a.status.FinishedAt.Add(c.world.Node.KeepFor)
}

// checkAssignedStop is called when a joined node first tells an allocation to stop.
func (c *Checker) checkAssignedStop(a *alloc, before messages.AllocStatus) {
	if before.State.Final() || a.status.State.Final() || a.withdrawn || !c.world.Nomad.State.Allocs[a.id].Wanted() {
		return
	}
	a.abandoned = before.Reason == "" && a.status.Reason == a.status.Stop
	switch silence := c.world.Now().Sub(c.link.answeredAt); {
	case c.machine.shutdown == command.StopTasks:
	case a.stopAfter == 0:
		c.Fail("live work", "allocation %s is told to stop (%s), and the servers want it to run", a.id, a.status.Stop)
	case silence < a.stopAfter && c.panics == 0: // A panic can lose an answer.
		c.Fail("live work", "allocation %s is told to stop after %s without a server, and may run for %s", a.id, silence, a.stopAfter)
	}
}

// Overdue returns a violation if an allocation runs on that should have been stopped for lack of a server.
func (c *Checker) Overdue() *Violation {
	l := &c.link
	for _, id := range c.allocIDs() {
		a := c.allocs[id]
		noticed := max(l.answeredAt.Add(c.world.Nomad.TTL+model.ContactTimeout), l.bootAt.Add(searchTime))
		due := max(noticed, max(l.answeredAt, l.bootAt).Add(a.stopAfter)).Add(time.Second)
		if a.live() && a.stopAfter > 0 && a.status.Stop == "" && c.world.Now() > due {
			return c.violation("stop_on_client_after", "allocation %s runs after %s without a server, and may run for %s", id, c.world.Now().Sub(l.answeredAt), a.stopAfter)
		}
	}
	return nil
}

// checkPredecessors is called when a task is about to start.
func (c *Checker) checkPredecessors(a *alloc) {
	n := &c.world.Nomad
	for _, id := range n.State.Allocs[a.id].After {
		local, remote := c.allocs[id], n.State.Allocs[id]
		if local != nil && (local.live() || c.anyProcess(local) != nil) || remote.Remote && !remote.Over() && n.MisledAt == 0 {
			c.Fail("predecessors", "allocation %s starts, and %s has not ended", a.id, id)
		}
	}
}

// checkUpdate is called when a report leaves the node.
func (c *Checker) checkUpdate(request uint64, update effect.AllocUpdate) {
	a, held := c.alloc(update.ID), c.world.Nomad.State.Allocs[update.ID]
	if a.endedAt, a.shownStep = 0, 0; update.State == messages.AllocComplete && a.abandoned && !a.withdrawn && held.Wanted() {
		c.Fail("true reports", "allocation %s is reported as complete, and the node has stopped it by itself", a.id)
	}
	// What has failed is unhealthy in any deployment.
	if update.Health == "" || update.Health == messages.Unhealthy && update.State == messages.AllocFailed || !held.Wanted() {
		return
	}
	// A report does not name its deployment, so one that crosses the news of the next counts for that.
	given := a.verdicts[held.Deployment]
	if request > a.knownBy && a.known >= held.DeployedIn && !slices.Contains(given, update.Health) {
		c.Fail("verdict", "allocation %s is reported as %s, which it has not been found in deployment %q", a.id, update.Health, held.Deployment)
	}
}

// checkAdvertised fails a node that registers the service of a group which it knows to be stopped.
func (c *Checker) checkAdvertised(request uint64, e effect.SyncServices) {
	a, held := c.alloc(e.Alloc), c.world.Nomad.State.Allocs[e.Alloc]
	for _, endpoint := range e.Register {
		if endpoint.Task == "" && held.Stop != "" && request > a.knownBy && a.known >= held.Generation {
			c.Fail("wanted services", "%s is registered, and the servers have stopped its allocation", endpoint.ID)
		}
	}
}

func (c *Checker) unsettledAssignment(held model.ServerAlloc) *Violation {
	a := c.alloc(held.ID)
	switch s := &a.status; {
	case held.Remote:
		return nil
	case !held.Wanted() && a.live():
		return c.violation("converges", "allocation %s is %s, and the servers do not want it", a.id, s.State)
	case !held.Wanted() && (!held.Over() || held.State == messages.AllocComplete && s.State == messages.AllocFailed && !a.undone):
		return c.violation("true reports", "allocation %s is %s to the servers, and %q on the node", a.id, held.State, s.State)
	case !held.Wanted():
		return nil
	case !a.current || s.Generation != held.Generation || s.Deployment != held.Deployment || s.Canary != held.Canary:
		return c.violation("converges", "the node does not have generation %d of allocation %s", held.Generation, a.id)
	case s.State != held.State && (held.State != messages.AllocPending || !c.waitsForService(a)), s.Health != "" && s.Health != held.Health:
		return c.violation("true reports", "allocation %s is %s and %q to the servers, and %s and %q on the node", a.id, held.State, held.Health, s.State, s.Health)
	}
	for _, spec := range a.group().Tasks {
		t := &c.task(messages.TaskRef{Alloc: a.id, Name: spec.Name}).status
		reported := func(u effect.TaskUpdate) bool {
			return u.Name == spec.Name && u.Phase == t.Phase && u.Restarts == t.Restarts
		}
		if t.Phase != "" && !slices.ContainsFunc(held.Report.Tasks, reported) {
			return c.violation("true reports", "the servers do not know that %s is %s, after %d restarts", t.Task, t.Phase, t.Restarts)
		}
	}
	return nil
}
