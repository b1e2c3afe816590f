package simnode

import (
	nodeactor "github.com/troupe/troupe/actors/node"
	"github.com/troupe/troupe/internal/sim/model"
)

// acceptsStore is the decision with which a live node begins.
func (n *Node) acceptsStore() bool {
	dirs, runs := n.World.Inventory()
	return !nodeactor.Compare(n.World.Records(), dirs, runs).Any()
}

// TryBackup tries to start an agent from a store that the machine has outgrown, and then
// puts the real one back. No agent may be running.
func (n *Node) TryBackup(backup model.Backup) {
	defer n.World.RestoreBackup(n.World.BackUp())
	n.World.RestoreBackup(backup)
	n.Checker.Opened(n.acceptsStore(), true)
}
