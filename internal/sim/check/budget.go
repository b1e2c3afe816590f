package check

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

// noticeTime is how long the node may take to notice that it cannot start tasks.
const noticeTime = 200 * time.Millisecond

// outage is the planned stop of a replica that was up. It lasts until the task has run
// for min_healthy_time at that index again.
type outage struct {
	task string
	run  *run
	at   messages.Time
}

// takesTurns reports whether the allocation is one of several replicas that take turns.
func (c *Checker) takesTurns(a *alloc) bool {
	status := &c.job(a.key()).status
	if status.Job == nil || status.Placed || status.Job.Type != messages.ServiceJob || a.status.Canary {
		return false
	}
	group := status.Job.Group(a.status.Group)
	// Of replicas with a static port, only one can run.
	return group != nil && group.Update.MaxParallel > 0 && group.Update.MaxParallel < group.Count &&
		!slices.ContainsFunc(a.group().Network.Ports, func(p messages.Port) bool { return p.Static != 0 })
}

// recordDown runs after each step that publishes a status of the allocation's tasks or services.
func (c *Checker) recordDown(a *alloc) {
	down := a.failingCheck || slices.ContainsFunc(a.group().Tasks, func(spec messages.Task) bool {
		s := &c.task(messages.TaskRef{Alloc: a.id, Name: spec.Name}).status
		return (spec.Hook == messages.Main || spec.Role.Proxy()) && s.Phase != messages.TaskRunning && (s.Phase != messages.TaskDead || s.Failed)
	})
	if down || a.down {
		a.downStep = c.step
	}
	a.down = down
	c.endFreeTurn(a)
	unknown := a.unknownCheck || slices.ContainsFunc(a.group().Tasks, func(spec messages.Task) bool {
		return c.task(messages.TaskRef{Alloc: a.id, Name: spec.Name}).status.Unknown != ""
	})
	if a.passingSince = cmp.Or(a.passingSince, c.world.Now()); down || unknown || a.status.Stop != "" {
		a.passingSince = 0
	}
}

func (c *Checker) endFreeTurn(a *alloc) {
	if a.passingSince != 0 && !a.status.Canary && c.world.Now().Sub(a.passingSince) >= a.group().Update.MinHealthyTime {
		delete(c.freeTurns, a.replica())
	}
}

// hasFreeTurn is called when a change reaches a replica. One that is down then needs no turn until it is healthy again.
func (c *Checker) hasFreeTurn(a *alloc, since int) bool {
	c.endFreeTurn(a)
	if a.needsNoTurn(since) {
		c.freeTurns[a.replica()] = true
	}
	return c.freeTurns[a.replica()]
}

// needsNoTurn reports whether a replica has been down since a step, or may have been.
// Once it has taken a turn for that reason, it still counts as down while its checks cannot be read.
func (a *alloc) needsNoTurn(since int) bool {
	return a.down || a.ordered || a.downStep >= since || a.unknownCheck && a.downStep != 0
}

// onPlannedStop is called when a running task begins to stop, or its allocation begins an ordered restart.
func (c *Checker) onPlannedStop(t *task) {
	a, r := t.alloc, t.latest()
	if r == nil || !r.process.Running() || c.ending(a) || c.Suspended() || c.checkFailed(a, r) || t.fatalFault || a.ordered {
		return
	}
	// The tasks of an allocation say one after another that they could start again.
	if c.world.DegradedFor() > noticeTime && (t.groupRestarts == 0 || len(a.group().Tasks) == 1 && c.disruptions == 0) {
		c.Fail("no harm", "%s is stopped for a restart, and the node cannot start it again", t.ref)
	}
	// One that was down has had a turn since, and keeps it until its checks have run against the new process.
	hasTurn := a.updatedWhileDown && r.number == 1 || r.number > 1 && !c.lasted(r, checkDelay(a.group()))
	if !a.restartedByName && !hasTurn && !r.connectChanged && !c.hasFreeTurn(a, c.step) && !c.expiring(a) {
		c.takeDown(t, c.changeProven(a, r))
	}
}

