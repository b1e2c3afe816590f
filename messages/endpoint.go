package messages

import "strings"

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

	// Unready is set, in a ServicesStatus, on a built-in service that should get no traffic now.
	Unready bool `json:",omitempty"`
}

// Probe is a check of one allocation, with every reference resolved.
type Probe struct {
	ID      string // _nomad-check-HEX, if it is one of the job's
	Alloc   AllocID
	Check   Check
	Address string `json:",omitempty"`
	Port    int    `json:",omitempty"`
	// Proxy is set on a check that Troupe adds, of whether the service's proxy listens. It is the proxy's role.
	Proxy RoleKind `json:",omitempty"`
}

// OfGateway reports whether the check is of a gateway's listener. Consul has no such check, so Troupe runs it.
func (p Probe) OfGateway() bool { return p.Proxy != "" && p.Proxy != SidecarRole }

// The beginnings of service ids.
const (
	// NomadServicePrefix is Nomad's own. A Nomad client removes from its Consul agent
	// every such service that it does not run itself, with its checks and its sidecar.
	NomadServicePrefix = "_nomad-task-"
	// TroupeServicePrefix is one that Nomad leaves alone.
	TroupeServicePrefix = "_troupe-task-"
)

// TrimServicePrefix returns a service's id from the allocation's id on.
func TrimServicePrefix(id string) string {
	return strings.TrimPrefix(strings.TrimPrefix(id, TroupeServicePrefix), NomadServicePrefix)
}
