package messages

import (
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Node is what actors know about their machine and its configuration. Only its
// address, its meta and what is Reported can change in the life of an agent process.
type Node struct {
	ID         string
	Name       string
	Datacenter string
	Region     string
	Class      string            `json:",omitempty"`
	Pool       string            `json:",omitempty"`
	BootID     string            // differs after a reboot
	Attributes map[string]string // ${attr.NAME}
	Meta       map[string]string // ${meta.NAME}

	// MetaChanges are already part of Meta. While there are any, BaseMeta is what was configured.
	MetaChanges MetaChanges
	BaseMeta    map[string]string `json:",omitempty"`

	// Reported is the part of Attributes that Consul, Vault and the drivers have given, when a job last needed it.
	Reported Reported `json:",omitempty"`

	AllocDir     string                // absolute; holds one directory for each allocation
	Address      string                // where ports are bound and advertised
	HostNetworks map[string]string     `json:",omitempty"` // name to address
	HostVolumes  map[string]HostVolume `json:",omitempty"`
	MinPort      int                   // the range of dynamic ports, both ends included
	MaxPort      int
	Drivers      map[string]DriverTraits

	// MemoryMB is the memory that allocations share, or 0 if that is not known. Overcommit lets them ask for more.
	MemoryMB   int  `json:",omitempty"`
	Overcommit bool `json:",omitempty"`

	// FollowAddress says that Address was found on the machine and not configured, so it may change.
	FollowAddress bool `json:",omitempty"`

	// ConsulEnv tells a Connect-native task on the host's network how to reach
	// Consul: CONSUL_HTTP_ADDR, CONSUL_HTTP_SSL and the like, and no credential.
	ConsulEnv map[string]string `json:",omitempty"`
	// ConsulConnections is the most connections that the node opens to Consul.
	ConsulConnections int
	// VaultToken says that the node has a Vault token of its own to renew.
	VaultToken bool `json:",omitempty"`
	// VaultPoll is how often a secret without a lease is read again.
	VaultPoll time.Duration

	// Servers are the configured RPC addresses of the Nomad servers that the node joins.
	Servers []string `json:",omitempty"`
	// HTTPAddress is the IP:PORT on which a joined node serves sticky data, if it does.
	HTTPAddress string `json:",omitempty"`

	// TaskAPI says that tasks with an identity get a socket to their scheduler.
	TaskAPI bool `json:",omitempty"`

	// KeepFor is how long a finished allocation or a dead job is kept.
	KeepFor time.Duration
	// KeepImages is how long an image that a driver has fetched is kept after its last use.
	KeepImages time.Duration
	// KeepAllocs is the most replaced allocations that a job keeps, and the most
	// dead children that a periodic or parameterized job keeps.
	KeepAllocs int
}

// Joined reports whether the node is a client of a Nomad cluster.
func (n Node) Joined() bool { return len(n.Servers) > 0 }

// PeerAddress returns HTTPAddress as other nodes reach it, or "" if they cannot.
func (n Node) PeerAddress() string {
	listener, err := netip.ParseAddrPort(n.HTTPAddress)
	own, _ := netip.ParseAddr(n.Address)
	switch {
	case err != nil, listener.Addr().IsLoopback() && !own.IsLoopback():
		return ""
	case listener.Addr().IsUnspecified():
		return netip.AddrPortFrom(own, listener.Port()).String()
	}
	return n.HTTPAddress
}

// AddressAttribute is the attribute that holds the node's address.
const AddressAttribute = "unique.network.ip-address"

// WithAddress returns the node at another address. The receiver's attributes stay as they are.
func (n Node) WithAddress(address string) Node {
	attributes := map[string]string{}
	maps.Copy(attributes, n.Attributes)
	attributes[AddressAttribute] = address
	n.Address, n.Attributes = address, attributes
	return n
}

// Reported holds attributes by their source: "bridge", "consul", "vault" or "driver.NAME".
type Reported map[string]map[string]string

// WithReported returns the node with these sources' attributes in place of their earlier ones. The receiver stays as it is.
func (n Node) WithReported(reported Reported) Node {
	if len(reported) == 0 {
		return n
	}
	attributes, all := map[string]string{}, Reported{}
	maps.Copy(attributes, n.Attributes)
	maps.Copy(all, n.Reported)
	for source, now := range reported { // in any order
		for name := range all[source] { // in any order
			delete(attributes, name)
		}
		maps.Copy(attributes, now)
		all[source] = now
	}
	n.Attributes, n.Reported = attributes, all
	return n
}

// HostVolume is a host path that jobs may mount.
type HostVolume struct {
	Path     string
	ReadOnly bool
}

// DriverTraits is what the actors and the world know about a driver. Package driver documents each trait.
type DriverTraits struct {
	Isolated    bool   `json:",omitempty"` // tasks see /alloc, /local and /secrets
	Image       bool   `json:",omitempty"` // tasks get none of the host's environment
	ImageUser   bool   `json:",omitempty"` // a task's user is one of its image, and not of the host
	DefaultUser string `json:",omitempty"`
	StopSignal  Signal `json:",omitempty"`
	EnvoyImage  bool   `json:",omitempty"`
	QuickStart  bool   `json:",omitempty"`

	LimitsMemory bool `json:",omitempty"`
}

// AllocID is an allocation's id, usually a UUID. It is safe as a file name.
type AllocID string

// Short returns the first eight characters, as people see them.
func (id AllocID) Short() string { return string(id[:min(len(id), 8)]) }

// TaskRef names a task of an allocation.
type TaskRef struct {
	Alloc AllocID
	Name  string
}

func (t TaskRef) String() string { return string(t.Alloc) + "/" + t.Name }

// Placement says which allocation something is, and where it lives.
type Placement struct {
	ID      AllocID
	Job     JobKey
	Group   string
	Index   int
	Ports   []HostPort `json:",omitempty"`
	Address string     `json:",omitempty"` // on the bridge

	// These are as in Assignment.
	ServicePrefix string           `json:",omitempty"`
	Cores         map[string][]int `json:",omitempty"`
}

// CPUSet lists the cores that a task is pinned to, as the kernel and Nomad do: "0-2,5". It is empty if there are none.
func (p Placement) CPUSet(task string) string {
	var ranges []string
	for rest := slices.Compact(slices.Sorted(slices.Values(p.Cores[task]))); len(rest) > 0; {
		text, length := strconv.Itoa(rest[0]), 1
		for length < len(rest) && rest[length] == rest[0]+length {
			length++
		}
		if length > 1 {
			text += "-" + strconv.Itoa(rest[length-1])
		}
		ranges, rest = append(ranges, text), rest[length:]
	}
	return strings.Join(ranges, ",")
}

// HostPort is a port that an allocation holds.
type HostPort struct {
	Label string
	Task  string `json:",omitempty"` // as in Port
	IP    string
	Port  int
	To    int // the port inside; equal to Port if nothing is mapped
}

// Port finds a port by its label, as the given task sees it. The task's own
// ports hide the group's. An empty task means the group.
func (p Placement) Port(task, label string) (found HostPort, ok bool) {
	for _, port := range p.Ports {
		if port.Label == label && (port.Task == task || port.Task == "" && !ok) {
			found, ok = port, true
		}
	}
	return found, ok
}
