package variables

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/troupe/troupe/messages"
)

// Instance is one allocation's built-in service. It encodes to JSON as Nomad's
// service registration does.
type Instance struct {
	ID          string
	ServiceName string
	Namespace   string
	NodeID      string
	Datacenter  string
	JobID       string
	AllocID     messages.AllocID
	Tags        []string
	Address     string
	Port        int
}

// Service is a name, with the tags of all its instances.
type Service struct {
	ServiceName string
	Tags        []string
}

// Catalog lists the services whose provider is "nomad". As on Nomad, a failing
// check hides none. It is safe for concurrent use.
type Catalog struct {
	Changes
	nodeID, datacenter string

	mu     sync.RWMutex
	allocs map[messages.AllocID][]Instance
}

// NewCatalog returns the empty catalog of a node.
func NewCatalog(nodeID, datacenter string) *Catalog {
	return &Catalog{nodeID: nodeID, datacenter: datacenter, allocs: map[messages.AllocID][]Instance{}}
}

// Update replaces an allocation's services. It does not block.
func (c *Catalog) Update(status messages.ServicesStatus) {
	var instances []Instance
	for _, e := range status.Endpoints {
		if e.Service.Provider == messages.BuiltinProvider {
			instances = append(instances, Instance{
				ID: e.ID, ServiceName: e.Service.Name, Namespace: e.Placement.Job.Namespace, NodeID: c.nodeID, Datacenter: c.datacenter,
				JobID: e.Placement.Job.ID, AllocID: status.Alloc, Tags: append([]string{}, e.Service.Tags...), Address: e.Address, Port: e.Port,
			})
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if reflect.DeepEqual(c.allocs[status.Alloc], instances) {
		return
	}
	if c.allocs[status.Alloc] = instances; instances == nil {
		delete(c.allocs, status.Alloc)
	}
	c.advance()
}

// Remove drops the services of an allocation, or of a whole job. It does not block.
func (c *Catalog) Remove(removed messages.Removed) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := len(c.allocs)
	maps.DeleteFunc(c.allocs, func(id messages.AllocID, list []Instance) bool {
		return id == removed.Alloc || removed.Alloc == "" && removed.Job == messages.JobKey{Namespace: list[0].Namespace, ID: list[0].JobID}
	})
	if len(c.allocs) != before {
		c.advance()
	}
}

// Instances returns a service's instances, sorted by id. The namespace may be
// AllNamespaces, and an empty name means every service. Tags must not be changed.
func (c *Catalog) Instances(namespace, name string) []Instance {
	c.mu.RLock()
	defer c.mu.RUnlock()
	found := []Instance{}
	for _, list := range c.allocs {
		for _, i := range list {
			if (namespace == AllNamespaces || i.Namespace == cmp.Or(namespace, "default")) && (name == "" || i.ServiceName == name) {
				found = append(found, i)
			}
		}
	}
	slices.SortFunc(found, func(a, b Instance) int { return cmp.Compare(a.ID, b.ID) })
	return found
}

// Services returns a namespace's services, sorted by name.
func (c *Catalog) Services(namespace string) []Service {
	tags := map[string][]string{}
	for _, i := range c.Instances(namespace, "") {
		tags[i.ServiceName] = append(tags[i.ServiceName], i.Tags...)
	}
	services := []Service{}
	for _, name := range slices.Sorted(maps.Keys(tags)) {
		slices.Sort(tags[name])
		services = append(services, Service{ServiceName: name, Tags: slices.Compact(tags[name])})
	}
	return services
}

// Choose picks count instances by rendezvous hashing, so that a key keeps its
// choice while other instances come and go.
func Choose(instances []Instance, count int, key string) []Instance {
	weights := make(map[string][]byte, len(instances))
	for _, i := range instances {
		sum := sha256.Sum256([]byte(key + "\x00" + i.ID))
		weights[i.ID] = sum[:]
	}
	ranked := slices.Clone(instances)
	slices.SortFunc(ranked, func(a, b Instance) int { return bytes.Compare(weights[a.ID], weights[b.ID]) })
	return ranked[:min(max(count, 0), len(ranked))]
}
