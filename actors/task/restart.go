package task

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// plannedRestart is how far a running task has come towards a restart for a change or
// a command. It is stopped only in its turn, and only once it is known to start again:
//
//  1. A first check keeps a task that the node could not start from asking for a turn.
//  2. In its turn, the files that were withheld are written.
//  3. A last check, with those files, lets it stop.
//
// A task that needs no turn takes only the last two steps.
type plannedRestart struct {
	Since     messages.Time // when it was first called for
	WantsTurn bool          // the first check has passed
	Last      bool          // the check in flight is the last
	CanStart  bool          // the last has passed
	Retry     loop.Retry
	Repairs   int    // checks that have failed for something of the task's own, which may be a file that it has deleted
	Blocker   string // what the latest check found

	FactsSince messages.Time // of the question to Consul that comes before a check
}

// onRestart merges with any restart or start that is under way.
func (t *task) onRestart(c *loop.Context, m command.Restart) {
	switch r := &t.Record; {
	case r.Phase == messages.TaskWaiting || r.Phase == messages.TaskDead || t.Order.Want == peer.WantStop,
		r.Ending != nil && r.Ending.Then >= thenStop:
		c.Refuse(effect.Busy, fmt.Sprintf("task %q is not running", c.Name()))
		return
	case r.Phase == messages.TaskStarting:
	case r.Phase == messages.TaskBackoff:
		r.ResumeAt = 0
		t.event(c, messages.EventRestartSignal, "a restart was asked for, which cuts the delay short")
		fallthrough
	default:
		r.PendingRestart, t.Restart.Retry = r.PendingRestart.Join(m), loop.Retry{}
	}
	c.Reply(command.Reply{})
}

// followToken keeps the end of the run's token once that has been replaced.
func (t *task) followToken() {
	if r := &t.Record; t.Token.Rev != "" && t.Token.Rev == r.SeenToken {
		r.TokenUseBy = t.Token.UseBy
	}
}

func (t *task) restartsForToken(c *loop.Context) bool {
	return t.Record.Phase == messages.TaskRunning && t.hasNewToken() && t.scope(c).Task.Vault.ChangeMode == messages.ChangeRestart
}

// askedToRestart reports whether somebody has asked for a restart of the task or of its allocation.
func (t *task) askedToRestart() bool { return t.Record.PendingRestart != nil || t.Order.Restart != nil }

// getsNewFiles reports whether the task may have the newest renders: in its turn, or if somebody has named it.
func (t *task) getsNewFiles() bool {
	named := func(request *peer.RestartRequest) bool { return request != nil && !request.InTurn }
	return !t.Order.AwaitTurn || named(t.Record.PendingRestart) || named(t.Order.Restart)
}

// mayRestart reports whether the task need not wait for the other replicas. An expiring
// credential lets it restart out of turn, but brings it no other change.
func (t *task) mayRestart(c *loop.Context) bool {
	return t.getsNewFiles() || t.Templates.Expiring || t.ConnectChange != "" || t.restartsForToken(c) && c.Passed(t.Record.TokenUseBy) || t.identityExpiring(c)
}

// restartCause says why the run must end, or returns nil.
func (t *task) restartCause(c *loop.Context) []string {
	switch change, renewed := t.change(), t.renewedIdentities(c, messages.ChangeRestart); {
	case t.askedToRestart():
		return []string{"a restart was asked for"}
	case t.ConnectChange != "":
		return []string{t.ConnectChange}
	case t.restartsForToken(c):
		return []string{tokenReplaced}
	case len(renewed) > 0:
		return identityRenewed(renewed[0])
	case change != nil && change.Restart:
		return change.Chain
	}
	return nil
}

