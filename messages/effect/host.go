package effect

import (
	"time"

	"github.com/troupe/troupe/messages"
)

var hostEffects = []Effect{
	ClaimPorts{}, PrepareAlloc{}, InheritData{}, WatchNetwork{}, WatchAddress{}, CheckAddress{}, ReleaseAlloc{},
	RemoveAlloc{}, ListAllocs{}, WatchKeeper{}, OpenSocket{}, WatchSocket{}, CloseSocket{}, NextLaunch{}, ReadAttributes{},
}

// ClaimPorts reserves host ports for an allocation, in place of those it held
// before, all or none. The claim holds against other allocations and other
// nodes on the machine until ReleaseAlloc.
type ClaimPorts struct {
	returns[PortsClaimed]
	Alloc messages.AllocID
	Ports []messages.HostPort
	// Fixed are the port numbers that the job or its scheduler has chosen. A program that holds
	// only the UDP port does not make those taken.
	Fixed []int `json:",omitempty"`
	// Adopt says that the allocation held these ports before, so its own tasks
	// may be listening on them. It does not fail.
	Adopt bool `json:",omitempty"`
}

// Route puts all claims in one lane, so that a new claim cannot overtake the adoption of a port.
func (ClaimPorts) Route() Route { return Route{"ports", Unlimited, noTask} }

// PortsClaimed has a Busy fault if some ports are taken.
type PortsClaimed struct {
	message
	Fault
	Taken []int `json:",omitempty"`
}

// PrepareAlloc makes an allocation's shared directories and, if it asks for one,
// its network namespace. What exists is kept, and the mapped ports become Ports.
type PrepareAlloc struct {
	returns[AllocPrepared]
	Alloc   messages.AllocID
	Network messages.Network // Ports is left out
	Ports   []messages.HostPort
	// Pinned are the ports that name a host network. A bridge maps those on their own address alone.
	Pinned []messages.HostPort `json:",omitempty"`
}

func (e PrepareAlloc) Route() Route { return Route{string(e.Alloc), PreparePool, noTask} }

// InheritData makes an allocation's shared directories, and moves alloc/data and each
// task's local/ there from finished allocations. A directory that holds files is never
// replaced, so the first allocation in From that has files wins. A fault may leave some moved.
type InheritData struct {
	returns[Done]
	Alloc messages.AllocID
	From  []messages.AllocID // the latest first
}

func (e InheritData) Route() Route { return Route{string(e.Alloc), PreparePool, noTask} }

// AllocPrepared carries the allocation's address on the bridge, if it has one.
type AllocPrepared struct {
	message
	Fault
	Address string `json:",omitempty"`
}

// WatchNetwork returns, with a fault, when the firewall no longer has the rules that
// PrepareAlloc made for an allocation on the bridge. Another PrepareAlloc brings them back.
type WatchNetwork struct {
	returns[Done]
	Alloc messages.AllocID
}

func (WatchNetwork) Route() Route { return Route{unordered, Unlimited, noTask} }

// WatchKeeper starts a keeper if there is none and tasks need one, and returns when the keeper
// has died. A fault means that none could be started.
type WatchKeeper struct{ returns[Done] }

func (WatchKeeper) Route() Route { return Route{unordered, Unlimited, noTask} }

// WatchAddress returns when the machine has an address for the node that is not Known.
// If the machine loses its address, the node keeps the last one.
type WatchAddress struct {
	returns[AddressFound]
	Known string
}

func (WatchAddress) Route() Route { return Route{unordered, Unlimited, noTask} }

// AddressFound carries the node's new address.
type AddressFound struct {
	message
	Fault
	Address string `json:",omitempty"`
}

// ReadAttributes asks some sources of the node's attributes. It fails if one does not answer.
type ReadAttributes struct {
	returns[AttributesFound]
	Sources []string
}

func (ReadAttributes) Route() Route { return Route{unordered, Unlimited, noTask} }

