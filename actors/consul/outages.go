package consul

import (
	"cmp"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// refusedRetryInterval is how often a refused answer is read again.
const refusedRetryInterval = time.Second

// lossToRefuse returns the most severe loss for which the world should refuse a watch's next answer. Answers
// are refused only after an outage: at other times, a check that looks as if it had not run may have failed.
func (w *watches) lossToRefuse(c *loop.Context, x *watch) effect.Loss {
	within := func(d time.Duration, of messages.Time) bool { return of != 0 && c.Now() < of.Add(d) }
	switch {
	case !x.Catalog, w.delaysStart(x):
		return effect.NoLoss
	case x.RefusedAt != 0 && !within(effect.CatalogCheckGrace, x.RefusedAt): // however many outages follow
		return effect.NoLoss
	case x.Answer.Fault.Kind == effect.Unreachable, within(effect.CatalogSyncGrace, w.OutageAt):
		return effect.LostAny
	case within(effect.CatalogCheckGrace, w.OutageAt):
		return effect.LostUnchecked
	default:
		return effect.NoLoss
	}
}

// delaysStart reports whether a refusal would leave a task that does not run yet without any answer.
func (w *watches) delaysStart(x *watch) bool {
	if x.Answer.Rev != "" {
		return false
	}
	for addr := range x.Subscribers { // in any order
		if !w.Subscribers[addr].Running {
			return true
		}
	}
	return false
}

// recordOutage records outages and refused answers, before the result is stored in the watch.
// An outage that one watch sees applies to all, since a polled watch may have missed it.
func (w *watches) recordOutage(c *loop.Context, x *watch, m effect.Fetched) {
	if (m.Kind == effect.Unreachable) != (x.Answer.Fault.Kind == effect.Unreachable) {
		w.OutageAt = c.Now()
	}
	if m.Refused {
		x.RefusedAt = cmp.Or(x.RefusedAt, c.Now())
	} else {
		x.RefusedAt = 0
	}
}
