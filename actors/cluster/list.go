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
	// Rebuilt says that the servers have another log than before, so the indexes that the node has seen mean nothing.
	Rebuilt bool
	Retry   loop.Retry
	Pace    loop.Pace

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
	// What is new comes with a new index. A deposed leader still lists what has since run and been collected.
	behind := m.Index < a.Record.Index && !l.Rebuilt
	if a.Record.Index = max(a.Record.Index, m.Index); l.Rebuilt {
		a.Record.Index = m.Index
	}
	for id, generation := range m.Allocs { // in any order
		if e := a.Allocs[id]; e == nil && !behind || e != nil && generation > e.Record.Listed {
			a.touch(id).Record.Listed = generation
		}
	}
	for _, id := range slices.Sorted(maps.Keys(a.Allocs)) {
		switch _, listed := m.Allocs[id]; {
		case listed || a.Allocs[id].Collected:
		case l.Rebuilt || a.Allocs[id].knownAt(m.Index):
			a.touch(id).Collected = true
		default: // A list's index is only that of its newest allocation, so the leader is asked about this one.
			c.Do(missingSlot.For(string(id)), effect.WatchRemoteAlloc{Alloc: id})
		}
	}
	l.Current, l.Rebuilt = true, false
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

// knownAt reports whether a server at that index has heard of the allocation. An answer from
// before then says nothing about it, even if it comes from a server that believes that it leads.
func (e *entry) knownAt(index uint64) bool { return index >= e.Record.Listed }

// onMissing ignores a fault. The list is read from the leader again for as long as its index is behind.
func (a *cluster) onMissing(id messages.AllocID, m effect.RemoteAllocFound) {
	if m.OK() && m.Gone && a.Allocs[id].knownAt(m.Index) {
		a.touch(id).Collected = true
	}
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
