package effect

import (
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/messages"
)

var consulEffects = []Effect{
	RegisterService{}, DeregisterService{}, ListServices{}, ListChecks{}, ReadCheckOutput{}, UpdateCheck{}, WriteConfigEntry{}, ReadFacts{}, FindInstances{},
	CreateIdentity{}, CheckIdentity{}, RevokeIdentity{}, Bootstrap{},
}

// RegisterService puts a service and all its checks into Consul in one request,
// and removes the checks it had before. The world marks it as this node's with the meta
// troupe-owner = NODE_ID:DIGEST. A body that breaks Consul's rules is a Fatal fault, and is not sent.
type RegisterService struct {
	returns[Done]
	ID     string
	Body   messages.JSON // an api.AgentServiceRegistration
	Digest string
	// Task, if set, is the task against whose real environment the world resolves
	// the references left in Body. Secrets are revealed in any case.
	Task messages.TaskRef `json:",omitzero"`
	// With a Login, the service is written with a token of its own. That lasts until
	// a RevokeIdentity of its allocation, as a task without a name.
	Login messages.ConsulLogin `json:",omitzero"`
	Alloc messages.AllocID     `json:",omitempty"`
	Job   messages.JobKey      `json:",omitzero"`
}

func (e RegisterService) Route() Route { return Route{e.ID, Unlimited, e.Task} }

// DeregisterService removes a service. One that is not there is no fault.
type DeregisterService struct {
	returns[Done]
	ID string
}

func (e DeregisterService) Route() Route { return Route{e.ID, Unlimited, noTask} }

// ListServices asks which services in Consul carry this node's mark.
type ListServices struct {
	returns[ServicesFound]
	Only string `json:",omitempty"` // if set, asks for this one id, which is far cheaper
}

func (ListServices) Route() Route { return Route{unordered, Unlimited, noTask} }

// ServicesFound maps service ids to their digests. A sidecar that Consul made
// from its parent's registration is left out while the parent is there.
type ServicesFound struct {
	message
	Fault
	Digests map[string]string `json:",omitempty"`
}

// ListChecks asks for the state of some checks.
type ListChecks struct {
	returns[ChecksFound]
	IDs []string `json:",omitempty"`
	// Again, in place of IDs, asks for the checks of the answer with that Number. It keeps an idle
	// node's journal small. Only the latest answer will do; any other is a NotFound fault.
	Again int `json:",omitempty"`
}

func (ListChecks) Route() Route { return Route{"checks", Unlimited, noTask} }

// ChecksFound leaves out the checks that Consul does not have.
type ChecksFound struct {
	message
	Fault
	// Number is the same as Again if nothing has changed since that answer. The fields below are then left out.
	Number int                             `json:",omitempty"`
	Checks map[string]messages.CheckStatus `json:",omitempty"`
	// MaybeUnchecked lists the checks that do not pass, but show no sign of a failed run. Either
	// Consul has not run them, or it discards the output of checks.
	MaybeUnchecked []string `json:",omitempty"`
	// Reconnects increases whenever the node has lost all its connections to Consul. While
	// it stays the same, Consul has not restarted. It is at least 1.
	Reconnects int64 `json:",omitempty"`
}

// CheckListing is what a world remembers of its latest ListChecks.
type CheckListing struct {
	ids  []string
	last ChecksFound
}

// Answer answers a ListChecks. list reads the checks, and leaves Number to Answer.
func (l *CheckListing) Answer(e ListChecks, list func(ids []string) ChecksFound) ChecksFound {
	ids := e.IDs
	if e.Again != 0 {
		if ids = l.ids; e.Again != l.last.Number {
			return ChecksFound{Fault: Faultf(NotFound, "there has been another listing of checks since")}
		}
	}
	found, last := list(ids), l.last
	switch {
	case !found.OK():
	case e.Again != 0 && found.Reconnects == last.Reconnects && maps.Equal(found.Checks, last.Checks) && slices.Equal(found.MaybeUnchecked, last.MaybeUnchecked):
		return ChecksFound{Number: e.Again}
	default:
		found.Number = last.Number + 1
		l.ids, l.last = ids, found
	}
	return found
}

// ReadCheckOutput asks for a failing check's output, as of its last RunCheck or ListChecks. It asks no server.
type ReadCheckOutput struct {
	returns[CheckOutput]
	ID    string
	Alloc messages.AllocID
}

func (ReadCheckOutput) Route() Route { return Route{unordered, Unlimited, noTask} }

