package simnode

import (
	nodeactor "github.com/troupe/troupe/actors/node"
	"github.com/troupe/troupe/messages/effect"
)

// Accepts reports whether a store knows every allocation and run on the machine, as a live node requires when it opens.
func (n *Node) Accepts(store []effect.Record) bool {
	dirs, runs := n.World.Inventory()
	return !nodeactor.Compare(store, dirs, runs).Any()
}
