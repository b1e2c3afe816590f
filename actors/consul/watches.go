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

// watches shares one watch among all templates that read the same data. A watch has a
// blocking query of its own while the budget lasts, and is polled otherwise.
//
// Any server may answer a blocking query, so its answer is only a trigger. Templates
// get the result of a consistent read that follows it, whether the index went up or down.
//
// No blocking query is ever cancelled, since that would not free its connection
// in Consul. An unwanted one runs until its wait ends, and a new subscriber can reuse it.
type watches struct {
	All           map[effect.DepID]*watch
	Subscribers   map[peer.Addr]subscriber
	Dirty         set[peer.Addr]
	Blocking      int // watches with a query of their own
	PrefixWatches int // how many of those are prefix watches
	Polling       polling
	OutageAt      messages.Time // when a watch last saw Consul become unreachable, or come back
}

type subscriber struct {
	Deps    []effect.DepID
	Running bool
}

type watch struct {
	Prefixes    []effect.DepID
	Subscribers set[peer.Addr]
	Answer      peer.Answer

	Unindexed bool
	Catalog   bool
	RefusedAt messages.Time // since when its answers have been refused for their losses

	Blocking        bool
	InBlockingQuery bool // the request in flight is the blocking query, and not the read
	Index           uint64
	Failures        int
	Pace            loop.Pace

	// A prefix watch has no subscribers. It only says when to poll the keys that are its members.
	IsPrefix bool
	Members  int
	Changed  bool
	Prefix   effect.DepID // the prefix watch that a polled watch is attached to
	Queued   bool
}

// budget divides the node's connections. A quarter stays free for the queries
// that an earlier agent has left in Consul, and for bootstrap commands.
func budget(c *loop.Context) (blocking, prefixWatches, pollers int) {
	const fixed = writers + 3 // and the audit, the checks and the facts
	connections := c.Node().ConsulConnections
	pollers = min(max(connections/12, 1), 8)
	blocking = max(connections-fixed-pollers, 0) * 3 / 4
	return blocking, (blocking + 7) / 8, pollers
}

func (w *watches) recover() {
	*w = watches{All: map[effect.DepID]*watch{}, Subscribers: map[peer.Addr]subscriber{}, Dirty: set[peer.Addr]{}}
	w.Polling = polling{Polled: set[effect.DepID]{}, Batches: map[string][]effect.DepID{}}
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
			w.rereadNow(c, dep.ID)
		}
	}
	if len(old)+len(m.Deps) > 0 {
		w.Dirty[from] = true
	}
}

func (w *watches) start(c *loop.Context, dep effect.Dep, first peer.Addr) {
	w.All[dep.ID] = &watch{Prefixes: dep.Prefixes, Catalog: dep.Catalog, Unindexed: dep.Unindexed, Subscribers: set[peer.Addr]{first: true}}
	if !w.tryBlocking(c, dep.ID) {
		w.startPolling(c, dep.ID)
	}
}

// rereadNow reads a refused answer again without the usual pause.
func (w *watches) rereadNow(c *loop.Context, id effect.DepID) {
	if slot := watchSlot.For(string(id)); !w.All[id].Blocking {
		w.enqueue(id)
	} else if !c.Doing(slot) {
		c.After(slot, 0)
	}
}

// tryBlocking gives a watch a query of its own, if the budget has one.
func (w *watches) tryBlocking(c *loop.Context, id effect.DepID) bool {
	blocking, prefixWatches, _ := budget(c)
	x := w.All[id]
	if x.IsPrefix && w.PrefixWatches >= prefixWatches || !x.IsPrefix && w.Blocking-w.PrefixWatches >= blocking-prefixWatches {
		return false
	}
	if w.Blocking++; x.IsPrefix {
		w.PrefixWatches++
	}
	x.Blocking = true
	w.read(c, id)
	return true
}

func (w *watches) read(c *loop.Context, id effect.DepID) {
	x := w.All[id]
	x.InBlockingQuery = false
	c.Do(watchSlot.For(string(id)), effect.Fetch{Dep: id, Refuse: w.lossToRefuse(c, x)})
}

func (w *watches) startBlockingQuery(c *loop.Context, id effect.DepID) {
	x := w.All[id]
	x.InBlockingQuery = true
	wait := watchWait
	if x.Unindexed {
		wait = unindexedWait
	}
	c.Do(watchSlot.For(string(id)), effect.Fetch{Dep: id, Index: x.Index, Wait: wait, Stale: true})
}

func (x *watch) wanted() bool { return len(x.Subscribers) > 0 || x.Members > 0 }

// resume sends a watch's next request, or drops the watch if it is no longer wanted.
func (w *watches) resume(c *loop.Context, id effect.DepID) {
	x := w.All[id]
	switch {
	case !x.wanted():
		w.drop(c, id)
	case x.Index == 0, x.RefusedAt != 0:
		w.read(c, id)
	default:
		w.startBlockingQuery(c, id)
	}
}

func (w *watches) drop(c *loop.Context, id effect.DepID) {
	if w.Blocking--; w.All[id].IsPrefix {
		w.PrefixWatches--
	} else {
		c.Notify(effect.Forget{Deps: []effect.DepID{id}})
	}
	delete(w.All, id)
}

func (w *watches) onFetched(c *loop.Context, m effect.Fetched) {
	_, key := c.Slot()
	id := effect.DepID(key)
	x := w.All[id]
	// A query that ends without a higher index may have reached a partitioned server, or a
	// restored snapshot. Only a higher index with the same content needs no consistent read.
	if x.InBlockingQuery && m.OK() && (m.Index <= x.Index || m.Rev != x.Answer.Rev) {
		if x.wanted() {
			w.read(c, id)
		} else {
			w.drop(c, id)
		}
		return
	}
	x.Changed = x.Changed || m.Index != x.Index || !m.OK()
	w.recordAnswer(c, x, m)
	next := x.Pace.Next(c.Now())
	if m.OK() {
		x.Index, x.Failures = m.Index, 0
	} else {
		x.Index, x.Pace = 0, loop.Pace{}
		x.Failures++
		next = c.Now().Add(c.Delay(watchBackoff, x.Failures))
	}
	if m.Refused && !w.delaysStart(x) {
		next = c.Now().Add(refusedRetryInterval)
	}
	if x.IsPrefix && x.Changed {
		w.Polling.Due = true
	}
	if next > c.Now() {
		c.At(watchSlot.For(key), next)
	} else {
		w.resume(c, id)
	}
}

func (w *watches) recordAnswer(c *loop.Context, x *watch, m effect.Fetched) {
	w.recordOutage(c, x, m)
	answer := x.Answer.After(m)
	if answer.Rev == x.Answer.Rev {
		answer.UseBy = x.Answer.UseBy
	} else if ttl := m.Lease.TTL; ttl > 0 { // a leaf certificate
		answer.UseBy = effect.UseBy(c.Now().Add(ttl), ttl)
	}
	if answer != x.Answer {
		x.Answer = answer
		maps.Copy(w.Dirty, x.Subscribers)
	}
}

func (w *watches) notifySubscribers(c *loop.Context) {
	for _, addr := range w.Dirty.take() {
		answers := make(map[effect.DepID]peer.Answer, len(w.Subscribers[addr].Deps))
		for _, id := range w.Subscribers[addr].Deps {
			if answer := w.All[id].Answer; answer != (peer.Answer{}) {
				answers[id] = answer
			}
		}
		c.Declare(addr, peer.DataState{Source: effect.FromConsul, Answers: answers})
	}
}
