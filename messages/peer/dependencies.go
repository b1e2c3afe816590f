package peer

import (
	"slices"
	"strconv"
	"strings"
)

// WantHealthy asks which of some services have a healthy instance. The zero value asks for nothing.
type WantHealthy struct {
	message
	Namespace string   `json:",omitempty"` // of built-in services; Consul's have none
	Services  []string `json:",omitempty"`
}

// HealthyState answers WantHealthy.
type HealthyState struct {
	message
	Healthy []string `json:",omitempty"`
	// Trouble says why instances on other nodes are not known.
	Trouble string `json:",omitempty"`
}

// Missing describes those of the services that have no healthy instance. It is empty if there is none.
func (s HealthyState) Missing(services []string) string {
	var names []string
	for _, name := range services {
		if !slices.Contains(s.Healthy, name) {
			names = append(names, strconv.Quote(name))
		}
	}
	switch len(names) {
	case 0:
		return ""
	case 1:
		return strings.TrimSuffix("a healthy instance of service "+names[0]+"; "+s.Trouble, "; ")
	default:
		return strings.TrimSuffix("healthy instances of the services "+strings.Join(names, ", ")+"; "+s.Trouble, "; ")
	}
}

// Instances lists all the services that an allocation advertises.
type Instances struct {
	message
	List []Instance `json:",omitempty"`
}

// Instance is one of them.
type Instance struct {
	Namespace string `json:",omitempty"` // as in WantHealthy
	Service   string
	Healthy   bool `json:",omitempty"` // its tasks run, it is registered, and its checks pass
}
