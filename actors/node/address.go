package node

import (
	"fmt"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const addressSlot loop.Slot = "address"

func (n *node) watchAddress(c *loop.Context) {
	if c.Node().FollowAddress && n.Address.Due(c, addressSlot) {
		c.Do(addressSlot, effect.WatchAddress{Known: c.Node().Address})
	}
}

func (n *node) onAddress(c *loop.Context, m effect.AddressFound) {
	if !m.OK() {
		n.Address.Fail(c, loop.DefaultBackoff)
		return
	}
	c.Notify(messages.Event{At: c.Now(), Type: messages.EventWarning, Text: fmt.Sprintf("the node's address has changed from %s to %s", c.Node().Address, m.Address)})
	c.SetNode(c.Node().WithAddress(m.Address))
	n.Address = loop.Retry{}
}
