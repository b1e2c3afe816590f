package jobspec

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/messages"
)

const maxPort = 65535

// portKey names a port of the group, or of one of its tasks.
type portKey struct{ task, label string }

// network compiles the group's network blocks, and the deprecated ones in its tasks' resources.
func (g *groupCompiler) network() {
	g.ports = map[portKey]int{}
	static := map[messages.Port]string{}
	for i, network := range g.group.Networks {
		at := g.at.item("network", i)
		if i == 0 {
			g.networkSettings(at, network)
		} else if network.Mode != "" && network.Mode != g.group.Networks[0].Mode || network.DNS != nil || network.Hostname != "" {
			at.errorf("a group has one network, so only its first network block may set mode, dns and hostname")
		}
		g.addPorts(at, network, "", static)
	}
	for i, task := range g.group.Tasks {
		for j, network := range task.Resources.Networks {
			at := g.taskSite(i).key("resources").item("network", j)
			if network.Mode == "none" && !g.spec.Network.Isolated {
				at.key("mode").errorf(`a task's network block cannot cut it off from the network; move the block to the group`)
			} else if cmp.Or(network.Mode, "host") != "host" || network.DNS != nil || network.Hostname != "" {
				at.warnf("mode, dns and hostname are ignored in a task's network block; move the block to the group")
			}
			g.addPorts(at, network, task.Name, static)
		}
	}
	if g.spec.Network.Isolated && len(g.ports) > 0 {
		g.at.key("network").warnf(`nothing can reach the ports of a network in mode "none"`)
	}
}

func (g *groupCompiler) networkSettings(at site, network *api.NetworkResource) {
	spec := &g.spec.Network
	if strings.HasPrefix(network.Mode, "cni/") {
		at.key("mode").errorf(`CNI networks (mode %q) are not supported; use mode = "bridge"`, network.Mode)
	} else {
		mode := oneOf(at, "mode", network.Mode, "host", "bridge", "none", "")
		spec.Bridge, spec.Isolated = mode == "bridge", mode == "none"
	}
	if spec.Hostname = network.Hostname; spec.Hostname != "" && !spec.Bridge && !spec.Isolated {
		at.key("hostname").warnf(`hostname is ignored on the host's network; set mode = "bridge"`)
		spec.Hostname = ""
	}
	singleLine(at, "hostname", spec.Hostname)
	if dns := value(network.DNS); len(dns.Servers)+len(dns.Searches)+len(dns.Options) > 0 {
		spec.DNS = &messages.DNS{Servers: listOrNil(dns.Servers), Searches: listOrNil(dns.Searches), Options: listOrNil(dns.Options)}
		for _, server := range dns.Servers {
			if _, err := netip.ParseAddr(server); err != nil && !unresolved(server) {
				at.key("dns").key("servers").errorf("the DNS server %q is not an IP address", server)
			}
		}
		singleLine(at.key("dns"), "searches", dns.Searches...)
		singleLine(at.key("dns"), "options", dns.Options...)
	}
}

// singleLine refuses control characters in texts that become part of a line in a system file.
func singleLine(at site, key string, texts ...string) {
	if slices.ContainsFunc(texts, func(text string) bool { return strings.ContainsFunc(text, unicode.IsControl) }) {
		at.key(key).errorf("%s must not hold line breaks or other control characters", key)
	}
}

// addPorts adds the ports of a block. The map holds the labels of the static ports so far, by number and host network.
func (g *groupCompiler) addPorts(parent site, network *api.NetworkResource, task string, static map[messages.Port]string) {
	for i, port := range slices.Concat(network.ReservedPorts, network.DynamicPorts) {
		at := parent.item("reserved_ports", i)
		if i >= len(network.ReservedPorts) {
			at = parent.item("port", i-len(network.ReservedPorts))
		}
		at = at.named("port", port.Label)
		spec := messages.Port{
			Label: port.Label, Task: task,
			Static: between(at, "static", port.Value, 0, maxPort),
			To:     between(at, "to", port.To, -1, maxPort),
		}
		if port.HostNetwork != "default" {
			spec.HostNetwork = port.HostNetwork
		}
		if port.Label == "" || strings.Contains(port.Label, "=") || strings.ContainsFunc(port.Label, unicode.IsControl) {
			at.errorf("a port's label becomes part of environment variables, so it must not be empty, or hold = or control characters")
		}
		if _, taken := g.ports[portKey{task, port.Label}]; taken {
			at.errorf("another port has this label; rename one")
		}
		if spec.Static > 0 {
			key := messages.Port{Static: spec.Static, HostNetwork: spec.HostNetwork}
			if other, taken := static[key]; taken {
				at.key("static").errorf("port %q already has the static port %d", other, spec.Static)
			} else if g.spec.Count > 1 {
				at.key("static").warnf("only one of the group's %d allocations can have the static port %d on this node", g.spec.Count, spec.Static)
			}
			if u := g.spec.Update; g.kind() == messages.ServiceJob && u.Canary > 0 && u.MaxParallel > 0 {
				at.key("static").warnf("a canary cannot start while the allocation that it is to replace has the static port %d on this node; "+
					"remove canary, or make the port dynamic", spec.Static)
			}
			static[key] = port.Label
		}
		g.ports[portKey{task, port.Label}] = len(g.spec.Network.Ports)
		g.spec.Network.Ports = append(g.spec.Network.Ports, spec)
	}
}

// unknownPort returns a message if the named task, or the group, has no port with this label. It returns "" for a known
// label, and for one that is still to be interpolated.
func (g *groupCompiler) unknownPort(task, label string) string {
	_, own := g.ports[portKey{task, label}]
	_, shared := g.ports[portKey{"", label}]
	if own || shared || unresolved(label) {
		return ""
	}
	return "no network block has a port " + strconv.Quote(label) + hint(label, g.spec.Network.Ports, func(p messages.Port) string {
		if p.Task != "" && p.Task != task {
			return ""
		}
		return p.Label
	})
}
