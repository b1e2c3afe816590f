package consul

import (
	"cmp"
	"time"

	"github.com/troupe/troupe/internal/loop"
	"github.com/troupe/troupe/messages"
)

// refusalWait is how often a refused answer is asked for again, if it does not change.
const refusalWait = time.Second

// refusal returns the gravest loss that a watch does not believe now.
func (w *watches) refusal(c *loop.Context, x *watch) messages.Loss {
	switch {
	case !x.Catalog, x.RefusedAt != 0 && c.Now() >= x.RefusedAt.Add(messages.CatalogPatience):
		return messages.NoLoss
	case x.Answer.Fault.Passing() || c.Now() < w.SettledAt:
		return messages.LostAny
	case x.Rendered:
		return messages.MaybeLostUnchecked
	default: // a task that waits for its first file has nothing to lose
		return messages.LostUnchecked
	}
}

// noteLosses sees a result before the watch takes it. What one watch learns of an
// outage goes for all, since one that is polled may have missed it.
func (w *watches) noteLosses(c *loop.Context, x *watch, m messages.Fetched) {
	if m.Passing() != x.Answer.Fault.Passing() {
		w.SettledAt = c.Now().Add(messages.CatalogSettle)
	}
	if m.Refused {
		x.RefusedAt = cmp.Or(x.RefusedAt, c.Now())
	} else {
		x.RefusedAt = 0
	}
}
