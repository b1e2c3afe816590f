package jobspec

import (
	"cmp"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/job/consulrules"
	"github.com/troupe/troupe/messages"
)

func (g *groupCompiler) connect(at site, service *api.Service) *messages.Connect {
	c := service.Connect
	if !exactlyOne(c.Native, c.SidecarService != nil, c.Gateway != nil) {
		at.errorf("a connect block needs exactly one of native = true, sidecar_service and gateway")
		return nil
	}
	if c.Native {
		if service.TaskName == "" {
			at.errorf("a native service needs task, to say which of the group's tasks speaks Connect")
		}
		if c.SidecarTask != nil {
			at.key("sidecar_task").errorf("a native service has no proxy; remove sidecar_task")
		}
		return &messages.Connect{Native: true}
	}
	switch network := g.spec.Network; {
	case len(g.group.Networks) != 1:
		at.errorf("Connect needs exactly one network block in the group, which has %d", len(g.group.Networks))
		return nil
	case c.SidecarService != nil && !network.Bridge:
		at.errorf(`a sidecar needs the group's network in mode "bridge"`)
	case network.Isolated:
		at.errorf(`a gateway needs the group's network in mode "bridge" or "host"`)
	}
	if c.SidecarService != nil {
		return &messages.Connect{Sidecar: g.sidecar(at.key("sidecar_service"), service)}
	}
	return &messages.Connect{Gateway: compileGateway(at.key("gateway"), service)}
}

func exactlyOne(conditions ...bool) bool {
	count := 0
	for _, holds := range conditions {
		if holds {
			count++
		}
	}
	return count == 1
}

func (g *groupCompiler) sidecar(at site, service *api.Service) *messages.Sidecar {
	sidecar := service.Connect.SidecarService
	proxy, proxyAt := value(sidecar.Proxy), at.key("proxy")
	spec := &messages.Sidecar{
		Port:                   g.proxyPort(at, "port", cmp.Or(sidecar.Port, labelOf(roleOf(service)))),
		Tags:                   sidecar.Tags,
		Meta:                   sidecar.Meta,
		DisableDefaultTCPCheck: sidecar.DisableDefaultTCPCheck,
		LocalServiceAddress:    proxy.LocalServiceAddress,
		LocalServicePort:       between(proxyAt, "local_service_port", proxy.LocalServicePort, 0, maxPort),
		Config:                 proxyConfig(proxyAt, proxy.Config),
	}
	for i, upstream := range proxy.Upstreams {
		spec.Upstreams = append(spec.Upstreams, compileUpstream(proxyAt.item("upstreams", i), upstream))
	}
	for i, path := range exposedPaths(&proxy) {
		at := proxyAt.key("expose").item("path", i)
		required(at, "path", path.Path)
		between(at, "local_path_port", path.LocalPathPort, 1, maxPort)
		g.proxyPort(at, "listener_port", path.ListenerPort)
		spec.Expose = append(spec.Expose, messages.ExposePath(*path))
	}
	return spec
}

// proxyPort checks a label that must name a port of the group.
func (g *groupCompiler) proxyPort(at site, key, label string) string {
	if problem := g.unknownPort("", required(at, key, label)); label != "" && problem != "" {
		at.key(key).errorf("%s", problem)
	}
	return label
}

func compileUpstream(at site, u *api.ConsulUpstream) messages.Upstream {
	spec := messages.Upstream{
		Name:        required(at, "destination_name", u.DestinationName),
		Namespace:   u.DestinationNamespace,
		Partition:   u.DestinationPartition,
		Peer:        u.DestinationPeer,
		Type:        u.DestinationType,
		Datacenter:  u.Datacenter,
		BindAddress: u.LocalBindAddress,
		BindPort:    u.LocalBindPort,
		SocketPath:  u.LocalBindSocketPath,
		SocketMode:  u.LocalBindSocketMode,
		Config:      freeForm(at, u.Config),
	}
	if spec.SocketPath == "" {
		between(at, "local_bind_port", spec.BindPort, 1, maxPort)
	}
	if mode := oneOf(at.key("mesh_gateway"), "mode", value(u.MeshGateway).Mode, "local", "remote", "none", "default", ""); mode != "default" {
		spec.MeshGateway = mode
	}
	return spec
}

// checkUpstreamPorts finds upstreams that would listen on the same address, as all the group's sidecars share a network.
func (g *groupCompiler) checkUpstreamPorts(services []messages.Service) {
	taken := map[string]string{}
	for i, service := range services {
		at := g.at.item("service", i).named("service", service.Name).key("connect").key("sidecar_service").key("proxy")
		for j, u := range value(value(service.Connect).Sidecar).Upstreams {
			address := consulrules.ListenAddress(u)
			if other, ok := taken[address]; ok {
				at.item("upstreams", j).errorf("the upstreams %q and %q both listen on %s; give each its own port", other, u.Name, address)
			}
			taken[address] = u.Name
		}
	}
}
