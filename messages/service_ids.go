package messages

import "strings"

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
