package task

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// signalTries is how often a stop signal is tried before kill_timeout begins all the same.
// While the node itself is in trouble, it is tried for as long as that lasts.
const signalTries = 3

// nextStep is what follows a run that the task ends on purpose.
type nextStep int

const (
	thenRestart nextStep = iota // at once, and not counted
	thenRetry                   // by the restart policy
	thenStop
	thenFail
)

// ending is a planned end of a run. Its deadlines are saved, so a restart of the
// agent neither repeats nor skips a wait.
type ending struct {
	Then     nextStep
	Chain    []string
	Since    messages.Time
	SignalAt messages.Time // set once the services are withdrawn
	// PreStopAt is when the pre-stop action began, and with it kill_timeout. PreStopped says that it is over.
	PreStopAt  messages.Time   `json:",omitempty"`
	PreStopped bool            `json:",omitempty"`
	KillAt     messages.Time   // set once the stop signal is sent
	Sent       messages.Signal `json:",omitempty"` // empty for the driver's own choice
	Unsent     bool            `json:",omitempty"` // the stop signal could not be sent
	Killing    bool
}

func (t *task) end(c *loop.Context, then nextStep, chain ...string) {
	t.Record.Ending = &ending{Then: then, Chain: chain, Since: c.Now()}
	t.enter(c, messages.TaskDraining)
	eventType := messages.EventKilling
	if then < thenStop {
		eventType = messages.EventRestartSignal
	}
	t.event(c, eventType, strings.Join(chain, ", "))
}

// escalate lets a stop or a failure take the place of a restart.
func (t *task) escalate(c *loop.Context) {
	e := t.Record.Ending
	switch failure := t.templateFailure(); {
	case e.Then >= thenStop:
		return
	case t.Order.Want == peer.WantStop:
		e.Then, e.Chain = thenStop, []string{t.Order.Cause}
	case failure != "":
		t.templateFailed(c, failure)
		e.Then, e.Chain = thenFail, []string{failure}
	default:
		return
	}
	t.event(c, messages.EventKilling, e.Chain[0])
}

// drain lets traffic move away: first the services go, then shutdown_delay passes.
func (t *task) drain(c *loop.Context) {
	t.escalate(c)
	e, options := t.Record.Ending, t.Order.Stop
	if e.SignalAt == 0 && !options.Force {
		if t.Order.Services.Withdrawn != t.Record.Run && !c.Passed(e.Since.Add(peer.DeregisterTimeout)) {
			return
		}
		scope := t.scope(c)
		delay := scope.Task.ShutdownDelay
		if e.Then != thenStop { // a stopping allocation has waited the group's delay itself
			delay = scope.Group.RestartDelay(c.Name())
		}
		if e.SignalAt = c.Now().Add(delay); delay > 0 && !options.NoDelay {
			t.event(c, messages.EventDraining, fmt.Sprintf("waiting %s for traffic to move away", delay))
		}
	}
	if options.Force || options.NoDelay || c.Passed(e.SignalAt) {
		t.enter(c, messages.TaskStopping)
		if e.Then == thenRestart {
			t.leadsToStart(c, strings.TrimSuffix("the task was sent its stop signal, "+string(t.scope(c).Task.KillSignal), ", "))
		}
	}
}

// stop sends the stop signal, and kills what is left after kill_timeout.
func (t *task) stop(c *loop.Context) {
	t.escalate(c)
	e, spec, run := t.Record.Ending, t.scope(c).Task, t.runRef(c, t.Record.Run)
	if !e.Killing && (t.Order.Stop.Force || e.KillAt != 0 && c.Passed(e.KillAt)) {
		e.Killing, t.StopRetry = true, loop.Retry{}
		c.Cancel(stopSlot)
		text := "killing it at once"
		if !t.Order.Stop.Force {
			after := cmp.Or(string(e.Sent), "the stop signal")
			if e.PreStopAt != 0 {
				after = "its pre-stop action began"
			} else if e.Unsent {
				after = "a failed attempt to signal it"
			}
			text = fmt.Sprintf("it still runs %s after %s, so it is killed", spec.KillTimeout, after)
		}
		t.event(c, messages.EventKilling, text)
	}
	switch {
	case t.preStop(c, spec), !t.StopRetry.Due(c, stopSlot):
	case e.Killing:
		c.DoEvenIfUnsaved(stopSlot, effect.KillTask{Run: run})
	case e.KillAt == 0:
		e.Sent = spec.KillSignal // an update can change that before the kill
		c.DoEvenIfUnsaved(stopSlot, effect.SignalTask{Run: run, Signal: e.Sent})
	}
}