// CheckOutput is one line of at most MaxCheckOutput bytes, without the allocation's secrets.
type CheckOutput struct {
	message
	Fault
	Output string `json:",omitempty"`
}

// MaxCheckOutput bounds what events, statuses and the journal hold of a check's output.
const MaxCheckOutput = 300

// UpdateCheck reports a script check to Consul, with the output of its last RunCheck.
// With no Status it reports what Consul has already, which only renews the check's TTL.
type UpdateCheck struct {
	returns[Done]
	ID      string
	Status  messages.CheckStatus
	Service string `json:",omitempty"` // its id
}

func (UpdateCheck) Route() Route { return Route{unordered, Unlimited, noTask} }

// WriteConfigEntry writes a gateway's config entry.
type WriteConfigEntry struct {
	returns[Done]
	Entry messages.JSON
}

func (WriteConfigEntry) Route() Route { return Route{unordered, Unlimited, noTask} }

// FindInstances asks Consul's catalog, on one connection, which of some services have an instance whose checks all pass.
// This node's own do not count: after a reboot, the catalog still has them as they were.
type FindInstances struct {
	returns[InstancesFound]
	Services []string
}

func (FindInstances) Route() Route { return Route{unordered, Unlimited, noTask} }

// InstancesFound lists the services that have such an instance, in the order of the question. With a fault it may lack some.
type InstancesFound struct {
	message
	Fault
	Services []string `json:",omitempty"`
}

// ReadFacts asks the Consul agent about itself.
type ReadFacts struct{ returns[Facts] }

func (ReadFacts) Route() Route { return Route{unordered, Unlimited, noTask} }

// Facts describes the Consul agent.
type Facts struct {
	message
	Fault
	Version string
	Envoy   []string `json:",omitempty"` // the supported versions, the preferred one first
	ACLs    bool     `json:",omitempty"`
}

// CreateIdentity gives a task the Consul tokens that it needs, unless it
// has ones that Consul knows. With ACLs off it does nothing.
type CreateIdentity struct {
	returns[IdentityCreated]
	Task    messages.TaskRef
	Service string // of a Connect task, which gets a token with that service identity
	ConsulLogins
}

// ConsulLogins says which of a task's Consul tokens come from workload identities.
type ConsulLogins struct {
	Job          messages.JobKey      `json:",omitzero"`
	ServiceLogin messages.ConsulLogin `json:",omitzero"`  // for that of its Connect service
	TaskLogin    bool                 `json:",omitempty"` // it gets one of its own too, which its templates use
}

func (e CreateIdentity) Route() Route { return Route{"identity " + e.Task.String(), Unlimited, noTask} }

// IdentityCreated says whether the token is new, so that some servers may not have it yet.
type IdentityCreated struct {
	message
	Fault
	New bool `json:",omitempty"`
}

// CheckIdentity asks any one Consul server, which need not be the leader, for a task's token, if
// it has one. A NotFound fault means that the server lacks it. A token must not be used before
// then, because an agent that has refused it once goes on refusing it from its cache.
type CheckIdentity struct {
	returns[Done]
	Task messages.TaskRef
}

func (e CheckIdentity) Route() Route { return Route{"identity " + e.Task.String(), Unlimited, noTask} }

// RevokeIdentity ends a task's Consul tokens, if it has any. For a task without a name, those
// are the tokens of the allocation's services, which it first deregisters.
type RevokeIdentity struct {
	returns[Done]
	Task messages.TaskRef
}

func (e RevokeIdentity) Route() Route { return Route{"identity " + e.Task.String(), Unlimited, noTask} }

// Bootstrap runs consul connect envoy -bootstrap, and writes the task's
// secrets/envoy_bootstrap.json whole or not at all. A missing consul binary is a
// Fatal fault; a time-out or a non-zero exit is Failed, with the command's stderr.
type Bootstrap struct {
	returns[Done]
	Task    messages.TaskRef
	Role    messages.RoleKind
	ProxyID string
	Bridge  bool   `json:",omitempty"` // reach Consul through the gRPC socket
	Admin   string // Envoy's admin address
	Ready   string // its ready listener
	Timeout time.Duration

	// Traits are those of the task's driver. They decide the socket's path as the
	// task sees it.
	Traits messages.DriverTraits `json:",omitzero"`
}

func (e Bootstrap) Route() Route { return Route{e.Task.String(), Unlimited, noTask} }