// checkDelay is how long a restarted task may take to be called healthy, or 0 if its group has no checks.
func checkDelay(group *messages.Group) (delay time.Duration) {
	for _, service := range group.Services {
		for _, check := range service.Checks {
			delay = max(delay, check.Interval+check.Timeout+peer.CheckPoll+group.Update.MinHealthyTime)
		}
	}
	return delay
}

// expiring reports whether a task of the allocation has a credential that is about to expire,
// or that Vault has refused to renew.
func (c *Checker) expiring(a *alloc) bool {
	for _, t := range a.tasks {
		if r := t.latest(); r != nil && r.process != nil && c.world.IdentityExpiring(r.process) {
			return true
		}
		if r := t.latest(); r != nil && r.process != nil && t.spec().Vault != nil &&
			(c.renewalRefused || c.world.TokenExpiring(r.process) || slices.ContainsFunc(slices.Collect(maps.Values(r.process.Loaded)), c.world.Expiring)) {
			return true
		}
	}
	return false
}

func (a *alloc) replacedByVersion() bool {
	return strings.HasSuffix(a.status.Stop, "of the job replaces it")
}

// onRolloutStop is called when an allocation is told to stop, and checks it if a new version replaces it.
func (c *Checker) onRolloutStop(a *alloc) {
	if !a.replacedByVersion() || c.hasFreeTurn(a, c.step) {
		return
	}
	if c.world.DegradedFor() > noticeTime {
		c.Fail("no harm", "allocation %s is stopped for a rollout, and the node cannot start another", a.id)
	}
	if t := c.task(messages.TaskRef{Alloc: a.id, Name: a.group().Tasks[0].Name}); t.alive() {
		c.takeDown(t, c.changeProven(a, t.latest()))
	}
}

func (c *Checker) takeDown(t *task, free bool) {
	a := t.alloc
	if !c.takesTurns(a) {
		return
	}
	if !free && c.overBudget(a) {
		c.Fail("max_parallel", "%s is stopped while %d other replicas of its group are not healthy again", t.ref, a.group().Update.MaxParallel)
	}
	c.outages[a.replica()] = outage{t.ref.Name, t.latest(), c.world.Now()}
}

// overBudget reports whether planned stops of other replicas have used up max_parallel.
func (c *Checker) overBudget(a *alloc) bool {
	update, count := a.group().Update, c.job(a.key()).status.Job.Group(a.status.Group).Count
	down := 0
	for s, o := range c.outages { // in any order
		switch {
		case s.job != a.key() || s.group != a.status.Group:
		case s.index >= count || c.recovered(s, o, update.MinHealthyTime):
			delete(c.outages, s)
		case s == a.replica():
			return false
		default:
			down++
		}
	}
	return down >= update.MaxParallel && !c.RestartsExhausted()
}

func (c *Checker) recovered(s replica, o outage, minHealthy time.Duration) bool {
	for _, a := range c.allocs {
		t := a.tasks[o.task]
		if t == nil || a.replica() != s || a.status.Canary {
			continue
		}
		// A crash of the agent can undo a stop that was not yet on disk.
		undone := t.latest() == o.run && t.status.Phase == messages.TaskRunning && a.status.Stop == ""
		done := t.status.Phase == messages.TaskDead && t.succeeded
		if undone || done || slices.ContainsFunc(t.runs, func(r *run) bool {
			return r != o.run && (r.at >= o.at || t.alloc.first.Canary) && c.lasted(r, minHealthy)
		}) {
			return true
		}
	}
	return false
}

// lasted reports whether a run has been running for so long, as far as its task knows.
func (c *Checker) lasted(r *run, d time.Duration) bool {
	return r.process != nil && cmp.Or(r.knownEnd, c.world.Now()).Sub(r.process.StartedAt) >= d
}

// changeProven reports whether, in a group without an update block, another replica has come
// through a restart since the run began. That lets all the others follow.
func (c *Checker) changeProven(a *alloc, since *run) bool {
	update := a.group().Update
	for _, other := range c.allocs {
		if update.Explicit || other == a || other.key() != a.key() {
			continue
		}
		for _, t := range other.tasks {
			if slices.ContainsFunc(t.runs, func(r *run) bool {
				if !c.lasted(r, update.MinHealthyTime) || r.knownEnd != 0 && r.knownEnd < since.at {
					return false
				}
				sameFiles := maps.EqualFunc(r.process.Loaded, since.process.Loaded, func(a, b *model.File) bool { return a.Rev == b.Rev })
				return r.number > 1 || other.status.Previous != "" || !sameFiles
			}) {
				return true
			}
		}
	}
	return false
}