func (t *task) onStopDone(c *loop.Context, fault effect.Fault) {
	e := t.Record.Ending
	if !fault.OK() && fault.Kind != effect.NotFound {
		t.waitFor(c, messages.EventWarning, "cannot stop it: "+fault.Text)
	}
	switch {
	case e.Killing && fault.OK(): // the exit is on its way, and if not, the kill is repeated
		t.StopRetry.At = c.Now().Add(loop.DefaultBackoff.Max)
	case e.Killing, fault.Kind == effect.NodeTrouble, fault.Temporary() && t.StopRetry.Failures+1 < signalTries:
		t.StopRetry.Fail(c, loop.DefaultBackoff)
	default:
		timeout := t.scope(c).Task.KillTimeout
		e.KillAt = max(cmp.Or(e.PreStopAt, c.Now()).Add(timeout), c.Now().Add(min(timeout, minSignalGrace)))
		e.Unsent = !fault.OK()
	}
}

func (t *task) onExited(c *loop.Context, m effect.TaskExited) {
	// Work that may be done must not be repeated for want of an exit status that is only late.
	needsStatus := t.Record.Ending == nil && runsOnce(t.scope(c))
	if !m.OK() && (!m.Exit.Unknown || needsStatus) {
		if m.Exit.Unknown {
			t.waitFor(c, messages.EventWaiting, "it has ended, but its exit status cannot be read yet: "+m.Text)
		}
		t.onWaitFailed(m)
		if c.Now().Sub(t.WaitRetry.At) > waitWorksAfter { // That wait worked for a while, so the backoff starts again.
			t.WaitRetry = loop.Retry{}
		}
		t.WaitRetry.Fail(c, loop.DefaultBackoff)
		return
	}
	r := &t.Record
	e := r.Ending
	r.Exit, r.FinishedAt, r.RunToRemove = &m.Exit, c.Now(), r.Run
	r.Ending, r.PID, r.Address, r.Ready = nil, 0, "", false
	t.WaitRetry = loop.Retry{}
	if c.Now().Sub(r.StartedAt) > peer.CorrectionReset {
		t.Corrections = 0
	}
	t.forgetProvenChange(c)
	terminated, failure := messages.Event{Type: messages.EventTerminated, Text: m.Exit.String(), Exit: r.Exit}, t.runFailure(c, e, m.Exit)
	if failure != nil {
		terminated.Causes = t.crashed(c, m.Exit, c.Now().Sub(r.StartedAt), strings.Join(failure, ", "))
	}
	t.emit(c, terminated)

	switch {
	case e != nil && e.Then == thenFail:
		t.fail(c, messages.EventKilled, strings.Join(e.Chain, ", "))
	case t.Order.Want == peer.WantStop:
		t.finish(c, messages.EventKilled, t.Order.Cause)
	case e == nil && m.Exit.Success() && runsOnce(t.scope(c)):
		r.Done = true
		t.finish(c, messages.EventFinished, "it has done its work")
	case t.Order.Again: // what it needs may have been stopped already
		t.finish(c, messages.EventKilled, "its allocation is being restarted")
	case failure != nil:
		t.retry(c, failure)
	case e.Then == thenRestart:
		r.Causes.Crash = nil
		t.recordRestart(c, e.Chain)
		t.enter(c, messages.TaskPreparing)
	default:
		t.finish(c, messages.EventKilled, strings.Join(e.Chain, ", "))
	}
}

// runFailure says how a run that has ended has failed. It is nil if that has done its work, or was ended for no fault of its own.
func (t *task) runFailure(c *loop.Context, e *ending, exit messages.Exit) []string {
	switch once := runsOnce(t.scope(c)); {
	case t.Order.Want == peer.WantStop, e != nil && e.Then != thenRetry, e == nil && exit.Success() && once:
		return nil
	case e != nil:
		return e.Chain
	case exit.Unknown && once:
		return []string{unknownOutcome}
	default:
		return []string{"it ended by itself: " + exit.String()}
	}
}

const unknownOutcome = "its outcome is unknown, since nothing saw it end: it may have done its work, and running it again may repeat that"

func (t *task) recordRestart(c *loop.Context, chain []string) {
	r := &t.Record
	r.Restarts++
	r.RestartedAt, r.RestartChain = c.Now(), slices.Clone(chain)
	t.event(c, messages.EventRestarting, strings.Join(chain, ", "))
}

// finish makes the task dead. It must have no process.
func (t *task) finish(c *loop.Context, eventType messages.EventType, why string) {
	t.enter(c, messages.TaskDead)
	r := &t.Record
	r.FinishedAt, r.TemplatesActive, r.PendingRestart = c.Now(), false, nil
	t.event(c, eventType, why)
}

func (t *task) fail(c *loop.Context, eventType messages.EventType, why string) {
	t.Record.Failure = why
	t.finish(c, eventType, why)
}
