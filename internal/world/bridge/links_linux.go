package bridge

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

const (
	// vethPrefix and an address in hex name the host's end of an allocation's
	// link. The kernel keeps names unique, and so addresses too.
	vethPrefix = "troupe"
	innerName  = "eth0"
	defaultMTU = 1500
	// nomadsBridge stays when Nomad's client stops, and has the same default subnet as Troupe's.
	nomadsBridge = "nomad"
)

// links is a snapshot of the host's interfaces, including those of other nodes.
type links struct {
	byName   map[string]netlink.Link
	bridge   netlink.Link // Nil if there is none of Troupe's.
	attached map[owner]veth
}

type veth struct {
	netlink.Link
	address netip.Addr
}

func (b *Bridge) listLinks() (*links, error) {
	all, err := dump(netlink.LinkList)
	if err != nil {
		return nil, fmt.Errorf("list network interfaces: %w", err)
	}
	l := &links{byName: map[string]netlink.Link{}, attached: map[owner]veth{}}
	for _, link := range all {
		attrs := link.Attrs()
		l.byName[attrs.Name] = link
		if attrs.Name == b.Name && isTroupes(link) {
			l.bridge = link
		}
		name, o, labelled := strings.Cut(attrs.Alias, " ")
		if address, ok := vethAddress(attrs.Name); ok && labelled && name == b.Name {
			l.attached[owner(o)] = veth{link, address}
		}
	}
	return l, nil
}

func (b *Bridge) linkOwners() ([]owner, error) {
	l, err := b.listLinks()
	if err != nil {
		return nil, err
	}
	return slices.Collect(maps.Keys(l.attached)), nil
}

func (b *Bridge) conflict() error {
	l, err := b.listLinks()
	if err != nil {
		return err
	}
	return b.checkUsable(l)
}

// checkUsable refuses a name or a subnet that something else on the host has.
func (b *Bridge) checkUsable(l *links) error {
	if l.bridge == nil && l.byName[b.Name] != nil {
		return errors.New("the host has an interface of that name that is not Troupe's; configure another name for the bridge")
	}
	addresses, err := hostAddresses()
	if err != nil {
		return err
	}
	for _, a := range addresses {
		ones, _ := a.Mask.Size()
		used := netip.PrefixFrom(fromIP(a.IP), ones).Masked()
		switch onBridge := l.bridge != nil && a.LinkIndex == l.bridge.Attrs().Index; {
		case onBridge && used != b.Subnet:
			return fmt.Errorf("it is in use with the subnet %s, not %s; configure that subnet, or another name for the bridge", used, b.Subnet)
		case l.bridge == nil && used.Overlaps(b.Subnet) && a.Label == nomadsBridge:
			return fmt.Errorf("its subnet %s overlaps %s of Nomad's bridge; once Nomad's client has stopped, remove that with `ip link del %s`, "+
				"or else configure another subnet for the bridge", b.Subnet, used, nomadsBridge)
		case l.bridge == nil && used.Overlaps(b.Subnet):
			return fmt.Errorf("its subnet %s overlaps %s of interface %s; configure another subnet for the bridge", b.Subnet, used, a.Label)
		}
	}
	return nil
}

func (b *Bridge) ensureBridge(l *links) error {
	if l.bridge == nil {
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.HardwareAddr = b.Name, bridgeMAC(b.Name)
		l.bridge = &netlink.Bridge{LinkAttrs: attrs}
		if err := netlink.LinkAdd(l.bridge); err != nil {
			return err
		}
	}
	// Otherwise a task could advertise itself as the host's IPv6 router.
	if err := set("ipv6/conf/"+b.Name+"/disable_ipv6", true); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if err := netlink.AddrReplace(l.bridge, b.linkAddress(b.Gateway())); err != nil {
		return err
	}
	return netlink.LinkSetUp(l.bridge)
}

