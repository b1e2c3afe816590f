package check

import (
	"slices"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Evicted says that another program on the Consul agent has removed services of this node.
func (c *Checker) Evicted(ids []string) {
	if len(ids) > 0 {
		c.Fail("shared Consul", "a Nomad client takes %s for its own, and removes it", ids[0])
	}
}

// checkReads wants no render to use what Consul said while it was recovering from a restart.
func (c *Checker) checkReads(task messages.TaskRef, template effect.RenderedTemplate) {
	for _, read := range template.Reads {
		// A panic loses what an actor knew of the outage.
		if c.panics == 0 && c.world.Misleading(read.ID, read.Rev) {
			c.Fail("true data", "%s is rendered with what a restarting Consul said of %s", task, read.Label)
		}
	}
}

// noteReading records, as Consul answers, which of the checks speak of their tasks.
func (c *Checker) noteReading(id uint64, e effect.ListChecks) {
	if r, ok := c.effects[id]; ok {
		r.unrun = slices.DeleteFunc(slices.Clone(e.IDs), c.world.HasRun)
		c.effects[id] = r
	}
}

// Silenced returns a script check that Consul calls critical only for want of news, or nil.
func (c *Checker) Silenced() *Violation {
	if id := c.world.Lapsed(); id != "" {
		return c.violation("node's trouble", "Consul takes %s for unhealthy, because the node could not run its check", id)
	}
	return nil
}
