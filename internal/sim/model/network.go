package model

import "github.com/troupe/troupe/messages"

// FlushFirewall removes the rules that map the ports of every allocation on the bridge.
func (w *World) FlushFirewall() {
	for _, a := range w.allocs {
		a.Mapped, a.HasRules = nil, false
	}
	w.wake()
}

func (w *World) watchNetwork(id messages.AllocID) messages.Result {
	if w.Alloc(id).HasRules {
		return nil
	}
	return messages.Done{Fault: fault(messages.Failed, "its firewall rules are gone")}
}

// SetAddress gives the node another address. The machine may keep the old one beside it.
func (w *World) SetAddress(address string, keepOld bool) {
	w.lost[w.Node.Address], w.lost[address] = !keepOld, false
	w.Node = w.Node.WithAddress(address)
	w.wake()
}

// HasAddress reports whether the machine has not lost an address.
func (w *World) HasAddress(address string) bool { return !w.lost[address] }

func (w *World) watchAddress(known string) messages.Result {
	if w.Node.Address == known {
		return nil
	}
	return messages.AddressFound{Address: w.Node.Address}
}

func (w *World) checkAddress(address string) messages.Fault {
	if w.HasAddress(address) {
		return messages.Fault{}
	}
	return fault(messages.NotFound, "the machine has no address "+address)
}
