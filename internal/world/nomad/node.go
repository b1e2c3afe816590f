package nomad

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/sys/fingerprint"

	"github.com/troupe/troupe/internal/world/bridge"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// linkSpeed is Nomad's default, in Mbit/s. Its schedulers no longer use it.
const linkSpeed = 1000

type wireNode struct {
	ID                                    string
	SecretID                              nodeToken
	Name, Datacenter, NodeClass, NodePool string
	Status, HTTPAddr                      string
	TLSEnabled                            bool
	Attributes, Meta                      map[string]string
	Drivers                               map[string]wireDriver
	HostVolumes                           map[string]wireVolume
	HostNetworks                          map[string]wireHostNetwork
	NodeResources                         wireResources
	ReservedResources                     wireReserved
	// Nomad 1.6's command needs these older forms too.
	Resources, Reserved struct{ CPU, MemoryMB, DiskMB int }
}

type wireDriver struct {
	Attributes        map[string]string
	Detected, Healthy bool
	HealthDescription string
	UpdateTime        time.Time
}

type wireVolume struct {
	Name, Path string
	ReadOnly   bool
}

type wireHostNetwork struct{ Name, CIDR, Interface string }

type wireResources struct {
	// Cpu is for Nomad 1.6, and Processors for later versions.
	CPU struct {
		Shares int      `codec:"CpuShares"`
		Cores  int      `codec:"TotalCpuCores"`
		IDs    []uint16 `codec:"ReservableCpuCores"`
	} `codec:"Cpu"`
	Processors struct {
		Topology struct {
			Nodes                []byte
			Distances            [][]byte
			Cores                []wireCore
			OverrideTotalCompute int
		}
	}
	Memory                         struct{ MemoryMB int }
	Disk                           struct{ DiskMB int }
	Networks                       []wireNetwork
	NodeNetworks                   []wireNodeNetwork
	MinDynamicPort, MaxDynamicPort int
}

type wireCore struct {
	ID        uint16
	Grade     bool // true for a performance core
	BaseSpeed int
}

type wireNetwork struct {
	Mode, Device, IP, CIDR string
	MBits                  int
}

type wireNodeNetwork struct {
	Mode, Device string
	Speed        int
	Addresses    []wireAddress
}

type wireAddress struct{ Family, Alias, Address string }

type wireReserved struct {
	CPU struct {
		Shares int `codec:"CpuShares"`
	} `codec:"Cpu"`
	Memory   struct{ MemoryMB int }
	Disk     struct{ DiskMB int }
	Networks struct{ ReservedHostPorts string }
}

type wireContact struct {
	HeartbeatTTL    time.Duration
	Servers         []struct{ RPCAdvertiseAddr string }
	SignedIdentity  nodeToken
	NodeModifyIndex uint64
}

func (w *World) register(ctx context.Context, e effect.RegisterNode) effect.Contact {
	request := struct {
		NodeRequest
		Node wireNode
	}{w.asNode(), w.describe(e)}
	switch e.As {
	case effect.NodeSecret:
		request.AuthToken = request.Node.SecretID
	case effect.Introduction:
		request.AuthToken = nodeToken(w.config.IntroToken)
	case effect.NodeIdentity:
	}
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	contact := w.contact(ctx, "Node.Register", request, e.As == effect.NodeIdentity)
	if contact.OK() {
		contact.Created, contact.Fault = w.created(ctx)
	}
	return contact
}

// created reads when the servers made their record of the node. Servers that refuse to say still have their client.
func (w *World) created(ctx context.Context) (uint64, effect.Fault) {
	request := struct {
		NodeRequest
		NodeID string
	}{w.asNode(), w.config.Node.ID}
	var answer struct{ Node struct{ CreateIndex uint64 } }
	if fault := w.Fault(w.call(ctx, contactTimeout, "Node.GetNode", request, &answer)); fault.Temporary() {
		return 0, fault
	}
	return answer.Node.CreateIndex, effect.Fault{}
}

func (w *World) heartbeat(ctx context.Context) effect.Contact {
	request := struct {
		NodeRequest
		NodeID, Status string
	}{w.asNode(), w.config.Node.ID, "ready"}
	return w.contact(ctx, "Node.UpdateStatus", request, true)
}

func (w *World) contact(ctx context.Context, method string, request any, keepIdentity bool) effect.Contact {
	var answer wireContact
	if err := w.call(ctx, contactTimeout, method, request, &answer); err != nil {
		return effect.Contact{Fault: w.Fault(err)}
	}
	if answer.SignedIdentity != "" || !keepIdentity {
		if err := w.credentials.setIdentity(answer.SignedIdentity); err != nil {
			w.config.Log.Warn().Err(err).Msg("cannot save the identity that the servers have signed for this node")
		}
	}
	contact := effect.Contact{TTL: answer.HeartbeatTTL, Index: answer.NodeModifyIndex}
	for _, server := range answer.Servers {
		contact.Servers = append(contact.Servers, server.RPCAdvertiseAddr)
	}
	slices.Sort(contact.Servers)
	return contact
}

