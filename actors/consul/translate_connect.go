package consul

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/internal/job/consulrules"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
)

// readProxyConfig reads a proxy's free-form config. Its values stay json.RawMessages, so no number loses digits.
func readProxyConfig(text messages.JSON) (map[string]any, error) {
	var values map[string]json.RawMessage
	if err := json.Unmarshal([]byte(cmp.Or(text, "{}")), &values); err != nil || values == nil {
		return nil, errors.New("its proxy config is not an object")
	}
	config := map[string]any{}
	for key, value := range values { // in any order
		config[key] = value
	}
	return config, nil
}

// setDefault sets a key of a proxy's config, unless the value is zero or the job has set the key.
func setDefault[T comparable](config map[string]any, key string, value T) {
	if config[key] == nil && value != *new(T) {
		config[key] = value
	}
}

// addConnect adds what the service's connect block asks for.
func addConnect(body *api.AgentServiceRegistration, e messages.Endpoint) (err error) {
	switch c := e.Service.Connect; {
	case c == nil:
	case c.Native:
		body.Connect = &api.AgentServiceConnect{Native: true}
	case c.Sidecar != nil:
		body.Connect = &api.AgentServiceConnect{}
		body.Connect.SidecarService, err = translateSidecar(e, c.Sidecar)
	case c.Gateway != nil:
		body.Kind = api.ServiceKind(consulrules.GatewayKind(c.Gateway.Kind))
		body.Proxy, err = translateGateway(e, c.Gateway)
	default:
		err = errors.New("its connect block is empty; give it native, sidecar_service or gateway")
	}
	return err
}

func labelledPort(e messages.Endpoint, label string) (messages.HostPort, error) {
	port, ok := e.Placement.Port(e.Task, label)
	if !ok {
		return port, fmt.Errorf("the group's network has no port labelled %q", label)
	}
	return port, nil
}

func translateSidecar(e messages.Endpoint, s *messages.Sidecar) (*api.AgentServiceRegistration, error) {
	port, err := labelledPort(e, cmp.Or(s.Port, "connect-proxy-"+e.Service.Name))
	if err != nil {
		return nil, err
	}
	proxy := &api.AgentServiceConnectProxyConfig{LocalServiceAddress: s.LocalServiceAddress, LocalServicePort: localServicePort(e, s)}
	if proxy.Config, err = readProxyConfig(s.Config); err != nil {
		return nil, err
	}
	setDefault(proxy.Config, "bind_address", taskenv.AnyAddress)
	setDefault(proxy.Config, "bind_port", port.To)
	if err := addStatsTags(proxy.Config, e.Placement); err != nil {
		return nil, err
	}
	for _, u := range s.Upstreams {
		upstream, err := translateUpstream(u)
		if err != nil {
			return nil, fmt.Errorf("upstream %q: %w", u.Name, err)
		}
		proxy.Upstreams = append(proxy.Upstreams, upstream)
	}
	for _, x := range s.Expose {
		listener, err := labelledPort(e, x.ListenerPort)
		if err != nil {
			return nil, fmt.Errorf("exposed path %q: %w", x.Path, err)
		}
		if listener.To == x.LocalPathPort {
			// The port leads straight to the task, which listens on it. Envoy must not take it first.
			listener.To = listener.Port
		}
		proxy.Expose.Paths = append(proxy.Expose.Paths,
			api.ExposePath{Path: x.Path, Protocol: x.Protocol, LocalPathPort: x.LocalPathPort, ListenerPort: listener.To})
	}

	checks := api.AgentServiceChecks{{Name: "Connect Sidecar Aliasing " + e.ID, AliasService: e.ID}}
	if !s.DisableDefaultTCPCheck {
		checks = append(checks, &api.AgentServiceCheck{
			Name: taskenv.SidecarCheckName, TCP: hostPort(port.IP, port.Port), Interval: taskenv.SidecarCheckInterval.String(),
		})
	}
	return &api.AgentServiceRegistration{Tags: s.Tags, Meta: s.Meta, Address: port.IP, Port: port.Port, Checks: checks, Proxy: proxy}, nil
}

// localServicePort is where a sidecar sends calls, or 0 for Consul's default, the advertised port.
// That is wrong for a mapped port, unless the job has the calls leave the allocation's namespace.
func localServicePort(e messages.Endpoint, s *messages.Sidecar) int {
	port, labelled := e.Placement.Port(e.Task, e.Service.Port)
	inside := strings.HasPrefix(s.LocalServiceAddress, "127.") ||
		slices.Contains([]string{"", "localhost", "::1", taskenv.AnyAddress, e.Placement.Address}, s.LocalServiceAddress)
	if s.LocalServicePort == 0 && labelled && inside && port.To != e.Port {
		return port.To
	}
	return s.LocalServicePort
}

// addStatsTags tags Envoy's metrics with the allocation. The job's own tags come
// first, and override those of the same name.
func addStatsTags(config map[string]any, p messages.Placement) error {
	const key = "envoy_stats_tags"
	var tags []string
	if own, set := config[key].(json.RawMessage); set && json.Unmarshal(own, &tags) != nil {
		return errors.New(key + " must be a list of NAME=VALUE strings")
	}
	for _, tag := range [][2]string{
		{"nomad.alloc_id", string(p.ID)}, {"nomad.group", p.Group}, {"nomad.job", p.Job.ID}, {"nomad.namespace", p.Job.Namespace},
	} {
		name, value := tag[0], tag[1]
		hidden := slices.ContainsFunc(tags, func(own string) bool { return own == name || strings.HasPrefix(own, name+"=") })
		if value != "" && !hidden {
			tags = append(tags, name+"="+value)
		}
	}
	if len(tags) > 0 {
		config[key] = tags
	}
	return nil
}

func translateUpstream(u messages.Upstream) (api.Upstream, error) {
	if !slices.Contains([]string{"", "local", "remote", "none"}, u.MeshGateway) {
		return api.Upstream{}, fmt.Errorf("mesh gateway mode %q is not local, remote or none", u.MeshGateway)
	}
	config, err := readProxyConfig(u.Config)
	return api.Upstream{
		DestinationName: u.Name, DestinationType: api.UpstreamDestType(u.Type), DestinationNamespace: u.Namespace,
		DestinationPartition: u.Partition, DestinationPeer: u.Peer, Datacenter: u.Datacenter,
		LocalBindAddress: u.BindAddress, LocalBindPort: u.BindPort,
		LocalBindSocketPath: u.SocketPath, LocalBindSocketMode: u.SocketMode,
		Config: config, MeshGateway: api.MeshGatewayConfig{Mode: api.MeshGatewayMode(u.MeshGateway)},
	}, err
}

func translateGateway(e messages.Endpoint, g *messages.Gateway) (*api.AgentServiceConnectProxyConfig, error) {
	config, err := readProxyConfig(g.Config)
	if err != nil {
		return nil, err
	}
	binds, noDefault, err := taskenv.GatewayBinds(e)
	if err != nil {
		return nil, err
	}
	if len(binds) > 0 {
		setDefault(config, "envoy_gateway_bind_addresses", &binds)
	}
	setDefault(config, "envoy_gateway_bind_tagged_addresses", g.BindTaggedAddresses)
	setDefault(config, "envoy_gateway_no_default_bind", noDefault)
	setDefault(config, "envoy_dns_discovery_type", g.DNSDiscoveryType)
	setDefault(config, "connect_timeout_ms", g.ConnectTimeout.Milliseconds())
	return &api.AgentServiceConnectProxyConfig{Config: config}, nil
}
