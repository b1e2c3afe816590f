package job

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/loop"
	"github.com/troupe/troupe/messages"
)

// failures is the history that a replacement inherits from those before it.
type failures struct {
	Times  []messages.Time // of the failures that still count against the attempts
	Streak int             // how far the delay has grown
}

func (j *job) policy(c *loop.Context, a *member) messages.Reschedule {
	return c.Spec(a.Record.Spec).Group(a.Record.Group).Reschedule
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
	return f
}

// after returns the history with the allocation's own failure in it.
func (f failures) after(policy messages.Reschedule, a *member) failures {
	f = f.before(policy, a)
	return failures{Times: append(f.Times, a.Report.FinishedAt), Streak: f.Streak + 1}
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

// replaceAt returns when a finished holder is replaced, if it ever is. A service
// is meant to run for ever, so for one any end is a failure.
func (j *job) replaceAt(c *loop.Context, a *member) (messages.Time, bool) {
	if !a.final() || a.Report.State == messages.AllocComplete && j.spec(c).Type.Finite() {
		return 0, false
	}
	policy := j.policy(c, a)
	history := a.Record.Failures.before(policy, a)
	return a.Report.FinishedAt.Add(delay(policy, history.Streak)), policy.Unlimited || len(history.Times) < policy.Attempts
}

func (j *job) replaceable(c *loop.Context, a *member) bool {
	at, ever := j.replaceAt(c, a)
	if !ever {
		return false
	}
	if c.Passed(at) {
		return true
	}
	j.Expecting = true
	j.note("%s is replaced %s after it ended, by its reschedule policy: %s", a.name(), at.Sub(a.Report.FinishedAt), a.Report.Reason)
	return false
}
