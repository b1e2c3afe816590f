package model

import (
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// FlushFirewall removes the rules that map the ports of every allocation on the bridge.
func (m *Machine) FlushFirewall() {
	for _, a := range m.allocs {
		a.Mapped, a.HasRules = nil, false
	}
	m.wake()
}

func (m *Machine) watchNetwork(id messages.AllocID) effect.Result {
	if m.Alloc(id).HasRules {
		return nil
	}
	return effect.Done{Fault: fault(effect.Failed, "its firewall rules are gone")}
}

// SetAddress gives the node another address. The machine may keep the old one beside it.
func (m *Machine) SetAddress(address string, keepOld bool) {
	m.lost[m.Node.Address], m.lost[address] = !keepOld, false
	m.Node = m.Node.WithAddress(address)
	m.wake()
}

// HasAddress reports whether the machine has not lost an address.
func (m *Machine) HasAddress(address string) bool { return !m.lost[address] }

func (m *Machine) watchAddress(known string) effect.Result {
	if m.Node.Address == known {
		return nil
	}
	return effect.AddressFound{Address: m.Node.Address}
}
