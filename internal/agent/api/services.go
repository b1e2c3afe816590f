package api

import (
	"maps"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
)

func registration(s troupe.Service, node troupe.Info) nomad.ServiceRegistration {
	return nomad.ServiceRegistration{
		ID: s.ID, ServiceName: s.Service.Name, Tags: s.Service.Tags, Address: s.Address, Port: s.Port,
		Namespace: s.Placement.Job.Namespace, JobID: s.Placement.Job.ID, AllocID: string(s.Placement.ID),
		NodeID: node.ID, Datacenter: node.Datacenter,
	}
}

// catalog has the built-in services that are ready, of all namespaces. Those who look a service up
// by name send traffic to whatever is listed, since a registration says nothing of health.
func (c *call) catalog() history[nomad.ServiceRegistration] {
	catalog, err := c.services.current(c.node, func() (map[string]nomad.ServiceRegistration, error) {
		services, err := c.node.Services(c.forAll())
		node, ready := c.node.Info(), map[string]nomad.ServiceRegistration{}
		for _, s := range services {
			if !s.Unready {
				ready[s.ID] = registration(s, node)
			}
		}
		return ready, err
	})
	c.fail(err)
	return catalog
}

func serviceIndex(c *call) uint64 { return c.catalog().index }

func indexedRegistration(s tracked[nomad.ServiceRegistration]) nomad.ServiceRegistration {
	s.value.CreateIndex, s.value.ModifyIndex = s.createIndex, s.modifyIndex
	return s.value
}

// readyServices lists the catalog's services in the request's namespace whose names match.
func (c *call) readyServices(match func(name string) bool) []nomad.ServiceRegistration {
	found := []nomad.ServiceRegistration{}
	for _, s := range c.catalog().present {
		if c.inNamespace(s.value.Namespace) && match(s.value.ServiceName) {
			found = append(found, indexedRegistration(s))
		}
	}
	return found
}

func listServices(c *call) error {
	prefix := c.query.Get("prefix")
	services := c.readyServices(func(name string) bool { return strings.HasPrefix(name, prefix) })
	// Nomad's CLI completes a name here, and sends along the filter that is meant for the instances.
	if prefix == "" {
		services = filtered(c, services)
	}
	tags := map[string]map[string][]string{} // by namespace and name
	for _, s := range services {
		if tags[s.Namespace] == nil {
			tags[s.Namespace] = map[string][]string{}
		}
		tags[s.Namespace][s.ServiceName] = append(tags[s.Namespace][s.ServiceName], s.Tags...)
	}
	return c.respond(mapSlice(slices.Sorted(maps.Keys(tags)), func(namespace string) nomad.ServiceRegistrationListStub {
		return nomad.ServiceRegistrationListStub{Namespace: namespace, Services: mapSlice(slices.Sorted(maps.Keys(tags[namespace])), func(name string) *nomad.ServiceRegistrationStub {
			all := append([]string{}, tags[namespace][name]...)
			slices.Sort(all)
			return &nomad.ServiceRegistrationStub{ServiceName: name, Tags: slices.Compact(all)}
		})}
	}))
}

func readService(c *call) error {
	if c.query.Get("choose") != "" {
		return badRequest("Troupe does not support the parameter choose; leave it out")
	}
	return c.respondServices(c.readyServices(func(name string) bool { return name == c.name }))
}

func listJobServices(c *call, job troupe.Job) error {
	return c.respondServices(c.allServices(func(s troupe.Service) bool { return s.Placement.Job == job.Key }))
}

func listAllocServices(c *call, alloc troupe.Alloc) error {
	return c.respondServices(c.allServices(func(s troupe.Service) bool { return s.Placement.ID == alloc.ID }))
}

// allServices lists the built-in services that match, ready or not.
func (c *call) allServices(match func(troupe.Service) bool) []nomad.ServiceRegistration {
	services, err := c.node.Services(c.ctx)
	c.fail(err)
	services, node := slices.DeleteFunc(services, func(s troupe.Service) bool { return !match(s) }), c.node.Info()
	return mapSlice(services, func(s troupe.Service) nomad.ServiceRegistration { return registration(s, node) })
}

func (c *call) respondServices(services []nomad.ServiceRegistration) error {
	return c.respond(paginate(c, filtered(c, services), func(s nomad.ServiceRegistration) string { return s.ID }))
}
