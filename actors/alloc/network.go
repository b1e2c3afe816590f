package alloc

import (
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// addressPoll is how often an allocation checks for an address that is no longer the node's.
const addressPoll = 2 * time.Second

// watchNetwork notices when a firewall reload takes the rules of the bridge away.
func (a *alloc) watchNetwork(c *loop.Context, group *messages.Group) {
	if !group.Network.Bridge || !a.Setup.Prepared || a.over() {
		c.Cancel(networkSlot)
	} else if !c.Busy(networkSlot) {
		c.Do(networkSlot, effect.WatchNetwork{Alloc: a.Order.ID})
	}
}

// addressOf returns where a port belongs, or "" if the node has no such network.
func (a *alloc) addressOf(scope taskenv.Scope, port messages.Port) string {
	if _, ip := a.Order.Chosen(port); ip != "" {
		return ip
	}
	if name := scope.Resolve(port.HostNetwork); name != "" {
		return scope.Node.HostNetworks[name]
	}
	return scope.Node.Address
}

// pinned returns the ports that name a host network, or whose address a scheduler has chosen.
func (a *alloc) pinned(scope taskenv.Scope, ports []messages.HostPort) (named []messages.HostPort) {
	for i, port := range ports {
		want := scope.Group.Network.Ports[i]
		if _, ip := a.Order.Chosen(want); ip != "" || scope.Resolve(want.HostNetwork) != "" {
			named = append(named, port)
		}
	}
	return named
}

// fallbackAddress is what a node that follows its machine's address has until there is one.
const fallbackAddress = "127.0.0.1"

// relocated returns the ports at the addresses where they now belong, or nil if they are there.
func (a *alloc) relocated(scope taskenv.Scope, ports []messages.HostPort) (to []messages.HostPort) {
	offline := scope.Node.FollowAddress && scope.Node.Address == fallbackAddress
	for i, port := range ports {
		if ip := a.addressOf(scope, scope.Group.Network.Ports[i]); ip != "" && ip != port.IP && (!offline || ip != fallbackAddress) {
			if to == nil {
				to = slices.Clone(ports)
			}
			to[i].IP = ip
		}
	}
	return to
}

// move tracks the move of an allocation's ports from the node's old address to its present one.
type move struct {
	To      []messages.HostPort // nil if its ports are where they belong
	CheckAt messages.Time
	Gone    bool // the machine no longer has the old address
}

// followAddress moves the ports to the node's present address. A task may be listening
// on the old one alone, so they stay while one runs and the machine still has that address.
// The machine never loses the fallback, so no port moves there, and a mapped one leaves it at once.
func (a *alloc) followAddress(c *loop.Context, scope taskenv.Scope) {
	r, m := &a.Record, &a.Move
	var to []messages.HostPort
	if !a.over() {
		to = a.relocated(scope, r.Ports)
	}
	if !slices.Equal(to, m.To) {
		*m = move{To: to}
		a.claimAgain(c)
	}
	if to == nil {
		return
	}
	i := 0
	for to[i] == r.Ports[i] {
		i++
	}
	switch old, now := r.Ports[i].IP, to[i].IP; {
	case m.Gone, !a.serving(scope.Group), scope.Group.Network.Bridge && old == fallbackAddress:
		r.Ports, r.MovedAt, *m = to, c.Now(), move{}
		a.claimAgain(c)
		a.Setup.Prepared = false
		a.event(c, messages.EventAlloc, fmt.Sprintf("its ports have moved from %s to %s", old, now))
	case !c.Busy(addressSlot) && c.Passed(m.CheckAt):
		c.Do(addressSlot, effect.CheckAddress{Address: old})
	}
}

func (a *alloc) claimAgain(c *loop.Context) {
	c.Cancel(addressSlot)
	if !a.over() {
		c.Cancel(worldSlot)
		a.Setup.Claimed, a.Setup.Retry = false, loop.Retry{}
	}
}

// claims lists the allocation's ports, and those that it will move to.
func (a *alloc) claims() []messages.HostPort {
	claims := slices.Clone(a.Record.Ports)
	for _, port := range a.Move.To {
		if !slices.Contains(claims, port) {
			claims = append(claims, port)
		}
	}
	return claims
}