// AttributesFound has the last answer of every source that has ever given one, even beside a fault.
type AttributesFound struct {
	message
	Fault
	Reported messages.Reported `json:",omitempty"`
}

// CheckAddress asks whether the machine still has an address. The fault is NotFound if not.
type CheckAddress struct {
	returns[Done]
	Address string
}

func (CheckAddress) Route() Route { return Route{unordered, Unlimited, noTask} }

// ReleaseAlloc frees all that a finished allocation holds apart from its files:
// runs, ports, sockets, network, secrets directories and log pipes. Its logs are
// complete when it returns.
type ReleaseAlloc struct {
	returns[Done]
	Alloc messages.AllocID
}

func (e ReleaseAlloc) Route() Route { return Route{string(e.Alloc), CleanUpPool, noTask} }

// RemoveAlloc does what ReleaseAlloc does, and deletes the files too.
type RemoveAlloc struct {
	returns[Done]
	Alloc messages.AllocID
}

func (e RemoveAlloc) Route() Route { return Route{string(e.Alloc), CleanUpPool, noTask} }

// ListAllocs asks which allocations have anything on this machine: files, runs
// or a network.
type ListAllocs struct{ returns[AllocsFound] }

func (ListAllocs) Route() Route { return Route{unordered, Unlimited, noTask} }

// AllocsFound lists allocations in order. With a fault, the list may be partial.
type AllocsFound struct {
	message
	Fault
	Allocs []messages.AllocID
}

// SocketKind is which of Consul's ports a socket leads to.
type SocketKind string

// The sockets, by their file names in alloc/tmp.
const (
	HTTPSocket SocketKind = "consul_http.sock"
	GRPCSocket SocketKind = "consul_grpc.sock"
)

// SocketRef names a socket of an allocation.
type SocketRef struct {
	Alloc messages.AllocID
	Kind  SocketKind
}

// OpenSocket listens on the socket and relays its connections to Consul. One
// that is listening is left alone. The fault is Fatal if Consul has no such address.
type OpenSocket struct {
	returns[Done]
	Socket SocketRef
}

func (e OpenSocket) Route() Route { return Route{string(e.Socket.Alloc), PreparePool, noTask} }

// WatchSocket returns, with a fault, when the socket no longer listens.
type WatchSocket struct {
	returns[Done]
	Socket SocketRef
}

func (WatchSocket) Route() Route { return Route{unordered, Unlimited, noTask} }

// CloseSocket stops listening and removes the file. It waits up to Grace for the
// connections to end, then cuts them.
type CloseSocket struct {
	returns[SocketClosed]
	Socket SocketRef
	Grace  time.Duration
}

// Route gives each socket a lane, so that an allocation's two close concurrently.
func (e CloseSocket) Route() Route {
	return Route{string(e.Socket.Alloc) + " " + string(e.Socket.Kind), Unlimited, noTask}
}

// SocketClosed says how many connections had to be cut.
type SocketClosed struct {
	message
	Fault
	Cut int `json:",omitempty"`
}

// NextLaunch computes a schedule's launch times from the wall clock.
type NextLaunch struct {
	returns[LaunchTimes]
	Schedule messages.Periodic
	After    int64 // Unix seconds of the last launch; 0 means now
}

func (NextLaunch) Route() Route { return Route{unordered, Unlimited, noTask} }

// LaunchTimes has the launches before and after the present, in Unix seconds.
type LaunchTimes struct {
	message
	Fault
	Now  int64
	Due  int64         `json:",omitempty"` // the latest launch in (After, Now], or 0
	Next int64         `json:",omitempty"` // the first launch after both, or 0 if there is none
	In   time.Duration `json:",omitempty"` // from now until Next
	// FirstMissed and LastMissed span the launches in (After, Due). They are 0 if there is none.
	FirstMissed, LastMissed int64 `json:",omitempty"`
}
