// Package bridge gives each allocation a network namespace on a Linux bridge,
// with mapped ports and outbound NAT. It serves IPv4.
//
// All state is in the kernel, labelled with its owner, so a restarted node finds what
// it created and several nodes can share one bridge. The bridge and its firewall rules
// are created with the first allocation, and removed with the last. A host that
// did not forward IP packets forwards only those of a bridge, and only for that long.
package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/troupe/troupe/internal/text/lazy"
)

// The defaults for a [Config].
const (
	DefaultName   = "troupe0"
	DefaultSubnet = "172.26.64.0/20"
)

// Config describes one node's use of a bridge.
type Config struct {
	// NodeID distinguishes this node's allocations from those of other nodes on the bridge.
	NodeID string
	// Dir is the absolute path where namespaces are bind-mounted. It is made when needed.
	Dir string
	// Name is the name of the bridge interface. The default is [DefaultName].
	Name string
	// Subnet holds the bridge's address, which is its first, and those of the
	// allocations. The default is [DefaultSubnet].
	Subnet netip.Prefix
	// AllAddresses widens ports to all of the host's addresses, and not only to loopback.
	AllAddresses bool
	// Reserved are addresses to which no port is widened.
	Reserved []netip.Addr
}

// PortMap sends TCP and UDP from a port of the host to a port of an allocation. If a program of the
// host holds the UDP port at the first Setup, it keeps that.
type PortMap struct {
	// HostIP is the address that answers. The zero value and 0.0.0.0 mean all of
	// the host's. Only the host itself can reach a loopback address.
	HostIP   netip.Addr
	HostPort int
	// To is the port in the allocation. Zero means HostPort.
	To int
	// Widen makes 127.0.0.1 answer too, or all addresses, unless the port is in use there.
	Widen bool
}

// Bridge manages one node's allocations. It is safe for concurrent use.
type Bridge struct {
	Config // with its defaults filled in

	mapped  map[owner][]mapping // each allocation's ports at its last Setup; guarded by locked
	watches watches
}

var (
	validID   = lazy.Regexp(`^[\w.-]+$`)
	validName = lazy.Regexp(`^\w[\w.-]*$`)
)

const (
	maxIDLength   = 100 // Two must fit in a link's alias and in a rule's comment.
	maxNameLength = 15
)

// New checks the configuration. It touches nothing and needs no privilege.
func New(config Config) (*Bridge, error) {
	b := &Bridge{Config: config, mapped: map[owner][]mapping{}}
	b.Name = cmp.Or(b.Name, DefaultName)
	b.Subnet = cmp.Or(b.Subnet, netip.MustParsePrefix(DefaultSubnet)).Masked()
	switch {
	case config.Dir == "":
		return nil, errors.New("a bridge needs a directory for its network namespaces")
	case len(b.Name) > maxNameLength || !validName().MatchString(b.Name):
		return nil, fmt.Errorf("%q cannot name a bridge: use up to %d letters, digits and dashes", b.Name, maxNameLength)
	case !b.Subnet.Addr().Is4() || !b.Subnet.Addr().IsGlobalUnicast() || b.Subnet.Bits() < 8 || b.Subnet.Bits() > 30:
		return nil, fmt.Errorf("a bridge cannot use the subnet %s: give an IPv4 range from /8 to /30, such as %s", config.Subnet, DefaultSubnet)
	}
	if err := checkID("node", b.NodeID); err != nil {
		return nil, err
	}
	return b, nil
}

// Gateway returns the host's address on the bridge.
func (b *Bridge) Gateway() netip.Addr { return b.Subnet.Addr().Next() }

// PluginAttribute begins the names of the attributes by which a node tells Nomad's servers that it has a CNI plugin.
const PluginAttribute = "plugins.cni.version."

// Check reports whether something else on the host has the bridge's name or subnet. It changes nothing.
func (b *Bridge) Check() error {
	if err := b.conflict(); err != nil {
		return fmt.Errorf("bridge %s: %w", b.Name, err)
	}
	return nil
}

// Setup gives an allocation a namespace on the bridge with exactly these ports, and returns its address.
// It keeps whatever exists already, the address and open connections included,
// and makes what is missing. A first Setup that fails leaves nothing behind.
func (b *Bridge) Setup(allocID string, ports []PortMap) (address netip.Addr, err error) {
	if err := checkID("allocation", allocID); err != nil {
		return address, err
	}
	mappings, err := b.checkPorts(ports)
	if err == nil {
		err = Available()
	}
	if err == nil {
		err = locked(func() (err error) {
			address, err = b.setup(b.owner(allocID), mappings)
			return err
		})
	}
	if err != nil {
		return netip.Addr{}, fmt.Errorf("attach allocation %s to bridge %s: %w", allocID, b.Name, err)
	}
	return address, nil
}

