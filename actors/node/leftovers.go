package node

import (
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/actors/alloc"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const (
	listSlot    loop.Slot = "list"
	releaseSlot loop.Slot = "release" // for each leftover
)

var leftoversBackoff = loop.Backoff{First: time.Second, Max: time.Minute}

// leftovers releases, once after each start, the runs and networks that belong to no allocation
// that the node knows of. It deletes no directory: only a job does, for its own allocations.
type leftovers struct {
	Listed   bool
	Retry    loop.Retry
	Removing map[messages.AllocID]*loop.Retry
}

func (s *leftovers) run(c *loop.Context) {
	if !s.Listed && s.Retry.Due(c, listSlot) {
		c.Do(listSlot, effect.ListAllocs{})
	}
	for _, id := range slices.Sorted(maps.Keys(s.Removing)) {
		if slot := releaseSlot.For(string(id)); s.Removing[id].Due(c, slot) {
			c.Do(slot, effect.ReleaseAlloc{Alloc: id})
		}
	}
}

func (s *leftovers) onFound(c *loop.Context, m effect.AllocsFound) {
	if s.Listed = m.OK(); !s.Listed {
		s.Retry.Fail(c, leftoversBackoff)
	}
	// Records decide, not actors: one that is being restarted still owns its files.
	known := c.Recorded(alloc.Kind)
	for _, id := range m.Allocs {
		if !known[string(id)] && s.Removing[id] == nil {
			s.Removing[id] = new(loop.Retry)
		}
	}
}

func (s *leftovers) onRemoved(c *loop.Context, fault effect.Fault) {
	_, key := c.Slot()
	if id := messages.AllocID(key); fault.OK() {
		delete(s.Removing, id)
	} else {
		s.Removing[id].Fail(c, leftoversBackoff)
	}
}