func (w *World) describe(e effect.RegisterNode) wireNode {
	n := e.Node
	node := wireNode{
		ID: n.ID, SecretID: w.credentials.get().Secret, Name: n.Name, Datacenter: n.Datacenter, NodeClass: n.Class, NodePool: n.Pool,
		Status: "initializing", Attributes: maps.Clone(n.Attributes), Meta: n.Meta,
		Drivers: map[string]wireDriver{}, HostVolumes: map[string]wireVolume{}, HostNetworks: map[string]wireHostNetwork{},
	}
	if node.HTTPAddr = n.PeerAddress(); node.HTTPAddr != "" {
		node.TLSEnabled = w.config.HTTPTLS
	}
	node.Attributes["troupe.version"] = w.config.Version
	for name := range n.Drivers {
		node.Drivers[name] = describeDriver(name, n.Attributes, e.Unhealthy[name])
	}
	for name, volume := range n.HostVolumes {
		node.HostVolumes[name] = wireVolume{name, volume.Path, volume.ReadOnly}
	}
	w.describeResources(&node, n)
	describeNetworks(&node, n)
	return node
}

func describeDriver(name string, attributes map[string]string, trouble string) wireDriver {
	d := wireDriver{Attributes: map[string]string{}, Detected: attributes["driver."+name] != "", UpdateTime: time.Now().UTC()}
	for key, value := range attributes {
		if strings.HasPrefix(key, "driver."+name+".") {
			d.Attributes[key] = value
		}
	}
	switch d.Healthy = d.Detected && trouble == ""; {
	case d.Healthy:
		d.HealthDescription = "Healthy"
	default:
		d.HealthDescription = cmp.Or(trouble, "disabled")
	}
	return d
}

func (w *World) describeResources(node *wireNode, n messages.Node) {
	r, reserved := &node.NodeResources, w.config.Reserved
	r.CPU.IDs = fingerprint.Cores()
	r.CPU.Shares, r.CPU.Cores = w.config.totalCPU(n), len(r.CPU.IDs)
	topology := &r.Processors.Topology
	topology.Nodes, topology.Distances, topology.OverrideTotalCompute = []byte{0}, [][]byte{{10}}, w.config.CPU
	for _, id := range r.CPU.IDs {
		topology.Cores = append(topology.Cores, wireCore{ID: id, Grade: true, BaseSpeed: r.CPU.Shares / r.CPU.Cores})
	}
	r.Memory.MemoryMB, r.Disk.DiskMB, r.MinDynamicPort, r.MaxDynamicPort = n.MemoryMB, number(n, "unique.storage.bytesfree")>>20, n.MinPort, n.MaxPort
	node.Resources.CPU, node.Resources.MemoryMB, node.Resources.DiskMB = r.CPU.Shares, r.Memory.MemoryMB, r.Disk.DiskMB

	kept := &node.ReservedResources
	kept.CPU.Shares, kept.Memory.MemoryMB, kept.Disk.DiskMB, kept.Networks.ReservedHostPorts = reserved.CPU, reserved.MemoryMB, reserved.DiskMB, reserved.Ports
	node.Reserved.CPU, node.Reserved.MemoryMB, node.Reserved.DiskMB = reserved.CPU, reserved.MemoryMB, reserved.DiskMB
}

func describeNetworks(node *wireNode, n messages.Node) {
	r, addresses := &node.NodeResources, map[string]string{"default": n.Address}
	maps.Copy(addresses, n.HostNetworks)
	for _, name := range slices.Sorted(maps.Keys(addresses)) {
		ip, _ := netip.ParseAddr(addresses[name])
		device := cmp.Or(fingerprint.Interface(ip), "unknown") // Servers place no port on a network without one.
		cidr, family := netip.PrefixFrom(ip, ip.BitLen()).String(), "ipv4"
		if ip.Is6() {
			family = "ipv6"
		}
		r.NodeNetworks = append(r.NodeNetworks, wireNodeNetwork{"host", device, linkSpeed, []wireAddress{{family, name, addresses[name]}}})
		if name == "default" {
			r.Networks = append(r.Networks, wireNetwork{"host", device, addresses[name], cidr, linkSpeed})
		} else {
			node.HostNetworks[name] = wireHostNetwork{name, cidr, device}
		}
	}
	claim := func(mode string) {
		r.Networks, r.NodeNetworks = append(r.Networks, wireNetwork{Mode: mode}), append(r.NodeNetworks, wireNodeNetwork{Mode: mode})
	}
	if n.Attributes[bridge.PluginAttribute+"bridge"] != "" {
		claim("bridge")
	}
	if bridge.Available() == nil {
		claim("none")
	}
}
