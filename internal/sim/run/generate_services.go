package run

import (
	"strings"
	"time"

	"github.com/troupe/troupe/messages"
)

func generateService(d rng, name, task string, ofTask bool) messages.Service {
	s := messages.Service{Name: name, Provider: messages.ConsulProvider, Port: "http", Tags: []string{"live"}, CanaryTags: []string{"canary"}}
	if d.oneIn(4) {
		s.Provider = messages.BuiltinProvider
	}
	if d.oneIn(10) {
		s.Weights, s.Meta = &messages.Weights{Passing: 2, Warning: 1}, map[string]string{"index": "${NOMAD_ALLOC_INDEX}"}
		s.TaggedAddresses = map[string]string{"wan": pick(d, "192.0.2.1", "192.0.2.1:80")}
	}
	if d.oneIn(3) {
		return s
	}
	check := messages.Check{
		Name: "alive", Type: pick(d, messages.HTTPCheck, messages.TCPCheck), Path: "/health", Interval: d.millis(700, 1500), Timeout: time.Second,
		OnUpdate: pick(d, messages.RequireHealthy, messages.RequireHealthy, messages.IgnoreWarnings, messages.IgnoreCheck),
	}
	if s.Provider == messages.ConsulProvider && d.oneIn(2) {
		check.Type, check.Command = pick(d, messages.GRPCCheck, messages.ScriptCheck, messages.ScriptCheck), "probe"
	}
	if ofTask || check.Type == messages.ScriptCheck {
		check.Task = task
	}
	if d.oneIn(2) {
		check.Restart = &messages.CheckRestart{Limit: 1 + d.IntN(2), Grace: 1500 * time.Millisecond, IgnoreWarnings: d.oneIn(2)}
	}
	s.Checks = []messages.Check{check}
	return s
}

// addConnect joins a group to the mesh, with the task and the port that compiling a job file would add.
func addConnect(d rng, job *messages.Job, g *messages.Group) {
	service := messages.Service{Name: "mesh", Provider: messages.ConsulProvider, Port: "http", Connect: &messages.Connect{}}
	role := messages.Role{Service: "mesh", Kind: pick(d, messages.NativeRole, messages.SidecarRole, messages.SidecarRole, messages.SidecarRole,
		messages.IngressRole, messages.TerminatingRole, messages.MeshRole)}
	g.Network.Bridge = !d.oneIn(4)
	proxy := generateTask(d, job, string(role.Kind)+"-mesh")
	proxy.Role, proxy.Services, proxy.Templates, proxy.Vault, proxy.Secrets = role, nil, nil, nil, nil
	proxy.Driver, proxy.Config = "docker", pick[messages.JSON](d, `{"image":"${meta.connect.sidecar_image}"}`, `{"image":"envoy:1"}`, `{}`)
	if d.oneIn(4) {
		proxy.Driver, proxy.Config = "raw_exec", pick[messages.JSON](d, `{"command":"envoy-${NOMAD_envoy_version}"}`, `{"command":"consul"}`)
	}
	switch role.Kind {
	case messages.NativeRole:
		service.Connect.Native, service.Task, g.Tasks[0].Role = true, g.Tasks[0].Name, role
		g.Services = append(g.Services, service)
		return
	case messages.SidecarRole:
		proxy.Hook, proxy.Sidecar = messages.Prestart, true
		g.Network.Ports = append(g.Network.Ports, messages.Port{Label: "connect-proxy-mesh", To: -1})
		service.Connect.Sidecar = generateSidecar(d)
	default:
		proxy.Leader = job.Type.Finite() && !g.Tasks[0].Leader
		service.Connect.Gateway = generateGateway(d, role.Kind)
		if role.Kind == messages.MeshRole {
			g.Network.Ports = append(g.Network.Ports, messages.Port{Label: "connect-mesh-mesh-lan", To: -1})
		}
	}
	g.Services, g.Tasks = append(g.Services, service), append(g.Tasks, proxy)
}

func generateSidecar(d rng) *messages.Sidecar {
	s := &messages.Sidecar{Port: "connect-proxy-mesh", DisableDefaultTCPCheck: d.oneIn(3)}
	if d.oneIn(2) {
		s.Upstreams = []messages.Upstream{{Name: "db", BindPort: 5432, MeshGateway: pick(d, "", "local"), Config: pick[messages.JSON](d, "", `{"protocol":"tcp"}`)}}
	}
	if d.oneIn(3) {
		s.Expose = []messages.ExposePath{{Path: "/metrics", Protocol: "http", LocalPathPort: 9100, ListenerPort: "http"}}
		s.Config = `{"envoy_stats_tags":["team=a","nomad.job=other"]}`
	}
	return s
}

func generateGateway(d rng, kind messages.RoleKind) *messages.Gateway {
	g := &messages.Gateway{Kind: kind, ConnectTimeout: 5 * time.Second, BindTaggedAddresses: d.oneIn(3), DNSDiscoveryType: pick(d, "", "STRICT_DNS")}
	switch kind {
	case messages.IngressRole:
		g.Entry = `{"Kind":"ingress-gateway","Listeners":[{"Port":8080,"Protocol":"tcp","Services":[{"Name":"db"}]}],"Name":"mesh"}`
	case messages.TerminatingRole:
		g.Entry = `{"Kind":"terminating-gateway","Name":"mesh","Services":[{"Name":"db"}]}`
	default:
	}
	if d.oneIn(4) {
		g.NoDefaultBind, g.BindAddresses = true, map[string]messages.BindAddress{"lan": {Address: "0.0.0.0", Port: 8443}}
	}
	return g
}

// changeConnect changes what a Connect task reads only at its start.
func changeConnect(_ rng, g *messages.Group, mark string) {
	config := messages.JSON(`{"envoy_stats_tags":["mark=` + mark + `"]}`)
	for i := range g.Services {
		switch s := &g.Services[i]; {
		case s.Connect == nil:
		case s.Connect.Sidecar != nil:
			s.Connect.Sidecar.Config = config
		case s.Connect.Gateway != nil:
			s.Connect.Gateway.Config = config
		case s.Name == "mesh" || strings.HasPrefix(s.Name, "mesh-"):
			s.Name = "mesh-" + mark
			g.Task(s.Task).Role.Service = s.Name
		}
	}
}
