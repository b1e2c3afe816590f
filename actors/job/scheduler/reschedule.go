package scheduler

import (
	"slices"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

// History is the scheduler's part of an allocation's saved record.
type History struct {
	Failures failures
	// RetryNow has it replaced at once, although it has failed.
	RetryNow bool `json:",omitempty"`
	// Reserved is the claim of the version that is to replace it. Released says that it holds nothing any more.
	Reserved *peer.Usage `json:",omitempty"`
	Released bool        `json:",omitempty"`
}

// failures describes the failed allocations that one has replaced.
type failures struct {
	Times  []messages.Time // of the failures that still count against the attempts
	Streak int             // how far the delay has grown
	// Corrections counts the replacements in a row that a changed setting has brought forward.
	Corrections int `json:",omitempty"`
}

// earlierFailures returns the failures that still counted when the allocation ended.
func (a *alloc) earlierFailures(policy messages.Reschedule) failures {
	f, end := a.History.Failures, a.Report.FinishedAt
	f.Times = slices.DeleteFunc(slices.Clone(f.Times), func(t messages.Time) bool {
		return policy.Unlimited || end.Sub(t) >= policy.Interval
	})
	if policy.MaxDelay > 0 && end.Sub(a.CreatedAt) > policy.MaxDelay {
		f.Streak = 0
	}
	if end.Sub(a.CreatedAt) > peer.CorrectionReset {
		f.Corrections = 0
	}
	return f
}

// failuresWithOwn returns what the allocation's replacement inherits.
func (a *alloc) failuresWithOwn(policy messages.Reschedule) failures {
	f := a.earlierFailures(policy)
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
func (p *Pass) hasFailed(a *alloc) bool {
	return a.final() && (a.Report.State == messages.AllocFailed || !p.spec.Type.Finite())
}

// replaceAt returns when the reschedule policy replaces a finished allocation, if it ever does.
func (p *Pass) replaceAt(a *alloc) (messages.Time, bool) {
	if !p.hasFailed(a) {
		return 0, false
	}
	policy := p.groupOf(a).Reschedule
	history := a.earlierFailures(policy)
	return a.Report.FinishedAt.Add(delay(policy, history.Streak)), policy.Unlimited || len(history.Times) < policy.Attempts
}

func (a *alloc) corrected() bool { return a.SecretChanged || a.Report.Corrected }

// Retry has an allocation replaced now, whatever its reschedule policy says. It reports
// false, and does nothing, unless the allocation has failed and has not been replaced.
func (p *Pass) Retry(id messages.AllocID) bool {
	a := p.find(id)
	failed := a != nil && a.Current() && !p.job.Idle && p.hasFailed(a)
	if failed {
		a.History.RetryNow = true
		p.assign(a)
	}
	return failed
}

// awaitsCorrection reports whether a changed setting gives a failed allocation another try. One
// that a change has brought down gets it whatever its policy says, as the others wait for it.
func (p *Pass) awaitsCorrection(a *alloc, hasTurn bool) bool {
	if !a.final() || p.spec.Type.Finite() {
		return false
	}
	_, ever := p.replaceAt(a)
	return ever || hasTurn
}

// replaceNow reports whether an allocation has failed and is due to be replaced.
func (p *Pass) replaceNow(a *alloc, hasTurn bool) bool {
	at, ever := p.replaceAt(a)
	switch {
	case a.History.RetryNow, ever && p.env.Passed(at):
		return true
	case a.corrected() && p.awaitsCorrection(a, hasTurn) &&
		p.env.Passed(a.Report.FinishedAt.Add(peer.CorrectionDelay(a.earlierFailures(p.groupOf(a).Reschedule).Corrections))):
		p.allocEvent(a, messages.EventAlloc, "a value that its templates read has changed, so it is replaced at once")
		return true
	case !ever:
		return false
	}
	p.Pending = true
	p.note("%s is replaced %s after it ended, by its reschedule policy: %s", a.name(), at.Sub(a.Report.FinishedAt), a.Report.Reason)
	return false
}
