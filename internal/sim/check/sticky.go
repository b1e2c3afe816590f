package check

import (
	"slices"

	"github.com/troupe/troupe/messages"
)

// seat names one index of a group, whichever allocation has it.
type seat struct {
	job   messages.JobKey
	group string
	index int
}

func (a *alloc) seat() seat { return seat{a.key(), a.status.Group, a.status.Index} }

// checkSticky wants an allocation that serves an index to have that index's data.
func (c *Checker) checkSticky(a *alloc) {
	a.sticky = a.sticky || a.group().StickyDisk
	data := c.world.Alloc(a.id).Data
	if !a.sticky || a.status.Canary || c.anyProcess(a) == nil {
		return
	}
	latest, known := c.sticky[a.seat()]
	if known && a.bornSticky && data != [2]int{latest, latest} && !c.job(a.key()).purged {
		c.Fail("sticky data", "allocation %s runs without the data of %s[%d]", a.id, a.status.Group, a.status.Index)
	}
	c.sticky[a.seat()] = data[0]
}

// checkDataKept lets only a purge take the latest data of an index. A child job's collection is one.
func (c *Checker) checkDataKept(id messages.AllocID) {
	a := c.allocs[id]
	if a == nil || a.status.Job == nil {
		return
	}
	data := c.world.Alloc(id).Data
	if latest, known := c.sticky[a.seat()]; known && slices.Contains(data[:], latest) {
		if delete(c.sticky, a.seat()); !c.job(a.key()).purged && a.status.Job.Parent == "" {
			c.Fail("sticky data", "allocation %s is removed with the data of %s[%d], and nobody has purged its job", id, a.status.Group, a.status.Index)
		}
	}
}
