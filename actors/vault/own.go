package vault

import (
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const ownSlot loop.Slot = "own"

// ownToken renews the node's token, from which the tasks' are made.
type ownToken struct {
	Retry loop.Retry
	Done  bool // it does not expire, or can be renewed no further
}

func (o *ownToken) renew(c *loop.Context) {
	if c.Node().VaultToken && !o.Done && o.Retry.Due(c, ownSlot) {
		c.Do(ownSlot, effect.RenewToken{})
	}
}

func (o *ownToken) onRenewed(c *loop.Context, m effect.TokenIssued) {
	if m.Temporary() {
		o.Retry.Fail(c, backoff)
		return
	}
	o.Retry, o.Done = loop.Retry{At: c.Now().Add(max(m.Lease.TTL/2, backoff.First))}, !m.Lease.Renewable
	if !m.OK() {
		c.Notify(messages.Event{At: c.Now(), Type: messages.EventWarning, Text: "the node's Vault token cannot be renewed: " + m.Text})
	}
}
