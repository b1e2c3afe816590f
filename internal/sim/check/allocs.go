package check

import (
	"maps"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// alloc is the checker's record of an allocation.
type alloc struct {
	id            messages.AllocID
	servicePrefix string
	first, status messages.AllocStatus // the first that it published, and the latest
	lastVerdict   messages.Health      // that checkKnown has seen
	current       bool                 // the present agent has published it
	removed       bool
	leftBehind    bool // on the machine that the node was restored from
	tasks         map[string]*task

	// finalStep is the step in which it became final, and finalSaved says that a crash cannot undo that.
	finalStep  int
	finalSaved bool
	undone     bool // a crash has undone it
	completed  bool // it completed without being told to stop

	stopAt            messages.Time // when its job first told it to stop
	stopStep          int
	stopOptions       messages.StopOptions // the most forceful so far
	stoppedByUser     bool
	purged            bool // by its scheduler, apart from its job
	data              int  // the sticky data that it has run with
	judgedByUser      bool
	workedWhenStopped bool
	downWhenStopped   bool
	stoppedInVersion  int

	sticky, firstSticky bool // it has had a sticky disk: in any version, and in its first
	updated             bool // it was updated in place in this step

	// down says that a task is not running or a check is critical. downStep is the last step in which that was true.
	down                       bool
	downStep                   int
	passingSince               messages.Time
	failingCheck, unknownCheck bool
	ordered                    bool // it has begun an ordered restart, and no task has started since
	updatedWhileDown           bool
	restartedByName            bool

	fatalFault    bool // something that it needs has failed permanently
	checkFailedAt messages.Time
	sockets       map[effect.SocketKind]bool // opened since the last reboot
	deregistered  map[string]messages.Time

	// In some version, a service of the group or of a task has had check_restart.
	groupCheckRestarts, taskCheckRestarts bool

	placed
	assigned
}

func (c *Checker) alloc(id messages.AllocID) *alloc {
	if c.allocs[id] == nil {
		c.allocs[id] = &alloc{
			id: id, servicePrefix: messages.TroupeServicePrefix + string(id) + "-", tasks: map[string]*task{},
			sockets: map[effect.SocketKind]bool{}, deregistered: map[string]messages.Time{},
		}
	}
	return c.allocs[id]
}

func (c *Checker) allocIDs() []messages.AllocID { return slices.Sorted(maps.Keys(c.allocs)) }

func (a *alloc) key() messages.JobKey {
	if a.status.Job == nil {
		return messages.JobKey{}
	}
	return a.status.Job.Key
}

// group is empty until the allocation has published a status.
func (a *alloc) group() *messages.Group {
	if a.status.Job != nil {
		if group := a.status.Job.Group(a.status.Group); group != nil {
			return group
		}
	}
	return &messages.Group{}
}

func (a *alloc) crashed(reboot bool, savedStep int) {
	if a.current = false; !a.finalSaved {
		a.finalStep, a.undone = 0, a.undone || a.finalStep != 0
	}
	a.forget(savedStep)
	if reboot {
		clear(a.sockets)
	}
	for _, t := range a.tasks {
		t.crashed(reboot, savedStep)
	}
}

func (c *Checker) onAllocStatus(s messages.AllocStatus) {
	a := c.alloc(s.ID)
	before := a.status
	if before.ID == "" {
		a.first = s
	}
	if before.CreatedAt != s.CreatedAt { // also if a crash has undone a placement, and its id is used again
		a.firstSticky, a.sticky = s.Job != nil && s.Job.Group(s.Group).StickyDisk, false
	}
	if s.Version < before.Version && !a.firstSticky { // a crash has undone an update
		a.sticky = false
		delete(c.sticky, a.replica())
	}
	a.updated = a.current && s.Version > before.Version
	if a.finalStep != 0 && s.State != before.State {
		c.Fail("terminal is final", "allocation %s was %s, and is now %s", s.ID, before.State, s.State)
	}
	if s.State.Final() && a.finalStep == 0 {
		a.finalStep, a.completed = c.step, s.State == messages.AllocComplete && a.stopAt == 0 && (!a.leftBehind || s.Stop == "")
	}
	for _, t := range a.tasks { // An update can choose another leader.
		t.diedLeading = t.diedLeading || t.died && t.spec().Leader
	}
	a.status, a.current, a.removed = s, true, false
	if c.joined() && s.Generation > before.Generation {
		c.checkGeneration(a)
	}
	if s.HoldAfterReboot && before.Unconfirmed(&c.world.Node) && !s.Unconfirmed(&c.world.Node) {
		clear(a.deployedAt) // It could not have become healthy until now.
	}
	if s.Job != before.Job {
		a.recordConnectChange()
		a.recordCheckRestarts()
	}
	a.stopOptions = a.stopOptions.Join(s.StopOptions)
	if s.Stop != "" && a.stopAt == 0 {
		a.stopAt, a.stopStep = c.world.Now(), c.step
		a.workedWhenStopped = before.State == messages.AllocRunning && before.Reason == "" && !a.leftBehind
		if c.joined() {
			c.checkAssignedStop(a, before)
		}
	}
}

// checkAlloc runs once all of a step's statuses are in.
func (c *Checker) checkAlloc(a *alloc) {
	if a.removed {
		return
	}
	if a.status.Job == nil {
		c.Fail("status", "the status of allocation %s has no job", a.id)
		return
	}
	if versions := c.job(a.key()).status.Versions; a.stopAt == c.world.Now() && len(versions) > 0 {
		a.stoppedInVersion = versions[0].Number
	}
	if a.stopAt == c.world.Now() && a.workedWhenStopped && !c.mayStop(a) && !c.RestartsExhausted() {
		c.Fail("cause", "allocation %s is told to stop (%s), though nothing has happened to its job", a.id, a.status.Stop)
	}
	if p := c.anyProcess(a); p != nil && a.status.State.Final() {
		c.Fail("terminal is final", "allocation %s is %s while %s runs", a.id, a.status.State, p.Run.Task.Name)
	}
	switch {
	case a.stopStep == c.step && a.workedWhenStopped:
		a.downWhenStopped = a.needsNoTurn(c.step)
		a.stopStep = 0 // once, however many statuses the step has
		c.checkPromotion(a, "stopped")
		c.checkScaled(a)
		c.onRolloutStop(a)
		c.checkSuccessorStarts(a)
	case a.stopStep == c.step && a.replacedByVersion():
		c.freeTurns[a.replica()] = true
	case a.updated:
		a.updatedWhileDown = a.updatedWhileDown || a.needsNoTurn(c.step)
		c.checkPromotion(a, "updated in place")
	}
	c.checkReplaced(a)
	c.checkSticky(a)
	c.checkParallel(a)
	c.checkDoneOnce(a)
	c.checkVerdict(a)
	c.checkKnown(a)
	c.checkTimeLimit(a, false)
}

func (c *Checker) anyProcess(a *alloc) *model.Process {
	for _, p := range c.world.Processes() {
		if p.Running() && p.Run.Task.Alloc == a.id {
			return p
		}
	}
	return nil
}

// onCommitted records what a commit has made durable: all that had happened by the
// step in which it was sent, for the actors that have a record in it.
func (c *Checker) onCommitted(step int, e effect.Commit) {
	c.savedStep = max(c.savedStep, step)
	if m := &c.machine; c.Suspended() && m.suspendStep <= step && c.panics == 0 {
		m.suspendSaved = true
	}
	if l := &c.link; l.answeredStep <= step {
		l.savedAt = l.answeredAt
	}
	for _, a := range c.allocs {
		a.finalSaved = a.finalSaved || a.finalStep != 0 && a.finalStep <= step
		for _, t := range a.tasks {
			for _, r := range t.runs {
				if !r.saved && r.step <= step {
					r.saved = slices.ContainsFunc(e.Records, func(record effect.Record) bool {
						return strings.HasPrefix(record.Key, string(t.addr)+"#")
					})
				}
			}
		}
	}
}

func (a *alloc) recordChecks(s messages.ServicesStatus) {
	a.failingCheck, a.unknownCheck = false, s.Trouble != ""
	for _, endpoint := range s.Endpoints {
		for _, probe := range endpoint.Probes {
			status := s.Checks[probe.ID]
			a.failingCheck = a.failingCheck || status == messages.Critical
			a.unknownCheck = a.unknownCheck || status != messages.Passing
		}
	}
}

func (c *Checker) recordCheck(id string, status messages.CheckStatus) {
	if alloc, ok := c.probes[id]; ok && status != messages.Passing {
		c.alloc(alloc).checkFailedAt = c.world.Now()
	}
}

// ending reports whether the allocation as a whole has a reason to end.
func (c *Checker) ending(a *alloc) bool {
	if a.stopAt != 0 || a.fatalFault || a.status.Refusal != "" || c.overdue(a, 0) || c.consulRefused || c.RestartsExhausted() {
		return true
	}
	mainLeft := false
	for i := range a.group().Tasks {
		spec := &a.group().Tasks[i]
		t := c.task(messages.TaskRef{Alloc: a.id, Name: spec.Name})
		if t.failed || t.died && spec.Leader || t.diedLeading {
			return true
		}
		mainLeft = mainLeft || spec.Hook == messages.Main && !t.died
	}
	return !mainLeft
}

// checkRelease fails a release that would kill tasks that were never asked to stop.
func (c *Checker) checkRelease(id messages.AllocID) {
	// A stop need not wait for a failing disk, and then a crash loses the exit statuses.
	if a := c.allocs[id]; a != nil && c.view.Health().Store.Trouble != "" && a.status.Stop != "" {
		for _, spec := range a.group().Tasks {
			if r := c.task(messages.TaskRef{Alloc: id, Name: spec.Name}).latest(); r != nil {
				r.policyExempt = true
			}
		}
	}
	for _, p := range c.world.Running() {
		if p.Run.Task.Alloc == id {
			c.checkRemoval(p.Run)
		}
	}
}

// checkRevocation requires that a task keeps its tokens while it runs.
func (c *Checker) checkRevocation(ref messages.TaskRef, what string) {
	t := c.task(ref)
	spec := t.spec()
	needed := spec.Vault != nil && what == "Vault token" || spec.Role.Kind != "" && what == "Consul token"
	if needed && t.alive() && !c.RestartsExhausted() {
		c.Fail("credentials", "the %s of %s is revoked while it runs", what, ref)
	}
}