func (t *task) restartWhenSafe(c *loop.Context) {
	t.followUpdate(c)
	p, chain := &t.Restart, t.restartCause(c)
	if chain == nil {
		*p = plannedRestart{}
		c.Cancel(checkSlot)
		return
	}
	p.Since = cmp.Or(p.Since, c.Now())
	turn := t.mayRestart(c)
	// A check is valid only for the files, and the turn, that it was made with.
	unready := t.Order.Want != peer.WantRun || t.getsNewFiles() && t.Templates.Withheld != ""
	if unready || p.Last != turn {
		p.CanStart, p.Last, p.FactsSince = false, turn, 0
		c.Cancel(checkSlot)
	}
	switch {
	case unready, !turn && p.WantsTurn:
	case t.Delivery != nil && !t.askedToRestart(): // a change script is not cut short
		p.CanStart = false
	case !p.CanStart:
		t.checkStart(c)
	case t.Order.Restart == nil:
		causes := []messages.Cause{causeNow(c, chain[0])}
		if change := t.change(); change != nil && slices.Equal(chain, change.Chain) {
			causes = t.changedFiles(change.Files)
		}
		t.Record.Causes.NextStart = causes
		t.end(c, thenRestart, chain...)
	}
}

// checkStart finds out whether the next start would have all that it needs.
func (t *task) checkStart(c *loop.Context) {
	r, p, scope := &t.Record, &t.Restart, t.scope(c)
	if !p.Retry.Due(c, checkSlot) || len(scope.Task.Identities) > 0 && !t.Identities.Ready && !t.Identities.Expired {
		return
	}
	var next envoy
	missing := t.Templates.Unwritable
	if t.Identities.Expired {
		missing = t.identityTrouble()
	}
	if t.Token.Expired {
		missing = "its Vault token has expired: " + cmp.Or(t.Token.Fault.Text, "a new one is on its way")
	}
	if scope.Task.Role.Kind != "" && missing == "" { // its token and its bootstrap come from Consul
		if p.FactsSince = cmp.Or(p.FactsSince, c.Now()); t.Facts.Since != p.FactsSince {
			return
		}
		facts := t.Facts.Facts
		p.FactsSince, missing = 0, facts.Text
		if facts.OK() && scope.Task.Role.Proxy() {
			next, _, _ = chooseEnvoy(scope, facts)
		}
	}
	eff, err := t.startEffect(c, scope, next)
	if missing != "" || err != nil {
		t.onStartChecked(c, effect.Fault{Kind: effect.NodeTrouble, Text: cmp.Or(missing, fmt.Sprint(err))})
		c.Passed(p.Retry.At)
		return
	}
	r.CheckedAt = c.Now()
	c.DoOnceSaved(checkSlot, effect.CheckStart{Next: eff})
}

func (t *task) onStartChecked(c *loop.Context, fault effect.Fault) {
	p := &t.Restart
	// What the task itself lacks may be fixed by the files that its turn brings, or by a prestart task.
	own, hooksRun := fault.Kind != effect.NodeTrouble, t.Order.Restart != nil && t.Order.Restart.All
	if fault.OK() || own && (!p.Last || hooksRun) {
		p.WantsTurn, p.CanStart, p.Retry, p.Blocker = true, p.Last, loop.Retry{}, ""
		return
	}
	if own {
		p.Repairs++
	}
	if p.Retry.Fail(c, loop.DefaultBackoff); fault.Text != p.Blocker {
		p.Blocker = fault.Text
		t.event(c, messages.EventWaiting, restartDelayed+fault.Text)
	}
}

const restartDelayed = "it keeps running, since it could not start again: "

// restartWaiting says what a planned restart waits for.
func (t *task) restartWaiting(c *loop.Context) string {
	switch p := &t.Restart; {
	case p.Blocker != "":
		return restartDelayed + p.Blocker
	case !p.WantsTurn || t.mayRestart(c):
		return ""
	case t.askedToRestart():
		return "a restart was asked for, and waits until the replicas ahead of it are healthy"
	default: // WantsTurn is cleared as soon as there is no cause
		return t.restartCause(c)[0] + ", and its restart waits until the replicas ahead of it are healthy"
	}
}

// wantsTurn is also true of a task without a process, whose next start could have newer files.
func (t *task) wantsTurn() bool {
	phase := t.Record.Phase
	return t.Restart.WantsTurn || t.Templates.Withheld != "" && (phase == messages.TaskBackoff || phase == messages.TaskPreparing)
}
