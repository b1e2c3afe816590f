package job

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

// failures is the history that a replacement inherits from those before it.
type failures struct {
	Times  []messages.Time // of the failures that still count against the attempts
	Streak int             // how far the delay has grown
	// Corrections counts the replacements in a row that a changed setting has brought forward.
	Corrections int `json:",omitempty"`
}

// before returns the history as it stood when the allocation ended.
func (f failures) before(policy messages.Reschedule, a *member) failures {
	end := a.Report.FinishedAt
	f.Times = slices.DeleteFunc(slices.Clone(f.Times), func(t messages.Time) bool {
		return policy.Unlimited || end.Sub(t) >= policy.Interval
	})
	if policy.MaxDelay > 0 && end.Sub(a.Record.CreatedAt) > policy.MaxDelay {
		f.Streak = 0
	}
	if end.Sub(a.Record.CreatedAt) > peer.CorrectionHelped {
		f.Corrections = 0
	}
	return f
}

// after returns the history with the allocation's own failure in it.
func (f failures) after(policy messages.Reschedule, a *member) failures {
	f = f.before(policy, a)
	if f.Times, f.Streak = append(f.Times, a.Report.FinishedAt), f.Streak+1; a.corrected() {
		f.Corrections++
	}
	return f
}

func delay(policy messages.Reschedule, streak int) time.Duration {
	limit := policy.MaxDelay
	if limit <= 0 {
		limit = 24 * time.Hour
	}
	previous, current := time.Duration(0), policy.Delay
	for ; streak > 0 && current < limit; streak-- {
		switch policy.Growth {
		case messages.Exponential:
			current *= 2
		case messages.Fibonacci:
			previous, current = current, previous+current
		case messages.Constant:
			return current
		}
	}
	return max(min(current, limit), policy.Delay)
}

// hasFailed reports whether an allocation has ended without doing its work. A service
// is meant to run for ever, so for one any end is a failure.
func (j *job) hasFailed(c *loop.Context, a *member) bool {
	return a.final() && (a.Report.State == messages.AllocFailed || !j.spec(c).Type.Finite())
}

// replaceAt returns when the reschedule policy replaces a finished holder, if it ever does.
func (j *job) replaceAt(c *loop.Context, a *member) (messages.Time, bool) {
	if !j.hasFailed(c, a) {
		return 0, false
	}
	policy := a.group(c).Reschedule
	history := a.Record.Failures.before(policy, a)
	return a.Report.FinishedAt.Add(delay(policy, history.Streak)), policy.Unlimited || len(history.Times) < policy.Attempts
}

func (a *member) corrected() bool { return a.Corrected || a.Report.Corrected }

// retry has an allocation replaced now, and reports whether it is a holder that has failed.
func (j *job) retry(c *loop.Context, a *member) bool {
	failed := a.holds() && !j.Record.Placed && j.hasFailed(c, a)
	if failed {
		a.Record.RetryNow, a.Changed = true, true
	}
	return failed
}

// awaitsCorrection reports whether a changed setting gives a failed holder another try. One
// that a change has brought down gets it whatever its policy says, as the others wait for it.
func (j *job) awaitsCorrection(c *loop.Context, a *member, hasTurn bool) bool {
	if !a.final() || j.spec(c).Type.Finite() {
		return false
	}
	_, ever := j.replaceAt(c, a)
	return ever || hasTurn
}

func (j *job) replaceable(c *loop.Context, a *member, hasTurn bool) bool {
	at, ever := j.replaceAt(c, a)
	switch {
	case a.Record.RetryNow, ever && c.Passed(at):
		return true
	case a.corrected() && j.awaitsCorrection(c, a, hasTurn) &&
		c.Passed(a.Report.FinishedAt.Add(peer.CorrectionDelay(a.Record.Failures.before(a.group(c).Reschedule, a).Corrections))):
		c.Notify(a.placement(j.Record.Key).Event(c.Now(), messages.EventAlloc, "a value that its templates read has changed, so it is replaced at once"))
		return true
	case !ever:
		return false
	}
	j.Expecting = true
	j.note("%s is replaced %s after it ended, by its reschedule policy: %s", a.name(), at.Sub(a.Report.FinishedAt), a.Report.Reason)
	return false
}