// connect joins ns to the bridge, and records that in l. Each step can be repeated.
func (b *Bridge) connect(o owner, ns *os.File, l *links) (netip.Addr, error) {
	inner, err := netlink.NewHandleAt(netns.NsHandle(ns.Fd()), unix.NETLINK_ROUTE)
	if err != nil {
		return netip.Addr{}, err
	}
	defer inner.Close()

	v, ok := l.attached[o]
	if !ok || !peerIsIn(v.Link, ns) {
		// One end of an earlier veth pair may be left over.
		if orphan, err := inner.LinkByName(innerName); err == nil {
			_ = inner.LinkDel(orphan) // If it stays, addVeth fails.
		}
		if err := deleteLink(v.Link); err != nil {
			return netip.Addr{}, err
		}
		if v, err = b.addVeth(o, ns, l); err != nil {
			return netip.Addr{}, err
		}
		l.attached[o] = v
	}
	loopback, err := inner.LinkByName("lo")
	if err != nil {
		return netip.Addr{}, err
	}
	eth, err := inner.LinkByName(innerName)
	if err != nil {
		return netip.Addr{}, err
	}
	return v.address, errors.Join(
		netlink.LinkSetMaster(v.Link, l.bridge),
		netlink.LinkSetHairpin(v.Link, true), // Lets an allocation reach its own mapped port.
		netlink.LinkSetUp(v.Link),
		inner.LinkSetUp(loopback),
		inner.AddrReplace(eth, b.linkAddress(v.address)),
		inner.LinkSetUp(eth),
		inner.RouteReplace(&netlink.Route{LinkIndex: eth.Attrs().Index, Gw: b.Gateway().AsSlice()}),
	)
}

func (b *Bridge) addVeth(o owner, ns *os.File, l *links) (veth, error) {
	address, err := b.freeAddress(o, l)
	if err != nil {
		return veth{}, err
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU = vethName(address), uplinkMTU(l)
	pair := netlink.NewVeth(attrs)
	pair.PeerName, pair.PeerNamespace = innerName, netlink.NsFd(ns.Fd())
	// An address keeps its MAC from one owner to the next, so no ARP cache goes stale.
	pair.PeerHardwareAddr = append(net.HardwareAddr{0x02, 0x74}, address.AsSlice()...)
	if err := netlink.LinkAdd(pair); err != nil {
		return veth{}, err
	}
	return veth{pair, address}, netlink.LinkSetAlias(pair, b.Name+" "+string(o))
}

// freeAddress starts its search at a hash of the owner. So an allocation tends
// to get its address back after a reboot, and a freed one is not soon reused.
func (b *Bridge) freeAddress(o owner, l *links) (netip.Addr, error) {
	const reserved = 3 // The network's, the gateway's and the broadcast address.
	count := uint32(1)<<(32-b.Subnet.Bits()) - reserved
	first := binary.BigEndian.Uint32(b.Gateway().Next().AsSlice())
	start := crc32.ChecksumIEEE([]byte(o)) % count
	for i := range count {
		address := fromIP(binary.BigEndian.AppendUint32(nil, first+(start+i)%count))
		if l.byName[vethName(address)] == nil {
			return address, nil
		}
	}
	return netip.Addr{}, fmt.Errorf("all %d addresses of %s are taken; stop an allocation, or configure a larger subnet", count, b.Subnet)
}

// uplinkMTU keeps an allocation's packets small enough for the default route.
func uplinkMTU(l *links) int {
	mtu := defaultMTU
	defaults, _ := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{}, netlink.RT_FILTER_DST)
	for _, route := range defaults {
		for _, link := range l.byName {
			if link.Attrs().Index == route.LinkIndex {
				mtu = min(mtu, link.Attrs().MTU)
			}
		}
	}
	return mtu
}

// deleteLink accepts nil, and a link that has gone by itself.
func deleteLink(link netlink.Link) error {
	if link == nil {
		return nil
	}
	if err := netlink.LinkDel(link); err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("delete interface %s: %w", link.Attrs().Name, err)
	}
	return nil
}

// bridgeMAC marks a bridge as Troupe's from the instant of its creation, and
// keeps the gateway's MAC from changing as links come and go.
func bridgeMAC(name string) net.HardwareAddr {
	return binary.BigEndian.AppendUint32([]byte{0x02, 0x54}, crc32.ChecksumIEEE([]byte(name)))
}

func (b *Bridge) linkAddress(ip netip.Addr) *netlink.Addr {
	return &netlink.Addr{IPNet: &net.IPNet{IP: ip.AsSlice(), Mask: net.CIDRMask(b.Subnet.Bits(), 32)}}
}

func vethName(address netip.Addr) string { return vethPrefix + hex.EncodeToString(address.AsSlice()) }

func vethAddress(name string) (netip.Addr, bool) {
	digits, ok := strings.CutPrefix(name, vethPrefix)
	ip, err := hex.DecodeString(digits)
	return fromIP(ip), ok && err == nil && len(ip) == net.IPv4len
}

func fromIP(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}

func hostAddresses() ([]netlink.Addr, error) {
	return dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_V4) })
}

// dump repeats a netlink listing that a concurrent change has interrupted.
func dump[T any](list func() (T, error)) (result T, err error) {
	for range 20 {
		if result, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return result, err
}
