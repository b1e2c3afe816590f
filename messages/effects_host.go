package messages

import "time"

// ClaimPorts reserves host ports for an allocation, in place of those it held
// before, all or none. The claim holds against other allocations and other
// nodes on the machine until ReleaseAlloc. The result is PortsClaimed.
type ClaimPorts struct {
	effect
	Alloc AllocID
	Ports []HostPort
	// Adopt says that the allocation held these ports before, so its own tasks
	// may be listening on them. It does not fail.
	Adopt bool `json:",omitempty"`
}

// Lane puts all claims in one line, so that adopted ports are safe from new claims.
func (ClaimPorts) Lane() string { return "ports" }

// PortsClaimed has a Busy fault if some ports are taken.
type PortsClaimed struct {
	message
	Fault
	Taken []int `json:",omitempty"`
}

// PrepareAlloc makes an allocation's shared directories and, if it asks for one,
// its network namespace. What exists is kept, and the mapped ports become Ports. The
// result is AllocPrepared.
type PrepareAlloc struct {
	effect
	Alloc   AllocID
	Network Network // Ports is left out
	Ports   []HostPort
}

// InheritData makes an allocation's shared directories, and moves alloc/data and each
// task's local/ there from finished allocations. A directory that holds files is never
// replaced, so of several the first with files counts. A fault may leave some moved.
type InheritData struct {
	effect
	Alloc AllocID
	From  []AllocID // the latest first
}

// Lane is the allocation.
func (e InheritData) Lane() string { return string(e.Alloc) }

// AllocPrepared carries the allocation's address on the bridge, if it has one.
type AllocPrepared struct {
	message
	Fault
	Address string `json:",omitempty"`
}

// WatchNetwork returns, with a fault, when the firewall no longer has the rules that
// PrepareAlloc made for an allocation on the bridge. Another PrepareAlloc brings them back.
type WatchNetwork struct {
	effect
	Alloc AllocID
}

// WatchAddress returns when the machine has an address for the node that is not Known.
// A machine that has lost its address keeps the last. The result is AddressFound.
type WatchAddress struct {
	effect
	Known string
}

// AddressFound is the node's address from now on.
type AddressFound struct {
	message
	Fault
	Address string `json:",omitempty"`
}

// CheckAddress asks whether the machine still has an address. The fault is NotFound if not.
type CheckAddress struct {
	effect
	Address string
}

// ReleaseAlloc frees all that a finished allocation holds apart from its files:
// runs, ports, sockets, network, secrets directories and log pipes. Its logs are
// complete when it returns.
type ReleaseAlloc struct {
	effect
	Alloc AllocID
}

// RemoveAlloc does what ReleaseAlloc does, and deletes the files too.
type RemoveAlloc struct {
	effect
	Alloc AllocID
}

// Lane is the allocation.
func (e PrepareAlloc) Lane() string { return string(e.Alloc) }

// Lane is the allocation.
func (e ReleaseAlloc) Lane() string { return string(e.Alloc) }

// Lane is the allocation.
func (e RemoveAlloc) Lane() string { return string(e.Alloc) }

// ListAllocs asks which allocations have anything on this machine: files, runs
// or a network. The result is AllocsFound.
type ListAllocs struct{ effect }

// AllocsFound lists allocations in order. With a fault, the list may be partial.
type AllocsFound struct {
	message
	Fault
	Allocs []AllocID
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
	Alloc AllocID
	Kind  SocketKind
}

// OpenSocket listens on the socket and relays its connections to Consul. One
// that is listening is left alone. The fault is Fatal if Consul has no such address.
type OpenSocket struct {
	effect
	Socket SocketRef
}

// WatchSocket returns, with a fault, when the socket no longer listens.
type WatchSocket struct {
	effect
	Socket SocketRef
}

// CloseSocket stops listening and removes the file. It waits up to Grace for the
// connections to end, then cuts them. The result is SocketClosed.
type CloseSocket struct {
	effect
	Socket SocketRef
	Grace  time.Duration
}

// SocketClosed says how many connections had to be cut.
type SocketClosed struct {
	message
	Fault
	Cut int `json:",omitempty"`
}

// Lane is the allocation.
func (e OpenSocket) Lane() string { return string(e.Socket.Alloc) }

// Lane is the socket, so that an allocation's two close side by side.
func (e CloseSocket) Lane() string { return string(e.Socket.Alloc) + " " + string(e.Socket.Kind) }

// NextLaunch asks the wall clock about a schedule. The result is LaunchTimes.
type NextLaunch struct {
	effect
	Schedule Periodic
	After    int64 // Unix seconds of the last launch; 0 means now
}

// LaunchTimes places the present in a schedule, in Unix seconds.
type LaunchTimes struct {
	message
	Fault
	Now  int64
	Due  int64         `json:",omitempty"` // the latest launch in (After, Now], or 0
	Next int64         `json:",omitempty"` // the first launch after both, or 0 if there is none
	In   time.Duration `json:",omitempty"` // from now until Next
}
