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
	a.noteNamed(m)
	// Any server whose index has advanced knows all that the node has seen. One whose index is lower may lag.
	if l.Retry, l.AskLeader = (loop.Retry{}), false; !l.FromLeader && m.Index <= a.Record.Index {
		l.AskLeader, l.Retry.At = m.Index < a.Record.Index || a.lacksAny(m), l.Pace.Next(c.Now())
		return
	}
	switch r := &a.Record; {
	case r.Rebuilt && len(m.Allocs) == 0 && len(a.Allocs) > 0: // A snapshot is restored into servers that run, and are empty until then.
		r.Index = max(r.Index, m.Index)
	case r.Rebuilt && !l.FromLeader:
		l.AskLeader = true
	case r.Rebuilt:
		a.leaveOldLog()
		a.compare(c, m, confirmed)
		a.rewind(c)
	case !a.neverKnew(m):
		a.compare(c, m, confirmed)
	case confirmed == 0:
		l.Doubtful, l.AskLeader = l.FromLeader, !l.FromLeader
	default:
		a.onRebuilt(c)
	}
}

// noteNamed takes from a list, however old, that the servers had its allocations at its index.
func (a *cluster) noteNamed(m effect.AllocsListed) {
	for id := range m.Allocs { // in any order
		if e := a.Allocs[id]; e != nil {
			if e.NamedAt = m.Index; e.Record.Unproven != 0 && e.Record.Unproven <= m.Index {
				a.touch(id).Record.Unproven = 0
			}
		}
	}
}

// neverKnew reports whether a list is from servers that had no record of the node, and cannot have collected its allocations either.
func (a *cluster) neverKnew(m effect.AllocsListed) bool {
	for _, e := range a.Allocs { // in any order
		if e.Record.Forgotten && !e.Collected && predates(m, e) {
			return true
		}
	}
	return false
}

// predates reports whether the servers have changed no allocation at all, and so collected none, since before this one's generation.
func predates(m effect.AllocsListed, e *entry) bool {
	return len(m.Allocs) == 0 && m.Index < e.Record.Listed
}

// compare takes in a list, which is complete up to its index or to confirmed.
func (a *cluster) compare(c *loop.Context, m effect.AllocsListed, confirmed uint64) {
	l, seen, index := &a.List, a.Record.Index, max(m.Index, confirmed)
	a.Record.Index = max(seen, index)
	doubtful, rewound := false, false
	for id, generation := range m.Allocs { // in any order
		switch e := a.Allocs[id]; {
		case e != nil && !e.Collected:
			if r := &e.Record; generation > r.Listed || r.Forgotten {
				a.touch(id)
				r.Listed, r.Forgotten = max(r.Listed, generation), false
			}
		case index < seen, index == seen && e != nil: // A deposed leader still lists what has since run and been collected.
			doubtful = true
		default:
			rewound = rewound || e != nil
			e = a.touch(id)
			e.Record.Listed, e.Record.Forgotten, e.Collected = generation, false, false
		}
	}
	var gone []messages.AllocID
	for id, e := range a.Allocs { // in any order
		switch generation, listed := m.Allocs[id]; {
		case e.Collected || listed && generation == e.Record.Listed:
		case index < e.Record.Listed:
			doubtful = true
		case listed:
			e.Record.Listed, rewound = generation, true
		case confirmed == 0 && e.Record.Listed != noGeneration && (l.FromLeader || len(m.Allocs) == 0):
			// The leader's index is below that of the collection, so a follower that has yet to hear of it could bring the allocation
			// back. And servers that have forgotten the node list nothing, which only a registration tells from a collection.
			doubtful = true
		default:
			gone = append(gone, id)
		}
	}
	for _, id := range gone {
		e := a.touch(id)
		if e.Collected = true; e.Record.Forgotten || rewound || predates(m, e) {
			e.Record.Listed, e.Record.Forgotten = noGeneration, true
		}
	}
	l.Current, l.Doubtful, l.AskLeader = true, doubtful && l.FromLeader, doubtful && !l.FromLeader
	if rewound {
		c.Notify(messages.Event{At: c.Now(), Type: messages.EventWarning, Text: "the servers have gone back to an earlier state, as after a snapshot is restored"})
		a.rewind(c)
	}
}

// noGeneration stands for one that means nothing to the present servers. Every list has reached it.
const noGeneration = 1

// rebuiltText is shown while Rebuilt holds.
const rebuiltText = "the servers have begun anew, or are another cluster's; tasks go on until a snapshot is restored or new work comes"

// onWritten follows a registration.
func (a *cluster) onWritten(c *loop.Context, m effect.Contact) {
	// Servers that had no record of the node may have collected it, or may never have known it. Nothing tells which.
	if m.Created != a.Record.Created || m.Created == 0 {
		a.Record.Created, a.Contact.Known.First = m.Created, a.Contact.Beats+1
		for id, e := range a.Allocs { // in any order
			if !e.Collected {
				a.touch(id).Record.Forgotten = true
			}
		}
	}
	if l := &a.List; m.Index < a.Contact.IndexBefore {
		a.onRebuilt(c)
	} else if l.Doubtful {
		l.Doubtful, l.Confirmed, l.AskLeader = false, m.Index, true
		c.Cancel(listSlot)
	}
}

func (a *cluster) onRebuilt(c *loop.Context) {
	a.Record.Rebuilt, a.Record.Index, a.List.Doubtful = true, 0, false
	a.resync(c)
	c.Notify(messages.Event{At: c.Now(), Type: messages.EventWarning, Text: rebuiltText})
}

// leaveOldLog ends Rebuilt. It drops every index that the node has seen, since none compares with those of the next list.
func (a *cluster) leaveOldLog() {
	a.Record.Rebuilt, a.Record.Index = false, 0
	for _, e := range a.Allocs { // in any order
		if r := &e.Record; !e.Collected {
			r.Listed, r.Forgotten = min(r.Listed, noGeneration), true
		}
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
