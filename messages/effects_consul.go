package messages

import "time"

// Endpoint is a service of one allocation, with every reference resolved.
type Endpoint struct {
	ID      string  // a prefix, then ALLOC-group-GROUP-NAME-PORT or ALLOC-TASK-NAME-PORT
	Task    string  `json:",omitempty"` // empty for a group service
	Service Service // Checks is left out; Tags and Meta are the canary's for a canary
	Address string  `json:",omitempty"`
	Port    int     `json:",omitempty"`
	Probes  []Probe `json:",omitempty"`

	Placement Placement
	Bridge    bool `json:",omitempty"`
}

// Probe is a check of one allocation, with every reference resolved.
type Probe struct {
	ID      string // _nomad-check-HEX
	Alloc   AllocID
	Check   Check
	Address string `json:",omitempty"`
	Port    int    `json:",omitempty"`
}

// RegisterService puts a service and all its checks into Consul in one request,
// and removes the checks it had before. The world adds the owner's mark: meta
// troupe-owner = NODE_ID:DIGEST.
type RegisterService struct {
	effect
	ID     string
	Body   JSON // Consul's agent service registration
	Digest string
	// Task, if set, is the task against whose real environment the world resolves
	// the references left in Body. Secrets are revealed in any case.
	Task TaskRef `json:",omitzero"`
}

// DeregisterService removes a service. One that is not there is no fault.
type DeregisterService struct {
	effect
	ID string
}

// Lane is the service.
func (e RegisterService) Lane() string { return e.ID }

// Lane is the service.
func (e DeregisterService) Lane() string { return e.ID }

// ListServices asks which services in Consul carry this node's mark. The result
// is ServicesFound.
type ListServices struct {
	effect
	Only string `json:",omitempty"` // if set, asks for this one id, which is far cheaper
}

// ServicesFound maps service ids to their digests. A sidecar that Consul made
// from its parent's registration is left out while the parent is there.
type ServicesFound struct {
	message
	Fault
	Digests map[string]string `json:",omitempty"`
}

// ListChecks asks for the state of some checks. The result is ChecksFound.
type ListChecks struct {
	effect
	IDs []string
}

// ChecksFound leaves out the checks that Consul does not have.
type ChecksFound struct {
	message
	Fault
	Checks map[string]CheckStatus `json:",omitempty"`
	// MaybeUnchecked lists those that do not pass, yet show no sign of a failed run. Either
	// Consul has not run them, or it discards the output of checks.
	MaybeUnchecked []string `json:",omitempty"`
	// Reconnects grows whenever the node has lost all its connections to Consul. While
	// it stays the same, Consul has not restarted. It is at least 1.
	Reconnects int64 `json:",omitempty"`
}

// UpdateCheck reports a script check to Consul, with the output of its last RunCheck.
// With no Status it reports what Consul has already, which only renews the check's TTL.
type UpdateCheck struct {
	effect
	ID     string
	Status CheckStatus
}

// WriteConfigEntry writes a gateway's config entry.
type WriteConfigEntry struct {
	effect
	Entry JSON
}

// ReadFacts asks the Consul agent about itself. The result is Facts.
type ReadFacts struct{ effect }

// Facts describes the Consul agent.
type Facts struct {
	message
	Fault
	Version string
	Envoy   []string `json:",omitempty"` // the supported versions, the preferred one first
	ACLs    bool     `json:",omitempty"`
}

// CreateIdentity gives a task a Consul token with one service identity, unless
// it has one, and returns once Consul accepts that token. With ACLs off it does nothing.
type CreateIdentity struct {
	effect
	Task    TaskRef
	Service string
}

// RevokeIdentity deletes a task's Consul token, if it has one.
type RevokeIdentity struct {
	effect
	Task TaskRef
}

// Lane is the task's identity.
func (e CreateIdentity) Lane() string { return "identity " + e.Task.String() }

// Lane is the task's identity.
func (e RevokeIdentity) Lane() string { return "identity " + e.Task.String() }

// Bootstrap runs consul connect envoy -bootstrap, and writes the task's
// secrets/envoy_bootstrap.json whole or not at all. A missing consul binary is a
// Fatal fault; a time-out or a non-zero exit is Failed, with the command's stderr.
type Bootstrap struct {
	effect
	Task    TaskRef
	Role    RoleKind
	ProxyID string
	Bridge  bool   `json:",omitempty"` // reach Consul through the gRPC socket
	Admin   string // Envoy's admin address
	Ready   string // its ready listener
	Timeout time.Duration

	// Traits are those of the task's driver. They decide the socket's path as the
	// task sees it.
	Traits DriverTraits `json:",omitzero"`
}

// Lane is the task.
func (e Bootstrap) Lane() string { return e.Task.String() }
