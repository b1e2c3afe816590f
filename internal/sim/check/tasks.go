package check

import (
	"cmp"

	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// task is the checker's record of a task.
type task struct {
	ref          messages.TaskRef
	alloc        *alloc
	addr         peer.Addr
	status       messages.TaskStatus
	runs         []*run       // oldest first
	connectSetup connectSetup // of its latest token and bootstrap

	// Since the last reboot:
	started, succeeded bool
	triedInBoot        bool // it has decided on a run

	statusDisruptions int // at its latest status

	died, failed bool // it has reported so at some time
	diedLeading  bool // while an earlier version made it the leader
	setupFailed  bool // a step of its preparation, or a start, has failed
	fatalFault   bool // a template, a script or a signal has failed permanently

	// Restarts by hand that have not been used: of this task, and of its allocation.
	ownRestarts, groupRestarts int

	// renderLost says that a render has failed, or a crash has lost its answer, since its last run was decided on.
	// It may have written files all the same, so the next run may be notified of files that it started with.
	renderLost   bool
	renderStep   int // of the latest render that it asked for
	renderedStep int // and of the latest answer to one

	token      effect.Rev
	tokenFresh bool                  // replaced since its last run was decided on
	identities map[string]effect.Rev // by name
	bootstraps int                   // written since its last start
	failures   []messages.Time
	policy     messages.RestartPolicy // under which failures were counted
}

// run is one run of a task, from the first status that mentions it.
type run struct {
	number         int
	step           int
	at             messages.Time
	spec           *messages.Task
	connectSetup   connectSetup
	connectChanged bool // an update has changed its Connect setup at some time
	saved          bool
	asked          bool // a StartTask has gone out
	process        *model.Process
	ran            bool          // the task has known it to be running
	knownEnd       messages.Time // when the task first said that it was no longer running
	rewritten      bool          // a template's file has changed since
	nodeTrouble    bool          // kept it from starting
	oomEvents      int
	startScriptRan bool
	policyExempt   bool // the restart policy does not apply to the next start

	notifications
	stopping
}

func (c *Checker) task(ref messages.TaskRef) *task {
	a := c.alloc(ref.Alloc)
	if a.tasks[ref.Name] == nil {
		a.tasks[ref.Name] = &task{ref: ref, alloc: a}
	}
	return a.tasks[ref.Name]
}

func (t *task) spec() *messages.Task {
	if spec := t.alloc.group().Task(t.ref.Name); spec != nil {
		return spec
	}
	return &messages.Task{}
}

func (t *task) latest() *run {
	if len(t.runs) == 0 {
		return nil
	}
	return t.runs[len(t.runs)-1]
}

func (t *task) run(number int) *run {
	for i := len(t.runs) - 1; i >= 0; i-- {
		if t.runs[i].number == number {
			return t.runs[i]
		}
	}
	return nil
}

// alive reports whether the task has a process, and knows it.
func (t *task) alive() bool {
	r := t.latest()
	return r != nil && r.ran && r.process.Running()
}

func (t *task) askedToRestart(alone bool) {
	if alone {
		t.ownRestarts++
	} else {
		t.groupRestarts++
	}
	if r := t.latest(); r != nil {
		r.policyExempt = true
	}
	if t.died {
		t.failures = nil
	}
}

func (t *task) crashed(reboot bool, savedStep int) {
	t.renderLost = t.renderLost || !t.alive() && t.renderedStep > savedStep
	for r := t.latest(); r != nil && !r.saved && !r.asked; r = t.latest() {
		t.runs = t.runs[:len(t.runs)-1] // its number is free again
	}
	if r := t.latest(); r != nil && reboot {
		r.policyExempt, t.started, t.succeeded = true, false, false
		t.failures = nil
	}
	t.triedInBoot = t.triedInBoot && !reboot
}

func (c *Checker) onTaskStatus(from peer.Addr, s messages.TaskStatus) {
	t := c.task(s.Task)
	c.checkWait(t, s)
	t.addr, t.status = from, s
	if s.Failed && !t.failed {
		c.checkFailure(t)
	}
	t.died, t.failed = t.died || s.Phase == messages.TaskDead, t.failed || s.Failed
	r := t.run(s.Run)
	if r == nil && s.Run > 0 {
		r = &run{number: s.Run, step: c.step, at: c.world.Now(), connectSetup: t.connectSetup, notifications: newNotifications(c.disruptions)}
		r.connectChanged = t.connectOutdated(r)
		if t.runs = append(t.runs, r); t.tokenFresh {
			c.allowTokenNotification(t) // the run may have been prepared with the old one
		}
		c.allowUnheardIdentities(t, r)
		for _, template := range t.spec().Templates {
			if template.Script != nil && template.Script.AtStart {
				r.allowed[byScript]++
			}
			if t.renderLost {
				r.allowed[notifyMethod(template.ChangeMode, template.Signal)]++
			}
		}
		t.tokenFresh, t.renderLost, t.alloc.ordered, t.triedInBoot = false, false, false, true
		c.checkTimeLimit(t.alloc, true)
	}
	if r != nil && s.Phase == messages.TaskRunning { // a crash may have lost what it knew
		r.knownEnd = 0
	} else if r != nil && r.ran {
		r.knownEnd = cmp.Or(r.knownEnd, c.world.Now())
	}
	if r == nil || !s.Phase.Alive() {
		return
	}
	if s.Phase == messages.TaskStopping {
		r.stoppingAt = cmp.Or(r.stoppingAt, c.world.Now())
	}
	if r.ran = true; s.Phase != messages.TaskRunning && r.drainAt == 0 {
		r.drainAt, r.policyExempt = c.world.Now(), true
		c.draining = append(c.draining, t)
	}
}

// checkFailure allows a task to fail only after a fault that justifies it, or when its restarts are used up.
func (c *Checker) checkFailure(t *task) {
	if t.fatalFault || t.setupFailed || c.consulRefused || c.RestartsExhausted() || len(t.runs) == 0 {
		return
	}
	runs, policy := 0, t.spec().Restart
	for _, r := range t.runs {
		if !r.nodeTrouble {
			runs++
		}
	}
	if usedUp := policy.Mode == messages.ModeFail && runs > policy.Attempts; !usedUp && t.alloc.status.Version == t.alloc.first.Version {
		c.Fail("cause", "%s fails after %d runs, and its restart policy allows more", t.ref, runs)
	}
}

// Started implements model.Observer.
func (c *Checker) Started(p *model.Process) {
	c.checkRoom(p)
	t := c.task(p.Run.Task)
	for _, other := range c.world.Processes() {
		if other != p && other.Running() && other.Run.Task == t.ref {
			c.Fail("one process", "%s starts run %d while run %d is running", t.ref, p.Run.Run, other.Run.Run)
		}
	}
	if t.alloc.finalStep != 0 {
		c.Fail("terminal is final", "%s starts, and its allocation is %s", t.ref, t.alloc.status.State)
	}
	if r := t.run(p.Run.Run); r != nil {
		if r.process != nil {
			c.Fail("one process", "%s starts run %d a second time", t.ref, r.number)
		}
		r.process = p
	}
	t.started = true
	c.checkSticky(t.alloc)
}

// Ended implements model.Observer.
func (c *Checker) Ended(p *model.Process) {
	if p.Exit.Success() {
		c.task(p.Run.Task).succeeded = true
	}
}
