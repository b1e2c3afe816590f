package alloc

import (
	"cmp"
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// migratePatience is how long after its first failure a migration is still tried again.
const migratePatience = 2 * time.Minute

// migratesIn reports whether the allocation's sticky data is to come from another node.
func (a *alloc) migratesIn() bool {
	return a.Order.Migrate && a.Order.Previous != "" && a.Order.Inherits == ""
}

func (a *alloc) migrate(c *loop.Context, group *messages.Group) {
	migrate := effect.MigrateData{Alloc: a.Order.ID, From: a.Order.Previous}
	for _, task := range group.Tasks {
		migrate.Tasks = append(migrate.Tasks, task.Name)
	}
	if a.Setup.Retry.Failures == 0 {
		a.waitFor(c, "fetching the sticky data of allocation "+migrate.From.Short()+" from its node")
	}
	c.DoOnceSaved(worldSlot, migrate)
}

// onMigrated lets the allocation start empty if the data cannot be had, as Nomad does. But it
// waits out this node's own trouble, which can leave a part of the data in place.
func (a *alloc) onMigrated(c *loop.Context, fault effect.Fault) {
	s := &a.Setup
	if fault.Temporary() {
		s.MigrateUntil = cmp.Or(s.MigrateUntil, c.Now().Add(migratePatience))
	}
	switch from := a.Order.Previous.Short(); {
	case fault.OK():
		a.event(c, messages.EventAlloc, "it has the sticky data of allocation "+from)
	case fault.Kind == effect.NodeTrouble, fault.Temporary() && c.Now() < s.MigrateUntil:
		a.setupFault(c, "the sticky data of allocation "+from, fault)
		return
	default:
		a.event(c, messages.EventWarning, fmt.Sprintf("it starts without the sticky data of allocation %s: %s", from, fault.Text))
	}
	a.onInherited(c, effect.Fault{})
}

// warnIfStranded is for the allocation's start, when the operator can still act, and for its end.
func (a *alloc) warnIfStranded(c *loop.Context) {
	if a.Order.Migrate && a.Record.Prepared && c.Node().PeerAddress() == "" {
		a.event(c, messages.EventWarning, "its sticky data cannot leave this node; set http.address to an address that the other nodes can reach")
	}
}
