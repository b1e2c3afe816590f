package bridge

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The kernel consults NAT rules only for the first packet of a flow, and a UDP
// client that keeps sending keeps its flow for ever. So when a port changes
// hands, the flows that go the old way must be forgotten.

// forgetFlowsTo forgets UDP flows to these ports that do not lead to address.
func forgetFlowsTo(ports []mapping, address netip.Addr) error {
	if len(ports) == 0 {
		return nil
	}
	local, err := hostAddresses()
	if err != nil {
		return err
	}
	return forget(func(flow *netlink.ConntrackFlow) bool {
		asked := netip.AddrPortFrom(fromIP(flow.Forward.DstIP), flow.Forward.DstPort)
		answering := netip.AddrPortFrom(fromIP(flow.Reverse.SrcIP), flow.Reverse.SrcPort)
		return flow.Forward.Protocol == unix.IPPROTO_UDP &&
			slices.ContainsFunc(ports, func(m mapping) bool {
				return collide(m.host, asked) && answering != netip.AddrPortFrom(address, m.to)
			}) &&
			(asked.Addr().IsLoopback() || slices.ContainsFunc(local, func(a netlink.Addr) bool { return fromIP(a.IP) == asked.Addr() }))
	})
}

// forgetUnmaskedFlows forgets UDP flows that left the subnet while it had no NAT.
func forgetUnmaskedFlows(subnet netip.Prefix) error {
	return forget(func(flow *netlink.ConntrackFlow) bool {
		return flow.Forward.Protocol == unix.IPPROTO_UDP && subnet.Contains(fromIP(flow.Reverse.DstIP)) && !subnet.Contains(fromIP(flow.Reverse.SrcIP))
	})
}

// forgetFlowsOf forgets the flows to and from an allocation that has gone.
func forgetFlowsOf(address netip.Addr) error {
	return forget(func(flow *netlink.ConntrackFlow) bool {
		return fromIP(flow.Forward.SrcIP) == address || fromIP(flow.Reverse.SrcIP) == address
	})
}

type flowFilter func(*netlink.ConntrackFlow) bool

func (f flowFilter) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool { return f(flow) }

func forget(stale flowFilter) error {
	_, err := dump(func() (uint, error) {
		return netlink.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET, stale)
	})
	if err != nil {
		return fmt.Errorf("forget old connections: %w", err)
	}
	return nil
}
