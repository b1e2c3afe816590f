package bridge

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The kernel consults NAT rules only for the first packet of a flow, and a UDP client
// that keeps sending keeps its conntrack entry forever. So when a port gets a new
// target, the entries that lead to the old one must be deleted.

// deleteFlowsTo deletes UDP flows to these ports that do not lead to address.
func (b *Bridge) deleteFlowsTo(ports []mapping, address netip.Addr) error {
	if len(ports) == 0 {
		return nil
	}
	local, err := hostAddresses()
	if err != nil {
		return err
	}
	return deleteFlows(func(flow *netlink.ConntrackFlow) bool {
		asked := netip.AddrPortFrom(fromIP(flow.Forward.DstIP), flow.Forward.DstPort)
		answering := netip.AddrPortFrom(fromIP(flow.Reverse.SrcIP), flow.Reverse.SrcPort)
		return flow.Forward.Protocol == unix.IPPROTO_UDP &&
			slices.ContainsFunc(ports, func(m mapping) bool {
				return m.protocol == unix.IPPROTO_UDP && b.collide(m.host, asked) && answering != netip.AddrPortFrom(address, m.to)
			}) &&
			(asked.Addr().IsLoopback() || slices.ContainsFunc(local, func(a netlink.Addr) bool { return fromIP(a.IP) == asked.Addr() }))
	})
}

// deleteFlowsWithoutNAT deletes UDP flows that left the subnet while it had no NAT.
func deleteFlowsWithoutNAT(subnet netip.Prefix) error {
	return deleteFlows(func(flow *netlink.ConntrackFlow) bool {
		return flow.Forward.Protocol == unix.IPPROTO_UDP && subnet.Contains(fromIP(flow.Reverse.DstIP)) && !subnet.Contains(fromIP(flow.Reverse.SrcIP))
	})
}

// deleteFlowsOf deletes the flows to and from an allocation that has gone.
func deleteFlowsOf(address netip.Addr) error {
	return deleteFlows(func(flow *netlink.ConntrackFlow) bool {
		return fromIP(flow.Forward.SrcIP) == address || fromIP(flow.Reverse.SrcIP) == address
	})
}

type flowFilter func(*netlink.ConntrackFlow) bool

func (f flowFilter) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool { return f(flow) }

func deleteFlows(stale flowFilter) error {
	_, err := dump(func() (uint, error) {
		return netlink.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET, stale)
	})
	if err != nil {
		return fmt.Errorf("delete stale conntrack entries: %w", err)
	}
	return nil
}
