package effect

import (
	"time"

	"github.com/troupe/troupe/messages"
)

var clusterEffects = []Effect{
	Connect{}, RegisterNode{}, Heartbeat{}, WatchAllocs{}, FetchAllocs{}, WatchRemoteAlloc{}, UpdateAllocs{}, SyncServices{},
	FindRemoteInstances{}, MigrateData{},
}

// Connect opens the node's one connection to Nomad's servers, in place of the one that it had. All
// other calls use that, and are Unreachable once it has broken.
type Connect struct {
	returns[Done]
	Server string // HOST:PORT
}

func (Connect) Route() Route { return Route{"cluster contact", Unlimited, noTask} }

// NodeCredential is what a node shows to register. Which one the servers take depends on
// their version, and on whether they know the node.
type NodeCredential string

// The credentials.
const (
	NodeIdentity NodeCredential = "identity" // what the servers have signed for it, or else its secret
	NodeSecret   NodeCredential = "secret"
	Introduction NodeCredential = "introduction" // the operator's introduction token, or none
)

// RegisterNode tells the servers the node's facts. It changes nothing else of a node that they know.
type RegisterNode struct {
	returns[Contact]
	Node messages.Node
	// Unhealthy says why each of these drivers cannot start a task now.
	Unhealthy map[string]string `json:",omitempty"`
	As        NodeCredential
}

func (RegisterNode) Route() Route { return Route{"cluster contact", Unlimited, noTask} }

// Heartbeat says that the node is ready. The fault is NotFound or Denied if it has to register again.
type Heartbeat struct{ returns[Contact] }

func (Heartbeat) Route() Route { return Route{"cluster contact", Unlimited, noTask} }

// Contact is the leader's answer to a node.
type Contact struct {
	message
	Fault
	// TTL is how long the servers wait for the next heartbeat, before their grace begins.
	TTL     time.Duration `json:",omitempty"`
	Servers []string      `json:",omitempty"` // sorted
	// Index is that of a registration in the servers' log, and so is above all that they have shown before.
	Index uint64 `json:",omitempty"`
	// Created is the index at which the servers made their record of the node, or 0 if they will not say.
	// It stays the same for as long as they know the node. Like Index, it comes only with a registration.
	Created uint64 `json:",omitempty"`
}

// WatchAllocs lists the allocations that the servers have for the node. With an Index, any server
// answers once it has a higher one, or after some minutes. Without, the leader answers at once.
type WatchAllocs struct {
	returns[AllocsListed]
	Index uint64 `json:",omitempty"`
}

func (WatchAllocs) Route() Route { return Route{unordered, Unlimited, noTask} }

// AllocsListed has the generation of each allocation, which grows when a scheduler changes that.
// Index is that of the latest change to one of them, so it can be lower after a collection.
// If there is none, it is that of the latest change to any allocation in the cluster, a collection included.
type AllocsListed struct {
	message
	Fault
	Index  uint64                      `json:",omitempty"`
	Allocs map[messages.AllocID]uint64 `json:",omitempty"`
}

// FetchAllocs reads allocations from any server, which first waits a while to reach Generation.
// The answer may leave some out, or show an earlier generation.
type FetchAllocs struct {
	returns[AllocsFetched]
	IDs        []messages.AllocID
	Generation uint64
}

func (FetchAllocs) Route() Route { return Route{unordered, Unlimited, noTask} }

// AllocsFetched has the allocations, and once each of the specs that they name. The world
// holds the specs' sources and credentials for the commit that saves them.
type AllocsFetched struct {
	message
	Fault
	Allocs []ServerAlloc   `json:",omitempty"`
	Specs  []*messages.Job `json:",omitempty"`
}

func (r *AllocsFetched) texts() []*string {
	texts := r.Fault.texts()
	for i := range r.Allocs {
		texts = append(texts, &r.Allocs[i].Refusal)
	}
	return texts
}

// ServerAlloc is an allocation as the servers have it. One that is to run has a Spec, and any other a Stop.
type ServerAlloc struct {
	messages.Assignment
	// State is what the servers believe. Besides the node's own states, it may be "lost" or "unknown".
	State messages.AllocState
	// After lists the allocations that must end before it starts. They may be on other nodes.
	After []messages.AllocID `json:",omitempty"`
	// Drained says that it is stopped to move it off a node that is being drained.
	Drained bool `json:",omitempty"`
	// StopAfter is how long it may run while no server answers. 0 is for ever.
	StopAfter time.Duration `json:",omitempty"`
}

// WatchRemoteAlloc asks whether an allocation of another node has ended. Index is as in WatchAllocs.
type WatchRemoteAlloc struct {
	returns[RemoteAllocFound]
	Alloc messages.AllocID
	Index uint64 `json:",omitempty"`
}

func (WatchRemoteAlloc) Route() Route { return Route{unordered, Unlimited, noTask} }

// RemoteAllocFound counts an allocation as ended also if its node is out of reach, or if the servers no longer have it.
type RemoteAllocFound struct {
	message
	Fault
	Ended bool   `json:",omitempty"`
	Index uint64 `json:",omitempty"`
}

// UpdateAllocs tells the servers the whole state of some allocations. They refuse while they hold the node to be down.
type UpdateAllocs struct {
	returns[AllocsUpdated]
	Allocs []AllocUpdate
}

func (UpdateAllocs) Route() Route { return Route{"cluster updates", Unlimited, noTask} }

// AllocsUpdated has the Index of the write. The servers accept an update of an allocation that they do not have, and ignore it.
type AllocsUpdated struct {
	message
	Fault
	Index uint64 `json:",omitempty"`
}

// AllocUpdate is the state of an allocation, for the servers.
type AllocUpdate struct {
	ID      messages.AllocID
	State   messages.AllocState
	Reason  string          `json:",omitempty"`
	Health  messages.Health `json:",omitempty"` // empty leaves their verdict as it is
	Address string          `json:",omitempty"` // on the bridge
	Tasks   []TaskUpdate    `json:",omitempty"`
}

// TaskUpdate is the state of a task, for the servers.
type TaskUpdate struct {
	Name                               string
	Phase                              messages.TaskPhase
	Failed                             bool             `json:",omitempty"`
	Restarts                           int              `json:",omitempty"`
	StartedAt, FinishedAt, RestartedAt messages.Time    `json:",omitempty"`
	Events                             []messages.Event `json:",omitempty"`
}

// SyncServices registers and removes built-in services of one allocation with the servers.
// One that is not there to remove is no fault.
type SyncServices struct {
	returns[Done]
	Alloc    messages.AllocID
	Job      messages.JobKey
	Register []messages.Endpoint `json:",omitempty"`
	Remove   []string            `json:",omitempty"`
}

func (e SyncServices) Route() Route {
	return Route{"services of " + string(e.Alloc), Unlimited, noTask}
}

// FindRemoteInstances asks which of some built-in services another node has registered. The servers know nothing of their checks.
type FindRemoteInstances struct {
	returns[InstancesFound]
	Namespace string
	Services  []string
}

func (FindRemoteInstances) Route() Route { return Route{unordered, Unlimited, noTask} }

// MigrateData is InheritData from an allocation on another node. It keeps alloc/data, and local/ of the Tasks.
// A fault leaves nothing of the data, unless it is NodeTrouble. After a success it does not fetch again.
type MigrateData struct {
	returns[Done]
	Alloc, From messages.AllocID
	Tasks       []string
}

func (e MigrateData) Route() Route { return Route{string(e.Alloc), DownloadPool, noTask} }
