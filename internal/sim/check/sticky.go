package check

import (
	"slices"

	"github.com/troupe/troupe/messages"
)

// replica identifies one index of a group, whichever allocation has it.
type replica struct {
	job   messages.JobKey
	group string
	index int
}

func (a *alloc) replica() replica { return replica{a.key(), a.status.Group, a.status.Index} }

// checkSticky requires that a running allocation has the data of its index.
func (c *Checker) checkSticky(a *alloc) {
	a.sticky = a.sticky || a.group().StickyDisk
	data := c.world.Alloc(a.id).Data
	if !a.sticky || a.status.Canary || c.anyProcess(a) == nil {
		return
	}
	latest, known := c.sticky[a.replica()]
	if previous := c.allocs[a.status.Previous]; a.status.Decided { // Its scheduler says whose data it gets.
		if known = previous != nil && previous.data != 0 && !previous.purged && !previous.removed; known {
			latest = previous.data
		}
	}
	if known && a.firstSticky && data != [2]int{latest, latest} && !c.job(a.key()).purged {
		c.Fail("sticky data", "allocation %s runs without the data of %s[%d]", a.id, a.status.Group, a.status.Index)
	}
	c.sticky[a.replica()], a.data = data[0], data[0]
}

// checkDataKept requires that only a purge, or the collection of a child job, deletes the latest data of an index.
func (c *Checker) checkDataKept(id messages.AllocID) {
	a := c.allocs[id]
	if a == nil || a.status.Job == nil {
		return
	}
	if a.purged = a.purged || c.collected(a); c.joined() {
		c.checkFilesKept(a)
	}
	data := c.world.Alloc(id).Data
	if latest, known := c.sticky[a.replica()]; known && slices.Contains(data[:], latest) {
		if delete(c.sticky, a.replica()); !c.job(a.key()).purged && !a.purged && a.status.Job.Parent == "" {
			c.Fail("sticky data", "allocation %s is removed with the data of %s[%d], and nobody has purged its job", id, a.status.Group, a.status.Index)
		}
	}
}
