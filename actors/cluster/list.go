package cluster

import (
	"cmp"
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// list is the state of the watch on the node's allocations.
type list struct {
	// Current says that the leader has answered since the last silence.
	Current bool
	// AskLeader is for the next request, and FromLeader of the one in flight. The leader is asked after
	// every break, since a collection raises the index only for a request that is held at the time.
	AskLeader, FromLeader bool
	// Doubtful says that the leader's list lacks something that the node has seen. Its index, which is only that
	// of its newest allocation, cannot tell a deposed leader from a collection or a restored snapshot. So the
	// node registers again: only a true leader can write that, and its next list is complete up to Confirmed.
	Doubtful  bool
	Confirmed uint64
	Retry     loop.Retry
	Pace      loop.Pace

	Trouble, FetchTrouble string
}

func (a *cluster) watchAllocs(c *loop.Context) {
	if l := &a.List; l.Retry.Due(c, listSlot) {
		watch := effect.WatchAllocs{Index: max(a.Record.Index, 1)}
		if l.FromLeader = l.AskLeader; l.FromLeader {
			watch.Index = 0
		}
		c.Do(listSlot, watch)
	}
}

func (a *cluster) onListed(c *loop.Context, m effect.AllocsListed) {
	l := &a.List
	confirmed := l.Confirmed
	l.Confirmed = 0
	if l.Trouble = a.describe("list the node's allocations", m.Fault); !m.OK() {
		l.AskLeader = true
		l.Retry.Fail(c, backoff)
		return
	}
	// Any server whose index has advanced knows all that the node has seen. One whose index is lower may lag.
	if l.Retry, l.AskLeader = (loop.Retry{}), false; !l.FromLeader && m.Index <= a.Record.Index {
		l.AskLeader, l.Retry.At = m.Index < a.Record.Index || a.lacksAny(m), l.Pace.Next(c.Now())
		return
	}
	seen, index := a.Record.Index, max(m.Index, confirmed)
	a.Record.Index = max(seen, index)
	switch {
	case !a.Record.Rebuilt:
		a.compare(c, m, seen, index)
	case len(m.Allocs) == 0 && len(a.Allocs) > 0: // A snapshot is restored into servers that run, and are empty until then.
	case !l.FromLeader:
		l.AskLeader = true
	default:
		a.compare(c, m, 0, ^uint64(0))
		a.Record.Rebuilt = false
	}
}

// compare takes in a list from a server that knows all up to index. Earlier lists have reached the index seen.
func (a *cluster) compare(c *loop.Context, m effect.AllocsListed, seen, index uint64) {
	l, doubtful, rewound := &a.List, false, false
	for id, generation := range m.Allocs { // in any order
		switch e := a.Allocs[id]; {
		case e != nil && !e.Collected:
			if generation > e.Record.Listed {
				a.touch(id).Record.Listed = generation
			}
		case index < seen, index == seen && e != nil: // A deposed leader still lists what has since run and been collected.
			doubtful = true
		default:
			rewound = rewound || e != nil
			e = a.touch(id)
			e.Record.Listed, e.Record.Forgotten, e.Collected = generation, false, false
		}
	}
	for id, e := range a.Allocs { // in any order
		switch generation, listed := m.Allocs[id]; {
		case e.Collected || listed && generation == e.Record.Listed:
		case index < e.Record.Listed:
			doubtful = true
		case listed:
			e.Record.Listed, rewound = generation, true
		case a.Record.Rebuilt: // Its generation is of another log.
			e.Record.Listed, e.Record.Forgotten = 1, true
			fallthrough
		default:
			a.touch(id).Collected = true
		}
	}
	l.Current, l.Doubtful, l.AskLeader = true, doubtful && l.FromLeader, doubtful && !l.FromLeader
	if rewound {
		c.Notify(messages.Event{At: c.Now(), Type: messages.EventWarning, Text: "the servers have gone back to an earlier state, as after a snapshot is restored"})
	}
	if rewound || a.Record.Rebuilt {
		a.rewind(c)
	}
}

// rebuiltText is shown while Rebuilt holds.
const rebuiltText = "the servers have begun anew, or are another cluster's; tasks go on until a snapshot is restored or new work comes"

// onWritten follows a registration, which the servers' log has at that index.
func (a *cluster) onWritten(c *loop.Context, index uint64) {
	l := &a.List
	if index < a.Contact.IndexBefore {
		a.Record.Rebuilt, a.Record.Index, l.Doubtful = true, 0, false
		a.resync(c)
		c.Notify(messages.Event{At: c.Now(), Type: messages.EventWarning, Text: rebuiltText})
	}
	if l.Doubtful {
		l.Doubtful, l.Confirmed, l.AskLeader = false, index, true
		c.Cancel(listSlot)
	}
}

// rewind reads every allocation again, and tells the servers all that they may have lost.
func (a *cluster) rewind(c *loop.Context) {
	for _, e := range a.Allocs { // in any order
		if r := &e.Record; r.Listed != 0 {
			r.Applied, e.Next = min(r.Applied, r.Listed-1), nil
		}
	}
	a.resync(c)
}

// lacksAny reports whether a list leaves out an allocation that is not known to be collected.
func (a *cluster) lacksAny(m effect.AllocsListed) bool {
	for id, e := range a.Allocs { // in any order
		if _, listed := m.Allocs[id]; !listed && !e.Collected {
			return true
		}
	}
	return false
}

func (a *cluster) fetchAllocs(c *loop.Context) {
	if len(a.Fetch.Due) == 0 || !a.List.Current || !a.Fetch.Retry.Due(c, fetchSlot) {
		return
	}
	// Those that have been asked for in vain go last, or they could keep all others out.
	ids := slices.SortedFunc(maps.Keys(a.Fetch.Due), func(x, y messages.AllocID) int {
		return cmp.Or(cmp.Compare(a.Allocs[x].Fetches, a.Allocs[y].Fetches), cmp.Compare(x, y))
	})
	fetch := effect.FetchAllocs{IDs: ids[:min(len(ids), maxBatch)]}
	for _, id := range fetch.IDs {
		a.Allocs[id].Fetches++
		fetch.Generation = max(fetch.Generation, a.Allocs[id].Record.Listed)
	}
	c.Do(fetchSlot, fetch)
}

func (a *cluster) onFetched(c *loop.Context, m effect.AllocsFetched) {
	a.List.FetchTrouble = a.describe("read the node's allocations", m.Fault)
	useful := false
	for _, fetched := range m.Allocs {
		e := a.Allocs[fetched.ID]
		if e == nil || fetched.Generation < e.Record.Listed {
			continue
		}
		next := &wanted{ServerAlloc: fetched}
		if i := slices.IndexFunc(m.Specs, func(job *messages.Job) bool { return job.Spec == fetched.Spec }); i >= 0 {
			next.Job = m.Specs[i]
		}
		e.Next, e.Record.Listed, e.Fetches, e.Retry, useful = next, fetched.Generation, 0, loop.Retry{}, true
		c.Cancel(remoteSlot.For(string(fetched.ID)))
		c.Cancel(commandSlot.For(string(fetched.ID)))
		a.touch(fetched.ID)
	}
	if useful {
		a.Fetch.Retry = loop.Retry{}
	} else {
		a.Fetch.Retry.Fail(c, backoff)
	}
}
