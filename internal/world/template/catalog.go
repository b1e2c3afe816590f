package template

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/world/consul"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// catalogMembers are what an answer of Consul's catalog lists: instances, services, nodes, datacenters
// or CA roots. The value is false for an instance that may fail only because its checks have not run yet.
type catalogMembers map[string]bool

// lossSince compares the members with those of the cached answer, which are nil if there is none.
func (r catalogMembers) lossSince(cached catalogMembers) (loss effect.Loss) {
	for name, was := range cached {
		switch is, listed := r[name]; {
		case was && !listed:
			return effect.LostAny
		case was && !is:
			loss = effect.LostUnchecked
		}
	}
	for _, is := range r {
		if cached == nil && !is {
			return effect.LostUnchecked
		}
	}
	return loss
}

func isHealth(path string) bool { return strings.HasPrefix(path, "health/") }

// inCatalog reports whether the answers of an endpoint have members.
func inCatalog(path string) bool {
	return isHealth(path) || strings.HasPrefix(path, "catalog/") || path == rootsPath
}

// readCatalog returns the members of an answer other than one about health.
func readCatalog(path string, body []byte) (catalogMembers, error) {
	var named struct { // of which each endpoint fills one
		Datacenters []string
		Nodes       []struct{ Node string }
		Roots       []struct{ ID string }
		Services    map[string]json.RawMessage
	}
	var into any = &named
	switch path {
	case "catalog/datacenters":
		into = &named.Datacenters
	case "catalog/nodes":
		into = &named.Nodes
	case "catalog/services":
		into = &named.Services
	}
	err := json.Unmarshal(body, into)
	r := catalogMembers{}
	for _, name := range named.Datacenters {
		r[name] = true
	}
	for _, node := range named.Nodes {
		r[node.Node] = true
	}
	for _, root := range named.Roots {
		r[root.ID] = true
	}
	for name := range named.Services {
		r[name] = true
	}
	return r, err
}

// readHealth returns a service's instances. Consul is always asked for all of them, because the
// failing ones show why they fail. With passingOnly, those are removed from the body here.
func readHealth(body []byte, passingOnly bool) ([]byte, catalogMembers, error) {
	var entries []json.RawMessage
	if err := json.Unmarshal(body, &entries); err != nil {
		return nil, nil, err
	}
	r, shown := catalogMembers{}, []json.RawMessage{}
	for _, entry := range entries {
		var instance struct {
			Node    struct{ Node string }
			Service struct{ ID string }
			Checks  []consul.Check
		}
		if err := json.Unmarshal(entry, &instance); err != nil {
			return nil, nil, err
		}
		failing := slices.DeleteFunc(instance.Checks, func(c consul.Check) bool {
			return c.Status == messages.Passing || c.Status == messages.Warning && !passingOnly
		})
		if !slices.ContainsFunc(failing, func(c consul.Check) bool { return !c.MaybeUnchecked() }) {
			r[instance.Node.Node+"/"+instance.Service.ID] = len(failing) == 0
		}
		if len(failing) == 0 || !passingOnly {
			shown = append(shown, entry)
		}
	}
	body, err := json.Marshal(shown)
	return body, r, err
}
