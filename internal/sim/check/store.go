package check

import (
	"slices"

	"github.com/troupe/troupe/messages"
)

// Known is the most that a copy of the store can contain: what had been published when it
// was made. The zero value is that of a store that is missing.
type Known struct {
	allocs []messages.AllocID
	runs   map[messages.TaskRef]int
}

// Known returns what a copy of the store would contain if it were made now.
func (c *Checker) Known() Known {
	k := Known{allocs: c.allocIDs(), runs: map[messages.TaskRef]int{}}
	for _, a := range c.allocs {
		for _, t := range a.tasks {
			for _, r := range t.runs {
				k.runs[t.ref] = max(k.runs[t.ref], r.number)
			}
		}
	}
	return k
}

// StoreOutdated reports whether the machine has a directory or a process that is newer than a copy of the store.
func (c *Checker) StoreOutdated(k Known) bool {
	for _, p := range c.world.Running() {
		if p.Run.Run > k.runs[p.Run.Task] {
			return true
		}
	}
	return slices.ContainsFunc(c.world.Allocs(), func(id messages.AllocID) bool {
		return c.world.Alloc(id).HasFiles && !slices.Contains(k.allocs, id)
	})
}

// checkDeletion fails the deletion of a directory that belongs to no known allocation.
func (c *Checker) checkDeletion(id messages.AllocID) {
	if a := c.allocs[id]; a == nil || !a.current {
		c.Fail("lost store", "the directory of allocation %s is deleted, and the node does not know it", id)
	}
}
