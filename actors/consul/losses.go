package consul

import (
	"cmp"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// refusalWait is how often a refused answer is read again.
const refusalWait = time.Second

// refusal returns the gravest loss that a watch does not believe now. Only an outage is
// a reason for doubt: a check that looks as if it had not run may as well have failed.
func (w *watches) refusal(c *loop.Context, x *watch) effect.Loss {
	within := func(d time.Duration, of messages.Time) bool { return of != 0 && c.Now() < of.Add(d) }
	switch {
	case !x.Catalog, w.delaysStart(x):
		return effect.NoLoss
	case x.RefusedAt != 0 && !within(effect.CatalogPatience, x.RefusedAt): // however many outages follow
		return effect.NoLoss
	case x.Answer.Fault.Kind == effect.Unreachable, within(effect.CatalogSettle, w.OutageAt):
		return effect.LostAny
	case within(effect.CatalogPatience, w.OutageAt):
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

// noteLosses sees a result before the watch takes it. What one watch learns of an
// outage goes for all, since one that is polled may have missed it.
func (w *watches) noteLosses(c *loop.Context, x *watch, m effect.Fetched) {
	if (m.Kind == effect.Unreachable) != (x.Answer.Fault.Kind == effect.Unreachable) {
		w.OutageAt = c.Now()
	}
	if m.Refused {
		x.RefusedAt = cmp.Or(x.RefusedAt, c.Now())
	} else {
		x.RefusedAt = 0
	}
}
