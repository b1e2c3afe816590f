package task

import (
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// minSignalGrace is what a task has left after its stop signal, however long its pre-stop action took.
const minSignalGrace = time.Second

// preStop runs the pre-stop action, and reports whether the stop signal must still wait for it. An
// action whose outcome a crash has lost runs again, in the time that is left.
func (t *task) preStop(c *loop.Context, spec *messages.Task) bool {
	e, action := t.Record.Ending, spec.Action(spec.PreStop)
	if action == nil || e.PreStopped || e.Killing || e.KillAt != 0 || spec.KillTimeout == 0 {
		c.Cancel(preStopSlot)
		return false
	}
	if e.PreStopAt == 0 {
		e.PreStopAt = c.Now()
		t.event(c, messages.EventScript, fmt.Sprintf("running its pre-stop action %q", action.Name))
	}
	deadline := e.PreStopAt.Add(spec.KillTimeout)
	if c.Passed(deadline) {
		t.endPreStop(c, fmt.Sprintf("it did not end within the kill_timeout of %s", spec.KillTimeout))
		return false
	}
	if t.StopRetry.Due(c, preStopSlot) {
		script := messages.Script{Command: action.Command, Args: action.Args, Timeout: deadline.Sub(c.Now())}
		c.DoEvenIfUnsaved(preStopSlot, effect.RunScript{Run: t.runRef(c, t.Record.Run), Script: script})
	}
	return true
}

func (t *task) onPreStopDone(c *loop.Context, fault effect.Fault) {
	switch {
	case fault.Temporary():
		t.StopRetry.Fail(c, loop.DefaultBackoff)
	case fault.Kind == effect.NotFound: // The run has ended, which the action may have asked for.
		t.endPreStop(c, "")
	default:
		t.endPreStop(c, fault.Text)
	}
}

// endPreStop lets the stop go on, also after a failure.
func (t *task) endPreStop(c *loop.Context, failure string) {
	c.Cancel(preStopSlot)
	t.Record.Ending.PreStopped, t.StopRetry = true, loop.Retry{}
	if failure != "" {
		t.event(c, messages.EventWarning, fmt.Sprintf("its pre-stop action %q failed: %s", t.scope(c).Task.PreStop, failure))
	}
}
