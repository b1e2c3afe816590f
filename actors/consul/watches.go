package consul

import (
	"maps"
	"time"

	"github.com/troupe/troupe/internal/loop"
	"github.com/troupe/troupe/messages"
)

const watchSlot loop.Slot = "watch" // for each blocking query, or its backoff

// watchWait is short because Consul counts a query against its connection limit
// until its wait ends, even if the agent that made it has died.
const watchWait = 30 * time.Second

var watchBackoff = loop.Backoff{First: 100 * time.Millisecond, Max: time.Second}

// watches shares one watch among all who read the same data. A watch has a
// blocking query of its own while the budget lasts, and is polled otherwise.
//
// No blocking query is ever cancelled, since that would not free its connection
// in Consul. One that nobody wants runs out, and can be taken up again until then.
type watches struct {
	All         map[messages.DepID]*watch
	Subscribers map[messages.Addr][]messages.DepID
	Stirred     set[messages.Addr]
	Blocking    int // watches with a query of their own
	Covers      int // of them, those that stand in for others
	Overflow    overflow
}

type watch struct {
	Wider       []messages.DepID
	Subscribers set[messages.Addr]
	Answer      messages.Answer

	Blocking bool
	Index    uint64
	Failures int
	Pace     loop.Pace

	// A cover is a wider watch whose only use is to say when to poll its members.
	IsCover bool
	Members int
	Moved   bool
	Cover   messages.DepID // of a polled watch
	Queued  bool
}

// budget divides the node's connections. A quarter stays free for the queries
// that an earlier agent has left in Consul, and for bootstrap commands.
func budget(c *loop.Context) (blocking, covers, pollers int) {
	const fixed = writers + 3 // and the audit, the checks and the facts
	connections := c.Node().ConsulConnections
	pollers = min(max(connections/12, 1), 8)
	blocking = max(connections-fixed-pollers, 0) * 3 / 4
	return blocking, (blocking + 7) / 8, pollers
}

func (w *watches) recover() {
	*w = watches{All: map[messages.DepID]*watch{}, Subscribers: map[messages.Addr][]messages.DepID{}, Stirred: set[messages.Addr]{}}
	w.Overflow = overflow{Polled: set[messages.DepID]{}, Batches: map[string][]messages.DepID{}}
}

func (w *watches) onWant(c *loop.Context, from messages.Addr, deps []messages.Dep) {
	old := w.Subscribers[from]
	for _, id := range old {
		delete(w.All[id].Subscribers, from)
	}
	delete(w.Subscribers, from)
	for _, dep := range deps {
		if w.All[dep.ID] == nil {
			w.start(c, dep)
		}
		w.All[dep.ID].Subscribers[from] = true
		w.Subscribers[from] = append(w.Subscribers[from], dep.ID)
	}
	if len(old)+len(deps) > 0 {
		w.Stirred[from] = true
	}
}

func (w *watches) start(c *loop.Context, dep messages.Dep) {
	w.All[dep.ID] = &watch{Wider: dep.Wider, Subscribers: set[messages.Addr]{}}
	if !w.block(c, dep.ID) {
		w.overflow(c, dep.ID)
	}
}

// block gives a watch a query of its own, if the budget has one.
func (w *watches) block(c *loop.Context, id messages.DepID) bool {
	blocking, covers, _ := budget(c)
	x := w.All[id]
	if x.IsCover && w.Covers >= covers || !x.IsCover && w.Blocking-w.Covers >= blocking-covers {
		return false
	}
	if w.Blocking++; x.IsCover {
		w.Covers++
	}
	x.Blocking = true
	c.Do(watchSlot.For(string(id)), messages.Fetch{Dep: id})
	return true
}

// resume asks again, unless nobody is left to care.
func (w *watches) resume(c *loop.Context, id messages.DepID) {
	x := w.All[id]
	if len(x.Subscribers) > 0 || x.Members > 0 {
		c.Do(watchSlot.For(string(id)), messages.Fetch{Dep: id, Index: x.Index, Wait: watchWait})
		return
	}
	delete(w.All, id)
	if w.Blocking--; x.IsCover {
		w.Covers--
	} else {
		c.Notify(messages.Forget{Deps: []messages.DepID{id}})
	}
}

func (w *watches) onFetched(c *loop.Context, m messages.Fetched) {
	_, key := c.Slot()
	id := messages.DepID(key)
	x := w.All[id]
	// The answer is whole whichever way the index moved, so a lower one needs no
	// special care. After a fault it is 0, and the next query does not block.
	x.Moved = x.Moved || m.Index != x.Index || !m.OK()
	w.note(x, m)
	next := x.Pace.Next(c.Now())
	if m.OK() {
		x.Index, x.Failures = m.Index, 0
	} else {
		x.Index, x.Pace = 0, loop.Pace{}
		x.Failures++
		next = c.Now().Add(c.Delay(watchBackoff, x.Failures))
	}
	if x.IsCover && x.Moved {
		w.Overflow.Due = true
	}
	if next > c.Now() {
		c.At(watchSlot.For(key), next)
	} else {
		w.resume(c, id)
	}
}

func (w *watches) note(x *watch, m messages.Fetched) {
	if answer := x.Answer.After(m); answer != x.Answer {
		x.Answer = answer
		maps.Copy(w.Stirred, x.Subscribers)
	}
}

func (w *watches) tellSubscribers(c *loop.Context) {
	for _, addr := range w.Stirred.take() {
		answers := make(map[messages.DepID]messages.Answer, len(w.Subscribers[addr]))
		for _, id := range w.Subscribers[addr] {
			if answer := w.All[id].Answer; answer != (messages.Answer{}) {
				answers[id] = answer
			}
		}
		c.Declare(addr, messages.DataState{Source: messages.FromConsul, Answers: answers})
	}
}
