package check

import (
	"slices"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Evicted records that another program on the Consul agent has removed services of this node.
func (c *Checker) Evicted(ids []string) {
	if len(ids) > 0 {
		c.Fail("shared Consul", "a Nomad client takes %s for its own, and removes it", ids[0])
	}
}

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
	if r, ok := c.effects[id]; ok {
		r.notRunYet = slices.DeleteFunc(slices.Clone(e.IDs), c.world.HasRun)
		c.effects[id] = r
	}
}

// ExpiredTTLCheck returns a violation if a script check is critical only because its TTL ran out.
func (c *Checker) ExpiredTTLCheck() *Violation {
	if id := c.world.ServiceWithExpiredTTL(); id != "" {
		return c.violation("node's trouble", "Consul takes %s for unhealthy, because the node could not run its check", id)
	}
	return nil
}
