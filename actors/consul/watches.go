package consul

import (
	"maps"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

const watchSlot loop.Slot = "watch" // for each blocking query, or its backoff

// watchWait is short because Consul counts a query against its connection limit
// until its wait ends, even if the agent that made it has died.
const watchWait = 30 * time.Second

// unindexedWait is how often an endpoint without blocking queries is read.
const unindexedWait = 15 * time.Second

var watchBackoff = loop.Backoff{First: 100 * time.Millisecond, Max: time.Second}

// watches shares one watch among all who read the same data. A watch has a
// blocking query of its own while the budget lasts, and is polled otherwise.
//
// Any server may answer a blocking query, so that answer only says when to read. What
// templates see comes from a consistent read, whichever way the index has moved.
//
// No blocking query is ever cancelled, since that would not free its connection
// in Consul. One that nobody wants runs out, and can be taken up again until then.
type watches struct {
	All         map[effect.DepID]*watch
	Subscribers map[peer.Addr]subscriber
	Stirred     set[peer.Addr]
	Blocking    int // watches with a query of their own
	Covers      int // of them, those that stand in for others
	Overflow    overflow
	OutageAt    messages.Time // when a watch last saw Consul go out of reach, or come back
}

type subscriber struct {
	Deps    []effect.DepID
	Running bool
}

type watch struct {
	Wider       []effect.DepID
	Subscribers set[peer.Addr]
	Answer      peer.Answer

	Unindexed bool
	Catalog   bool
	RefusedAt messages.Time // since when its answers have been refused for their losses

	Blocking bool
	Awaiting bool // the request in flight is the blocking query, and not the read
	Index    uint64
	Failures int
	Pace     loop.Pace

	// A cover is a wider watch whose only use is to say when to poll its members.
	IsCover bool
	Members int
	Moved   bool
	Cover   effect.DepID // of a polled watch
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
	*w = watches{All: map[effect.DepID]*watch{}, Subscribers: map[peer.Addr]subscriber{}, Stirred: set[peer.Addr]{}}
	w.Overflow = overflow{Polled: set[effect.DepID]{}, Batches: map[string][]effect.DepID{}}
}

func (w *watches) onWant(c *loop.Context, from peer.Addr, m peer.WantData) {
	old, now := w.Subscribers[from].Deps, subscriber{Running: m.Running}
	for _, id := range old {
		delete(w.All[id].Subscribers, from)
	}
	delete(w.Subscribers, from)
	for _, dep := range m.Deps {
		now.Deps = append(now.Deps, dep.ID)
		w.Subscribers[from] = now
		x := w.All[dep.ID]
		if x == nil {
			w.start(c, dep, from)
			continue
		}
		if x.Subscribers[from] = true; x.RefusedAt != 0 && w.delaysStart(x) {
			w.hurry(c, dep.ID)
		}
	}
	if len(old)+len(m.Deps) > 0 {
		w.Stirred[from] = true
	}
}

func (w *watches) start(c *loop.Context, dep effect.Dep, first peer.Addr) {
	w.All[dep.ID] = &watch{Wider: dep.Prefixes, Catalog: dep.Catalog, Unindexed: dep.Unindexed, Subscribers: set[peer.Addr]{first: true}}
	if !w.block(c, dep.ID) {
		w.overflow(c, dep.ID)
	}
}

// hurry reads a refused answer again without the usual pause.
func (w *watches) hurry(c *loop.Context, id effect.DepID) {
	if slot := watchSlot.For(string(id)); !w.All[id].Blocking {
		w.enqueue(id)
	} else if !c.Doing(slot) {
		c.After(slot, 0)
	}
}

// block gives a watch a query of its own, if the budget has one.
func (w *watches) block(c *loop.Context, id effect.DepID) bool {
	blocking, covers, _ := budget(c)
	x := w.All[id]
	if x.IsCover && w.Covers >= covers || !x.IsCover && w.Blocking-w.Covers >= blocking-covers {
		return false
	}
	if w.Blocking++; x.IsCover {
		w.Covers++
	}
	x.Blocking = true
	w.read(c, id)
	return true
}

func (w *watches) read(c *loop.Context, id effect.DepID) {
	x := w.All[id]
	x.Awaiting = false
	c.Do(watchSlot.For(string(id)), effect.Fetch{Dep: id, Refuse: w.refusal(c, x)})
}

// await makes the blocking query.
func (w *watches) await(c *loop.Context, id effect.DepID) {
	x := w.All[id]
	x.Awaiting = true
	wait := watchWait
	if x.Unindexed {
		wait = unindexedWait
	}
	c.Do(watchSlot.For(string(id)), effect.Fetch{Dep: id, Index: x.Index, Wait: wait, Stale: true})
}

func (x *watch) wanted() bool { return len(x.Subscribers) > 0 || x.Members > 0 }

// resume asks again, unless nobody is left to care.
func (w *watches) resume(c *loop.Context, id effect.DepID) {
	x := w.All[id]
	switch {
	case !x.wanted():
		w.drop(c, id)
	case x.Index == 0, x.RefusedAt != 0:
		w.read(c, id)
	default:
		w.await(c, id)
	}
}

func (w *watches) drop(c *loop.Context, id effect.DepID) {
	if w.Blocking--; w.All[id].IsCover {
		w.Covers--
	} else {
		c.Notify(effect.Forget{Deps: []effect.DepID{id}})
	}
	delete(w.All, id)
}

func (w *watches) onFetched(c *loop.Context, m effect.Fetched) {
	_, key := c.Slot()
	id := effect.DepID(key)
	x := w.All[id]
	// A query that ends with no higher index may have met a server that is cut off, or
	// a restored snapshot. Only one that has moved on to the same content needs no read.
	if x.Awaiting && m.OK() && (m.Index <= x.Index || m.Rev != x.Answer.Rev) {
		if x.wanted() {
			w.read(c, id)
		} else {
			w.drop(c, id)
		}
		return
	}
	x.Moved = x.Moved || m.Index != x.Index || !m.OK()
	w.note(c, x, m)
	next := x.Pace.Next(c.Now())
	if m.OK() {
		x.Index, x.Failures = m.Index, 0
	} else {
		x.Index, x.Pace = 0, loop.Pace{}
		x.Failures++
		next = c.Now().Add(c.Delay(watchBackoff, x.Failures))
	}
	if m.Refused && !w.delaysStart(x) {
		next = c.Now().Add(refusalWait)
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

func (w *watches) note(c *loop.Context, x *watch, m effect.Fetched) {
	w.noteLosses(c, x, m)
	answer := x.Answer.After(m)
	if answer.Rev == x.Answer.Rev {
		answer.UseBy = x.Answer.UseBy
	} else if ttl := m.Lease.TTL; ttl > 0 { // a leaf certificate
		answer.UseBy = effect.UseBy(c.Now().Add(ttl), ttl)
	}
	if answer != x.Answer {
		x.Answer = answer
		maps.Copy(w.Stirred, x.Subscribers)
	}
}

func (w *watches) tellSubscribers(c *loop.Context) {
	for _, addr := range w.Stirred.take() {
		answers := make(map[effect.DepID]peer.Answer, len(w.Subscribers[addr].Deps))
		for _, id := range w.Subscribers[addr].Deps {
			if answer := w.All[id].Answer; answer != (peer.Answer{}) {
				answers[id] = answer
			}
		}
		c.Declare(addr, peer.DataState{Source: effect.FromConsul, Answers: answers})
	}
}
