package vault

import (
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const nodeTokenSlot loop.Slot = "node"

// nodeToken renews the node's token, with which the tasks' tokens are created.
type nodeToken struct {
	Retry loop.Retry
	Done  bool // it does not expire, or can be renewed no further
}

func (n *nodeToken) renew(c *loop.Context) {
	if c.Node().VaultToken && !n.Done && n.Retry.Due(c, nodeTokenSlot) {
		c.Do(nodeTokenSlot, effect.RenewToken{})
	}
}

func (n *nodeToken) onRenewed(c *loop.Context, m effect.TokenIssued) {
	if m.Temporary() {
		n.Retry.Fail(c, backoff)
		return
	}
	n.Retry, n.Done = loop.Retry{At: c.Now().Add(max(m.Lease.TTL/2, backoff.First))}, !m.Lease.Renewable
	if !m.OK() {
		c.Notify(messages.Event{At: c.Now(), Type: messages.EventWarning, Text: "the node's Vault token cannot be renewed: " + m.Text})
	}
}
