package simnode

import (
	nodeactor "github.com/troupe/troupe/actors/node"
	"github.com/troupe/troupe/internal/sim/model"
)

// acceptsStore checks that the store knows every allocation and run on the machine, as a live node does when it opens.
func (n *Node) acceptsStore() bool {
	dirs, runs := n.World.Inventory()
	return !nodeactor.Compare(n.World.Records(), dirs, runs).Any()
}

// TryBackup tries to start an agent from an outdated backup of the store, and then
// puts the real one back. No agent may be running.
func (n *Node) TryBackup(backup model.Backup) {
	defer n.World.RestoreBackup(n.World.BackUp())
	n.World.RestoreBackup(backup)
	n.Checker.Opened(n.acceptsStore(), true)
}
