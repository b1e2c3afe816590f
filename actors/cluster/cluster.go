// Package cluster is the actor that makes a node a client of Nomad's servers. It registers the
// node and keeps it alive there, places what the servers assign, and tells them how that fares.
//
// It is an outside scheduler like any other, and uses the same commands. It compares what the
// servers want with what the allocations report, so a command that is lost is sent again.
package cluster

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// Kind makes the cluster actor.
var Kind = loop.Kind{Name: "cluster", New: func() loop.Actor { return new(cluster) }}

const (
	sourceSlot   loop.Slot = "source"   // ReadAttributes, for each source
	contactSlot  loop.Slot = "contact"  // Connect, RegisterNode or Heartbeat
	listSlot     loop.Slot = "list"     // WatchAllocs
	fetchSlot    loop.Slot = "fetch"    // FetchAllocs
	remoteSlot   loop.Slot = "remote"   // WatchRemoteAlloc, for each allocation that waits for one
	commandSlot  loop.Slot = "command"  // when to repeat a command, for each allocation
	drainSlot    loop.Slot = "drain"    // the end of drainDelay, for each allocation
	updateSlot   loop.Slot = "update"   // UpdateAllocs
	servicesSlot loop.Slot = "services" // SyncServices, for each allocation
)

// maxBatch is the most allocations in one request.
const maxBatch = 128

var backoff = loop.Backoff{First: 250 * time.Millisecond, Max: 5 * time.Second}

// record is what outlives an incarnation. Each allocation has a record of its own beside it.
type record struct {
	Registered bool     // at some time
	Servers    []string // as they were last listed by one of them
	// Index is the highest of any list of allocations. An answer from below it may be out of date.
	Index uint64
	// Created is as in the answer to the last registration.
	Created uint64 `json:",omitempty"`
	// Rebuilt says that the servers have another log than the one that the allocations' generations are from.
	Rebuilt bool `json:",omitempty"`
	// LastContact is kept up to date only while some allocation has a StopAfter.
	LastContact messages.Time `json:",omitempty"`
}

// set is a set of allocations.
type set map[messages.AllocID]bool

// first returns up to limit of its ids, in order.
func (s set) first(limit int) []messages.AllocID {
	ids := slices.Sorted(maps.Keys(s))
	return ids[:min(len(ids), limit)]
}

// mark adds an id or removes it.
func (s set) mark(id messages.AllocID, in bool) {
	if in {
		s[id] = true
	} else {
		delete(s, id)
	}
}

type cluster struct {
	Record  record
	Sources map[string]*source
	Drivers peer.DriversReport
	Contact contact
	Allocs  map[messages.AllocID]*entry
	// Dirty holds the allocations that need another look, and Timed those that have a StopAfter.
	Dirty, Timed set

	List     list
	Fetch    queue
	Updates  updates
	Services services
}

// queue holds the allocations that need some request, which serves many at once.
type queue struct {
	Due   set
	Retry loop.Retry
}

func (a *cluster) Receive(c *loop.Context, m peer.Message) {
	switch m := m.(type) {
	case peer.Started:
		a.recover(c)
	case peer.AllocStates:
		for _, status := range m.Allocs {
			a.touch(status.ID).Status = &status
		}
	case peer.TaskState:
		a.touch(m.Task.Task.Alloc).Tasks[m.Task.Task.Name] = m.Task
	case peer.DriversReport:
		a.Drivers = m
	case peer.AllocClaim:
		a.onRemoved(m.Alloc)
	case peer.WantServices:
		a.onWantServices(c, m)
	case peer.Timer:
		if slot, id := c.Slot(); slot == commandSlot || slot == drainSlot {
			a.Dirty[messages.AllocID(id)] = true
		}
	case effect.AttributesFound:
		a.onAttributes(c, m)
	case effect.Contact:
		a.onContact(c, m)
	case effect.AllocsListed:
		a.onListed(c, m)
	case effect.AllocsFetched:
		a.onFetched(c, m)
	case effect.RemoteAllocFound:
		_, id := c.Slot()
		a.onRemoteAlloc(c, messages.AllocID(id), m)
	case effect.AllocsUpdated:
		a.onUpdated(c, m)
	case effect.Done:
		switch slot, id := c.Slot(); slot {
		case contactSlot:
			a.onConnected(c, m.Fault)
		case servicesSlot:
			a.onServicesSynced(c, messages.AllocID(id), m.Fault)
		}
	}
}

func (a *cluster) recover(c *loop.Context) {
	*a = cluster{
		Sources: map[string]*source{}, Allocs: map[messages.AllocID]*entry{}, Dirty: set{}, Timed: set{},
		Fetch: queue{Due: set{}}, Updates: updates{queue: queue{Due: set{}}}, Services: services{queue: queue{Due: set{}}, InFlight: set{}},
	}
	loop.Load(c, "cluster", &a.Record)
	a.Record.LastContact = min(a.Record.LastContact, c.Now()) // the clock may have been set back
	for _, id := range c.Records(allocPrefix) {
		loop.Load(c, allocPrefix+id, &a.touch(messages.AllocID(id)).Record)
	}
	a.startContact(c)
}

func (a *cluster) Settle(c *loop.Context) {
	a.keepContact(c)
	for len(a.Dirty) > 0 {
		for _, id := range a.Dirty.first(len(a.Dirty)) {
			delete(a.Dirty, id)
			if e := a.Allocs[id]; e != nil {
				a.reconcile(c, id, e)
			}
		}
	}
	a.stopTimedOut(c)
	if a.Contact.Ready {
		a.watchAllocs(c)
		a.fetchAllocs(c)
		a.sendUpdates(c)
		a.syncServices(c)
	}
	a.dropOldTrouble()
	loop.Save(c, "cluster", &a.Record)

	status := messages.ClusterStatus{Pending: len(a.Updates.Due) + len(a.Updates.Sending) + len(a.Services.Due) + len(a.Services.InFlight), Trouble: a.trouble()}
	if a.Contact.Ready {
		status.Server = a.Contact.Server
	}
	c.Declare(c.Parent(), peer.ServerReport{Pending: status.Pending, Trouble: status.Trouble})
	c.Publish(status)
}

// dropOldTrouble forgets the fault of a request that is no longer needed, so that no success will follow it.
func (a *cluster) dropOldTrouble() {
	if len(a.Fetch.Due) == 0 {
		a.List.FetchTrouble = ""
	}
	if len(a.Updates.Due)+len(a.Updates.Sending) == 0 {
		a.Updates.Trouble = ""
	}
	if len(a.Services.Due)+len(a.Services.InFlight) == 0 {
		a.Services.Trouble = ""
	}
}

func (a *cluster) trouble() string {
	if a.Record.Rebuilt && a.Contact.Ready {
		return rebuiltText
	}
	return cmp.Or(a.Contact.Trouble, a.Contact.Refusal, a.List.Trouble, a.List.FetchTrouble, a.Updates.Trouble, a.Services.Trouble)
}

// describe returns what to show of the outcome of a request, or "" for a success. After a
// fault it has the server checked at once, which may be gone.
func (a *cluster) describe(what string, fault effect.Fault) string {
	if fault.OK() {
		return ""
	}
	a.Contact.HeartbeatAt = 0
	return "cannot " + what + ": " + fault.Text
}
