package template

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/world/consul"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// roster is what an answer of Consul's catalog lists: instances, services, nodes, datacenters
// or CA roots. The value is false for an instance that may be out only until its checks have run.
type roster map[string]bool

// lossSince compares a roster with that of the kept answer, which is nil if there is none.
func (r roster) lossSince(kept roster) (loss effect.Loss) {
	for name, was := range kept {
		switch is, listed := r[name]; {
		case was && !listed:
			return effect.LostAny
		case was && !is:
			loss = effect.LostUnchecked
		}
	}
	for _, is := range r {
		if kept == nil && !is {
			return effect.LostUnchecked
		}
	}
	return loss
}

func isHealth(path string) bool { return strings.HasPrefix(path, "health/") }

// inCatalog reports whether the answers of an endpoint have a roster.
func inCatalog(path string) bool {
	return isHealth(path) || strings.HasPrefix(path, "catalog/") || path == rootsPath
}

// readCatalog returns the roster of an answer other than one about health.
func readCatalog(path string, body []byte) (roster, error) {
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
	r := roster{}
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

// readHealth returns the roster of a service's instances. With passingOnly it drops the others
// from the body, as Consul would have, had it not been asked for all so that it says why they fail.
func readHealth(body []byte, passingOnly bool) ([]byte, roster, error) {
	var entries []json.RawMessage
	if err := json.Unmarshal(body, &entries); err != nil {
		return nil, nil, err
	}
	r, shown := roster{}, []json.RawMessage{}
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
