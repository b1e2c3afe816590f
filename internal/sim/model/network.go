package model

import (
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// FlushFirewall removes the rules that map the ports of every allocation on the bridge.
func (w *World) FlushFirewall() {
	for _, a := range w.allocs {
		a.Mapped, a.HasRules = nil, false
	}
	w.wake()
}

func (w *World) watchNetwork(id messages.AllocID) effect.Result {
	if w.Alloc(id).HasRules {
		return nil
	}
	return effect.Done{Fault: fault(effect.Failed, "its firewall rules are gone")}
}

// SetAddress gives the node another address. The machine may keep the old one beside it.
func (w *World) SetAddress(address string, keepOld bool) {
	w.lost[w.Node.Address], w.lost[address] = !keepOld, false
	w.Node = w.Node.WithAddress(address)
	w.wake()
}

// HasAddress reports whether the machine has not lost an address.
func (w *World) HasAddress(address string) bool { return !w.lost[address] }

func (w *World) watchAddress(known string) effect.Result {
	if w.Node.Address == known {
		return nil
	}
	return effect.AddressFound{Address: w.Node.Address}
}

func (w *World) checkAddress(address string) effect.Fault {
	if w.HasAddress(address) {
		return effect.Fault{}
	}
	return fault(effect.NotFound, "the machine has no address "+address)
}
