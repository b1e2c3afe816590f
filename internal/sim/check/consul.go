package check

import (
	"slices"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// checkReads fails a render that uses a false answer from a restarting Consul.
func (c *Checker) checkReads(task messages.TaskRef, template effect.RenderedTemplate) {
	for _, read := range template.Reads {
		// A panic loses what an actor knew of the outage.
		if c.panics == 0 && c.world.Misleading(read.ID, read.Rev) {
			c.Fail("true data", "%s is rendered with what a restarting Consul said of %s", task, read.Label)
		}
	}
}

// recordChecksNotRun records which checks Consul has not run yet, since their status says nothing about their tasks.
func (c *Checker) recordChecksNotRun(id uint64, e effect.ListChecks) {
	if e.Again == 0 {
		c.askedChecks = e.IDs
	}
	if r, ok := c.effects[id]; ok {
		r.notRunYet = slices.DeleteFunc(slices.Clone(c.askedChecks), c.world.HasRun)
		c.effects[id] = r
	}
}
