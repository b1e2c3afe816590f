package simnode

import (
	"errors"

	nodeactor "github.com/troupe/troupe/actors/node"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Accepts reports whether a store knows every allocation and run on the machine, as a live node requires when it opens.
func (n *Node) Accepts(store []effect.Record) bool {
	dirs, runs := n.World.Inventory()
	return !nodeactor.Compare(store, dirs, runs).Any()
}

// Move cuts the machine's power, and restores a backup of what its disk then held on another machine. No agent runs until Start.
func (n *Node) Move(withData bool) {
	n.Reboot()
	contents, err := nodeactor.Survey(n.World.Records())
	store, restoreErr := nodeactor.Restored(n.World.Records(), n.World.Now())
	if err := errors.Join(err, restoreErr); err != nil {
		n.Checker.Fail("restored", "%v", err)
		return
	}
	var sticky []messages.AllocID
	for _, a := range contents.Sticky {
		if withData {
			sticky = append(sticky, a.ID)
		}
	}
	n.World.Restore(store, sticky)
	n.Checker.Moved(withData)
}
