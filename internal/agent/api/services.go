package api

import (
	"maps"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
)

func listServices(c *call) error {
	services, err := c.node.Services(c.ctx)
	c.fail(err)
	tags := map[string]map[string][]string{} // by namespace and name
	for _, s := range services {
		namespace, name := s.Placement.Job.Namespace, s.Service.Name
		if !c.inNamespace(namespace) || !strings.HasPrefix(name, c.query.Get("prefix")) {
			continue
		}
		if tags[namespace] == nil {
			tags[namespace] = map[string][]string{}
		}
		tags[namespace][name] = append(tags[namespace][name], s.Service.Tags...)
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
	return c.respondServices(func(s troupe.Service) bool {
		return c.inNamespace(s.Placement.Job.Namespace) && s.Service.Name == c.name
	})
}

func listJobServices(c *call, job troupe.Job) error {
	return c.respondServices(func(s troupe.Service) bool { return s.Placement.Job == job.Key })
}

func listAllocServices(c *call, alloc troupe.Alloc) error {
	return c.respondServices(func(s troupe.Service) bool { return s.Placement.ID == alloc.ID })
}

func (c *call) respondServices(match func(troupe.Service) bool) error {
	services, err := c.node.Services(c.ctx)
	c.fail(err)
	services = slices.DeleteFunc(services, func(s troupe.Service) bool { return !match(s) })
	node := c.node.Info()
	return c.respond(mapSlice(paginate(c, services, func(s troupe.Service) string { return s.ID }), func(s troupe.Service) nomad.ServiceRegistration {
		return nomad.ServiceRegistration{
			ID: s.ID, ServiceName: s.Service.Name, Tags: s.Service.Tags, Address: s.Address, Port: s.Port,
			Namespace: s.Placement.Job.Namespace, JobID: s.Placement.Job.ID, AllocID: string(s.Placement.ID),
			NodeID: node.ID, Datacenter: node.Datacenter,
		}
	}))
}