// Teardown removes whatever is left of an allocation's network, if anything is.
func (b *Bridge) Teardown(allocID string) error {
	if err := checkID("allocation", allocID); err != nil {
		return err
	}
	err := Available()
	if err == nil {
		err = locked(func() error { return b.detach(b.owner(allocID)) })
	} else if _, statErr := os.Lstat(b.NetnsPath(allocID)); errors.Is(statErr, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("detach allocation %s from bridge %s: %w", allocID, b.Name, err)
	}
	return nil
}

// List returns, in order, the ids of this node's allocations that have anything
// to tear down. It needs no privilege.
func (b *Bridge) List() ([]string, error) {
	files, err := os.ReadDir(b.Dir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("list network namespaces: %w", err)
	}
	owners, err := b.linkOwners()
	if err != nil {
		return nil, fmt.Errorf("list the links of bridge %s: %w", b.Name, err)
	}
	for _, file := range files {
		owners = append(owners, owner(file.Name()))
	}
	var ids []string
	for _, o := range owners {
		if id, ours := strings.CutSuffix(string(o), "@"+b.NodeID); ours {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

// owner is "allocation@node", the label on a namespace's file, link and rules.
type owner string

func (b *Bridge) owner(allocID string) owner { return owner(allocID + "@" + b.NodeID) }

// NetnsPath returns the file of an allocation's namespace, which need not exist.
func (b *Bridge) NetnsPath(allocID string) string { return b.netnsPath(b.owner(allocID)) }

func (b *Bridge) netnsPath(o owner) string { return filepath.Join(b.Dir, string(o)) }

func checkID(kind, id string) error {
	if len(id) > maxIDLength || !validID().MatchString(id) {
		return fmt.Errorf("the %s id %q cannot be used on a bridge: use up to %d letters, digits and dashes", kind, id, maxIDLength)
	}
	return nil
}

// mapping is one protocol of a checked PortMap, on one address.
type mapping struct {
	host     netip.AddrPort
	protocol byte
	to       uint16
	optional bool // It is left out if something else has the port.
}

func (b *Bridge) checkPorts(ports []PortMap) ([]mapping, error) {
	var mappings, widened []mapping
	both := func(ip netip.Addr, p PortMap, optional bool) []mapping {
		host, to := netip.AddrPortFrom(ip, uint16(p.HostPort)), uint16(cmp.Or(p.To, p.HostPort))
		return []mapping{{host, syscall.IPPROTO_TCP, to, optional}, {host, syscall.IPPROTO_UDP, to, true}}
	}
	wider := []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
	if b.AllAddresses {
		wider = append(wider, netip.IPv4Unspecified())
	}
	for _, p := range ports {
		ip, to := cmp.Or(p.HostIP.Unmap(), netip.IPv4Unspecified()), cmp.Or(p.To, p.HostPort)
		if !ip.Is4() {
			return nil, fmt.Errorf("port %d is on %s, but a bridge maps only IPv4; give the node an IPv4 address, or use the host's network", p.HostPort, ip)
		}
		if min(p.HostPort, to) < 1 || max(p.HostPort, to) > 65535 {
			return nil, fmt.Errorf("cannot map port %d to %d: ports go from 1 to 65535", p.HostPort, to)
		}
		own := both(ip, p, false)
		if slices.ContainsFunc(mappings, func(other mapping) bool { return b.collide(own[0].host, other.host) }) {
			return nil, fmt.Errorf("host port %d is mapped twice", p.HostPort)
		}
		mappings = append(mappings, own...)
		for _, other := range wider {
			if p.Widen && other != ip && !slices.Contains(b.Reserved, other) {
				widened = append(widened, both(other, p, true)...)
			}
		}
	}
	return append(mappings, widened...), nil
}

// collide reports whether a packet could be for both.
func (b *Bridge) collide(x, y netip.AddrPort) bool {
	covers := func(all, one netip.Addr) bool { return all.IsUnspecified() && !slices.Contains(b.Reserved, one) }
	return x.Port() == y.Port() && (x.Addr() == y.Addr() || covers(x.Addr(), y.Addr()) || covers(y.Addr(), x.Addr()))
}