// checkLastGoodFile fails a write of a restart-mode file to a healthy replica that must wait for its turn.
func (c *Checker) checkLastGoodFile(t *task, old *model.File) {
	a := t.alloc
	once := !t.spec().Sidecar && t.spec().Hook != messages.Main
	// A render whose answer was lost, or that a crash has cut short, leaves a file whose content the actor does not know.
	if !c.takesTurns(a) || once || c.hasFreeTurn(a, t.renderStep) || !t.alive() || a.restartedByName || old.Leased() && (c.world.Expiring(old) || c.expiring(a)) || t.renderLost || c.disruptions > 0 {
		return
	}
	if !c.ending(a) && !c.changeProven(a, t.latest()) && c.overBudget(a) {
		c.Fail("last good file", "%s gets a new %s before its turn", t.ref, old.Path)
	}
}

// checkDeadLeases fails a replica that waits for its turn with a secret that has been
// replaced and has expired. A slow answer makes a lease look longer than it is.
func (c *Checker) checkDeadLeases() {
	for _, p := range c.world.Processes() {
		t := c.task(p.Run.Task)
		if !p.Running() || !strings.Contains(t.status.Waiting, "replicas ahead") || c.world.Slowed() || c.disruptions > 0 {
			continue
		}
		for _, template := range t.spec().Templates {
			file := p.Loaded[c.world.Path(t.ref, template.Destination)]
			if file == nil || template.ChangeMode != messages.ChangeRestart || template.Once || !c.world.Expired(file) {
				continue
			}
			if preview := c.world.Preview(t.ref, template); !preview.Expired && !preview.Absent && !preview.Broken && t.status.Stale == "" && !c.renewalRefused {
				c.Fail("credentials", "%s waits for its turn, and the lease in its %s is over", t.ref, template.Destination)
			}
		}
	}
}

// checkPromotion fails a deployment that touches the old replicas before its canaries are promoted.
func (c *Checker) checkPromotion(a *alloc, what string) {
	s := &c.job(a.key()).status
	if len(s.Deployments) == 0 || s.Stopped || a.status.Canary || a.stoppedByUser {
		return
	}
	d := s.Deployments[0]
	if d.Version == s.Versions[0].Number && d.State != messages.DeploymentCancelled && slices.ContainsFunc(d.Groups, unpromoted) {
		c.Fail("promotion", "allocation %s is %s, and the canaries have not been promoted", a.id, what)
	}
}

func unpromoted(g messages.GroupRollout) bool { return g.Canaries > 0 && !g.Promoted }

// checkRevert fails an automatic revert that waits for a promotion.
func (c *Checker) checkRevert(s *messages.JobStatus) {
	d := s.Deployments
	if len(d) > 1 && d[0].Version == d[1].Version+1 && strings.Contains(d[1].Description, "rolling back") && slices.ContainsFunc(d[0].Groups, unpromoted) {
		c.Fail("promotion", "the automatic revert of %s waits for a promotion", s.Key)
	}
}

// Uncorrected returns a violation if a replica has failed on a crashing value and still waits for its replacement.
func (c *Checker) Uncorrected() *Violation {
	for _, id := range c.allocIDs() {
		a := c.allocs[id]
		s, job := &a.status, &c.job(a.key()).status
		if !a.current || s.State != messages.AllocFailed || s.Next != "" || s.Stop != "" || job.Placed || s.Job.Type.Finite() || !a.group().Reschedule.Unlimited {
			continue
		}
		for _, t := range a.tasks {
			if r := t.latest(); t.status.Failed && r != nil && r.process != nil && r.process.Read(model.Crashing) && s.Index < job.Job.Group(s.Group).Count {
				return c.violation("prompt", "allocation %s still waits out its reschedule delay", id)
			}
		}
	}
	return nil
}
