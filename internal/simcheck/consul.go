package simcheck

// Evicted says that another program on the Consul agent has removed services of this node.
func (c *Checker) Evicted(ids []string) {
	if len(ids) > 0 {
		c.Fail("shared Consul", "a Nomad client takes %s for its own, and removes it", ids[0])
	}
}
