package taskenv

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"strconv"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// EnvoyVersionVar holds the Envoy version that Consul prefers.
const EnvoyVersionVar = "NOMAD_envoy_version"

// EnvoyImage is the image of a proxy, unless the node or the job names another.
const EnvoyImage = "envoyproxy/envoy:v${" + EnvoyVersionVar + "}"

// connectMeta are the node's meta values that injected proxies use, unless configured.
var connectMeta = map[string]string{
	"connect.sidecar_image":     EnvoyImage,
	"connect.gateway_image":     EnvoyImage,
	"connect.log_level":         "info",
	"connect.proxy_concurrency": "1",
}

// Sockets says which of Consul's sockets a group needs in alloc/tmp.
func Sockets(group *messages.Group) (kinds []effect.SocketKind) {
	if !group.Network.Bridge {
		return nil
	}
	var native, proxy bool
	for _, service := range group.Services {
		if connect := service.Connect; connect != nil {
			native, proxy = native || connect.Native, proxy || !connect.Native
		}
	}
	if native || group.ConsulSocket {
		kinds = append(kinds, effect.HTTPSocket)
	}
	if proxy {
		kinds = append(kinds, effect.GRPCSocket)
	}
	return kinds
}

// EnvoyAddrs returns the admin and ready addresses of a proxy task. On the host's
// network each allocation has a loopback address of its own, taken from its id.
func (s Scope) EnvoyAddrs() (admin, ready string) {
	position := slices.IndexFunc(s.Group.Tasks, func(t messages.Task) bool { return t.Name == s.Task.Name })
	adminIP, readyIP := "127.0.0.2", "127.0.0.1"
	if !s.Group.Network.Bridge {
		hash := fnv.New32a()
		hash.Write([]byte(s.Placement.ID))
		sum := hash.Sum32()
		adminIP = fmt.Sprintf("127.%d.%d.%d", 1+sum>>16%254, sum>>8&0xff, 1+sum%254)
		readyIP = adminIP
	}
	return hostPort(adminIP, 19000+position), hostPort(readyIP, 19100+position)
}

func (s Scope) addConnect(env map[string]string) {
	// The meta comes later, since it may refer to these names. They may refer to it too.
	var withMeta interp.Lookup
	names := interp.Lookup(func(name string) (string, bool) {
		if withMeta == nil {
			all := maps.Clone(env)
			s.addMeta(all)
			withMeta = s.Lookup(all)
		}
		return withMeta(name)
	})
	for _, service := range s.Group.Services {
		if service.Connect != nil && service.Connect.Sidecar != nil {
			addUpstreams(env, service.Connect.Sidecar.Upstreams, names)
		}
	}
	if s.Task == nil {
		return
	}
	if s.Task.Role.Proxy() {
		service := clean(names.Text(s.Task.Role.Service))
		env["NOMAD_ENVOY_ADMIN_ADDR_"+service], env["NOMAD_ENVOY_READY_ADDR_"+service] = s.EnvoyAddrs()
	}
	if s.HasConsulEnv() {
		s.addConsul(env)
	}
}

// HasConsulEnv reports whether a task's environment says how to reach Consul.
func (s Scope) HasConsulEnv() bool {
	return s.Task.Role.Kind == messages.NativeRole || s.Group.ConsulSocket
}

func addUpstreams(env map[string]string, upstreams []messages.Upstream, names interp.Lookup) {
	for _, upstream := range upstreams {
		name, ip := names.Text(upstream.Name), cmp.Or(names.Text(upstream.BindAddress), "127.0.0.1")
		for _, spelling := range []string{name, clean(name)} {
			env["NOMAD_UPSTREAM_IP_"+spelling] = ip
			env["NOMAD_UPSTREAM_PORT_"+spelling] = strconv.Itoa(upstream.BindPort)
			env["NOMAD_UPSTREAM_ADDR_"+spelling] = hostPort(ip, upstream.BindPort)
		}
	}
}

func (s Scope) addConsul(env map[string]string) {
	maps.Copy(env, s.Node.ConsulEnv)
	if !s.Group.Network.Bridge {
		return
	}
	// A client can name at most 107 bytes. Past that, the path is given from the
	// task's working directory.
	const longestSocketPath = 107
	shared, _ := s.dirs()
	socket := shared + "/tmp/" + string(effect.HTTPSocket)
	if len(socket) > longestSocketPath {
		socket = "../alloc/tmp/" + string(effect.HTTPSocket)
	}
	env["CONSUL_HTTP_ADDR"] = "unix://" + socket
	env["CONSUL_TLS_SERVER_NAME"] = cmp.Or(env["CONSUL_TLS_SERVER_NAME"], "localhost")
}
