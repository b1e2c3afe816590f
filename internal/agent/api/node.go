package api

import (
	"cmp"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
)

// nomadNode has no HTTPAddr, which keeps clients on the address that has worked for them.
func (c *call) nomadNode(info troupe.Info) nomad.Node {
	health, err := c.node.Health(c.ctx)
	c.fail(err)
	attribute := func(name string) int64 {
		value, _ := strconv.ParseInt(info.Attributes[name], 10, 64) // One that is unknown counts as 0.
		return value
	}
	cpu, memory := attribute("cpu.totalcompute"), attribute("memory.totalbytes")>>20
	node := nomad.Node{
		ID: info.ID, Name: info.Name, Datacenter: info.Datacenter, NodeClass: info.Class, NodePool: info.Pool,
		Attributes: info.Attributes, Meta: info.Meta, Status: nomad.NodeStatusReady, SchedulingEligibility: nomad.NodeSchedulingEligible,
		Resources: &nomad.Resources{CPU: new(int(cpu)), MemoryMB: new(int(memory)), DiskMB: new(0)},
		Reserved:  &nomad.Resources{CPU: new(0), MemoryMB: new(0), DiskMB: new(0)},
		NodeResources: &nomad.NodeResources{
			Cpu:    nomad.NodeCpuResources{CpuShares: cpu, TotalCpuCores: uint16(attribute("cpu.numcores"))},
			Memory: nomad.NodeMemoryResources{MemoryMB: memory}, MinDynamicPort: info.MinPort, MaxDynamicPort: info.MaxPort,
		},
		ReservedResources: &nomad.NodeReservedResources{},
		Drivers:           map[string]*nomad.DriverInfo{},
		HostVolumes:       map[string]*nomad.HostVolumeInfo{},
		HostNetworks:      map[string]*nomad.HostNetworkInfo{},
	}
	for name := range info.Drivers {
		node.Drivers[name] = &nomad.DriverInfo{Detected: true, Healthy: health.Drivers[name] == "", HealthDescription: health.Drivers[name]}
	}
	for name, volume := range info.HostVolumes {
		node.HostVolumes[name] = &nomad.HostVolumeInfo{Path: volume.Path, ReadOnly: volume.ReadOnly}
	}
	for name, address := range info.HostNetworks {
		node.HostNetworks[name] = &nomad.HostNetworkInfo{Name: name, CIDR: address}
	}
	return node
}

func (c *call) nodeHistory() history[nomad.Node] {
	nodes, err := c.nodes.refresh(c.node, func() (map[string]nomad.Node, error) {
		node := c.nomadNode(c.node.Info())
		return map[string]nomad.Node{node.ID: node}, c.err
	})
	c.fail(err)
	return nodes
}

func listNodes(c *call) error {
	info, stubs := c.node.Info(), []nomad.NodeListStub{}
	for _, node := range filtered(c, []nomad.Node{c.nomadNode(info)}) {
		if !strings.HasPrefix(node.ID, c.query.Get("prefix")) {
			continue
		}
		stubs = append(stubs, nomad.NodeListStub{
			ID: node.ID, Name: node.Name, Address: info.Address, Datacenter: node.Datacenter, NodeClass: node.NodeClass, NodePool: node.NodePool,
			Version: c.options.Version, Status: node.Status, SchedulingEligibility: node.SchedulingEligibility,
			Attributes: node.Attributes, Drivers: node.Drivers, NodeResources: node.NodeResources, ReservedResources: node.ReservedResources,
		})
	}
	return c.respond(paginate(c, stubs, func(n nomad.NodeListStub) string { return n.ID }))
}

func pathNode(c *call) (troupe.Info, error) {
	info := c.node.Info()
	if c.name != info.ID {
		return info, notFound("node %q not found; the only one is %s", c.name, info.ID)
	}
	return info, nil
}

func readNode(c *call, info troupe.Info) error { return c.respond(c.nomadNode(info)) }

func listNodeAllocs(c *call, info troupe.Info) error {
	return c.respond(mapSlice(c.filteredAllocs(c.allocsOf(troupe.JobKey{})), func(a troupe.Alloc) allocation {
		// A whole job in each of thousands of allocations would be too much.
		job := &nomad.Job{ID: &a.Job.Key.ID, Namespace: &a.Job.Key.Namespace, Name: &a.Job.Name, Type: new(string(a.Job.Type)), Version: new(uint64(a.Version))}
		job.TaskGroups = []*nomad.TaskGroup{{Name: &a.Group}}
		return nomadAlloc(a, job, info)
	}))
}

// listNamespaces lists the namespaces in use. They do not have to be created.
func listNamespaces(c *call) error {
	variables := c.localVariables(nomad.AllNamespacesNamespace, "")
	names := slices.Concat([]string{cmp.Or(c.caller.Namespace, nomad.DefaultNamespace)},
		mapSlice(c.allJobs(), func(j troupe.Job) string { return j.Key.Namespace }),
		mapSlice(variables, func(v troupe.Variable) string { return v.Namespace }))
	slices.Sort(names)
	names = slices.DeleteFunc(slices.Compact(names), func(name string) bool { return !strings.HasPrefix(name, c.query.Get("prefix")) })
	return c.respond(filtered(c, mapSlice(names, func(name string) nomad.Namespace { return nomad.Namespace{Name: name} })))
}

func listRegions(c *call) error { return c.respond([]string{c.node.Info().Region}) }

// readLeader names the agent itself, by the address that the client has reached.
func readLeader(c *call) error {
	if address, ok := c.ctx.Value(http.LocalAddrContextKey).(*net.TCPAddr); ok {
		return c.respond(address.String())
	}
	return c.respond(c.node.Info().Address)
}

func readAgent(c *call) error {
	info := c.node.Info()
	return c.respond(nomad.AgentSelf{
		Config: map[string]any{
			"Region": info.Region, "Datacenter": info.Datacenter, "NodeName": info.Name,
			"Version": map[string]string{"Version": c.options.Version},
			"UI":      map[string]bool{"Enabled": false, "ShowCLIHints": false},
		},
		Member: nomad.AgentMember{Name: info.Name, Addr: info.Address, Status: "alive", Tags: map[string]string{"region": info.Region, "dc": info.Datacenter}},
		Stats:  map[string]map[string]string{"client": {"node_id": info.ID}, "troupe": {"version": c.options.Version}},
	})
}

// readAgentHealth fails only for the store. A supervisor may restart an unhealthy agent,
// and that would not fix Consul or Vault.
func readAgentHealth(c *call) error {
	health, err := c.node.Health(c.ctx)
	c.fail(err)
	status, verdict := http.StatusOK, &nomad.AgentHealth{Ok: health.Store == "", Message: cmp.Or(health.Store, "ok")}
	if !verdict.Ok {
		status = http.StatusInternalServerError
	}
	return c.respondWithStatus(status, nomad.AgentHealthResponse{Client: verdict, Server: verdict})
}
