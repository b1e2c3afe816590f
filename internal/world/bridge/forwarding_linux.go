package bridge

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The kernel forwards a packet only if the interface on which it arrives has forwarding on, so a
// bridge needs that on each of the host's. Where the host does not forward, Troupe opens the
// interfaces one by one, and confines each to the traffic for its bridges. It never writes
// ip_forward, which so keeps saying whether anything else wants a router.
//
// An opened interface is confined twice. A flush takes the firewall's rule away, and a VPN's routing
// table comes before the routing rule. Those rules are also the record of what was opened, which
// all nodes share. Docker closes the host to other traffic only if it finds ip_forward off.

const (
	// The routing rules come just before the main table's, and after those of other programs.
	allowPriority   = 32764
	confinePriority = 32765

	allForwarding = "ipv4/ip_forward"
)

var confineChain = &nftables.Chain{
	Table: &nftables.Table{Family: nftables.TableFamilyIPv4, Name: "troupe"},
	Name:  "confine", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookForward, Priority: nftables.ChainPriorityFilter,
}

func forwardingOf(link string) string { return "ipv4/conf/" + link + "/forwarding" }

// forwarding is what the host has, and what it should have, for the bridges of all nodes.
type forwarding struct {
	open, close            []string // interfaces whose forwarding is to be turned on, and off
	hasFilter, wantsFilter []*nftables.Rule
	addRules, deleteRules  []netlink.Rule
}

func (f *forwarding) filterIsRight() bool {
	return slices.EqualFunc(f.hasFilter, f.wantsFilter, func(a, b *nftables.Rule) bool { return commentOf(a) == commentOf(b) })
}

func (f *forwarding) isRight() bool {
	return f.filterIsRight() && len(f.open)+len(f.close)+len(f.addRules)+len(f.deleteRules) == 0
}

// readForwarding compares the host with what its bridges need.
func readForwarding(fw *firewall) (*forwarding, error) {
	all, linksErr := dump(netlink.LinkList)
	addresses, addressesErr := hostAddresses()
	rules, rulesErr := dump(func() ([]netlink.Rule, error) { return netlink.RuleList(netlink.FAMILY_V4) })
	filter, filterErr := fw.rules(confineChain)
	if err := errors.Join(linksErr, addressesErr, rulesErr, filterErr); err != nil {
		return nil, err
	}
	rules = slices.DeleteFunc(rules, func(r netlink.Rule) bool {
		return r.Protocol != unix.RTPROT_KERNEL || r.Priority != allowPriority && (r.Priority != confinePriority || r.IifName == "")
	})
	f, routes, needed := &forwarding{hasFilter: filter}, isOn(allForwarding), slices.ContainsFunc(all, isTroupes)
	var accepts, drops []*nftables.Rule
	var allow, confine []netlink.Rule
	for _, link := range all {
		name, index := link.Attrs().Name, link.Attrs().Index
		own := slices.DeleteFunc(slices.Clone(addresses), func(a netlink.Addr) bool { return a.LinkIndex != index })
		label := "interface " + strconv.Itoa(index) + " " // An index outlasts a new name.
		opened := slices.ContainsFunc(rules, func(r netlink.Rule) bool { return r.IifName == name }) ||
			slices.ContainsFunc(filter, func(r *nftables.Rule) bool { return strings.HasPrefix(commentOf(r), label) })
		switch {
		case isTroupes(link):
			accepts = append(accepts, newRule(confineChain, "bridge "+name, goesTo(is, name), accept))
			for _, a := range own {
				allow = append(allow, lookupRule(unix.RT_TABLE_MAIN, &net.IPNet{IP: a.IP.Mask(a.Mask), Mask: a.Mask}))
			}
		case opened && !needed && !routes:
			f.close = append(f.close, name)
			continue
		case routes, !needed, link.Attrs().Flags&net.FlagLoopback != 0, !opened && (len(own) == 0 || isOn(forwardingOf(name))):
			continue
		default:
			// With br_netfilter, what one of the host's own bridges switches passes here too.
			drops = append(drops, newRule(confineChain, label+name, comesFromIndex(index), goesTo(isNot, name), drop))
			confine = append(confine, confineRule(name))
		}
		if !isOn(forwardingOf(name)) {
			f.open = append(f.open, name)
		}
	}
	var wanted []netlink.Rule
	if len(drops) > 0 {
		// A host with VRFs moves its rule for local addresses to the end, and must stay reachable.
		f.wantsFilter, wanted = slices.Concat(accepts, drops), slices.Concat(allow, []netlink.Rule{lookupRule(unix.RT_TABLE_LOCAL, nil)}, confine)
	}
	f.addRules, f.deleteRules = without(wanted, rules), without(rules, wanted)
	return f, nil
}

// syncForwarding makes the host forward what the bridges need and no more. No interface
// is open without its rules, wherever a crash cuts this short.
func (b *Bridge) syncForwarding() error {
	var f *forwarding
	err := b.editFirewall(func(fw *firewall) (err error) {
		if f, err = readForwarding(fw); err != nil {
			return err
		}
		if err := setForwarding(f.close, false); err != nil {
			return err
		}
		if isOn(allForwarding) { // Another program may have turned it on just now.
			f.open = append(f.open, f.close...)
		}
		if !f.filterIsRight() {
			fw.DelTable(fw.AddTable(confineChain.Table))
			if len(f.wantsFilter) > 0 {
				fw.AddTable(confineChain.Table)
				fw.AddChain(confineChain)
			}
			for _, rule := range f.wantsFilter {
				fw.AddRule(rule)
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("confine IP forwarding: %w", err)
	}
	for _, rule := range f.addRules {
		if err := netlink.RuleAdd(&rule); err != nil {
			return fmt.Errorf("add a routing rule (does the kernel have policy routing?): %w", err)
		}
	}
	for _, rule := range slices.Backward(f.deleteRules) {
		if err := netlink.RuleDel(&rule); err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("delete a routing rule: %w", err)
		}
	}
	return setForwarding(f.open, true)
}

func setForwarding(links []string, on bool) error {
	for _, link := range links {
		if err := set(forwardingOf(link), on); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}

// isTroupes reports whether a link is the bridge of any node.
func isTroupes(link netlink.Link) bool {
	return bytes.Equal(link.Attrs().HardwareAddr, bridgeMAC(link.Attrs().Name))
}

// routingRule is marked as the kernel's, because systemd-networkd deletes any other that it did not make.
func routingRule(priority int) netlink.Rule {
	rule := netlink.NewRule()
	rule.Family, rule.Priority, rule.Protocol = netlink.FAMILY_V4, priority, unix.RTPROT_KERNEL
	return *rule
}

func lookupRule(table int, to *net.IPNet) netlink.Rule {
	rule := routingRule(allowPriority)
	rule.Table, rule.Dst = table, to
	return rule
}

func confineRule(link string) netlink.Rule {
	rule := routingRule(confinePriority)
	rule.IifName, rule.Type = link, unix.FR_ACT_BLACKHOLE
	return rule
}

// without returns the rules that are not among the others.
func without(rules, others []netlink.Rule) []netlink.Rule {
	return slices.DeleteFunc(slices.Clone(rules), func(a netlink.Rule) bool {
		return slices.ContainsFunc(others, func(b netlink.Rule) bool { return a.IifName == b.IifName && a.Dst.String() == b.Dst.String() })
	})
}
