package node

import (
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages/effect"
)

const (
	keeperSlot loop.Slot = "keeper"
	// keeperPause keeps a keeper that dies at once from being started in a tight loop.
	keeperPause = 50 * time.Millisecond
)

// watchKeeper has a dead keeper replaced soon, since tasks block once the pipes of their logs are full.
func (n *node) watchKeeper(c *loop.Context) {
	if len(n.Owners) == 0 {
		c.Cancel(keeperSlot)
	} else if n.Keeper.Due(c, keeperSlot) {
		c.Do(keeperSlot, effect.WatchKeeper{})
	}
}

func (n *node) onKeeperGone(c *loop.Context, fault effect.Fault) {
	if fault.OK() {
		n.Keeper = loop.Retry{At: c.Now().Add(keeperPause)}
	} else {
		n.Keeper.Fail(c, loop.DefaultBackoff)
	}
}
