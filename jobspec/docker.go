package jobspec

import (
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/messages"
)

// mapContainerPorts checks the labels that a container publishes, and carries port_map over to
// the ports, so that the mapping, the environment and the services agree.
func (g *groupCompiler) mapContainerPorts(at site, task string, ports driverconfig.Ports) {
	for _, label := range ports.Publish {
		if problem := g.unknownPort(task, label); problem != "" {
			at.key("ports").warnf("the container cannot publish its port: %s", problem)
		}
	}
	at = at.key("port_map")
	for _, label := range sortedKeys(ports.Map) {
		to := ports.Map[label]
		i, own := g.ports[portKey{task, label}]
		if own { // Nomad gives the task this number even where nothing is mapped.
			g.spec.Network.Ports[i].To = to
		}
		switch i, shared := g.ports[portKey{"", label}]; {
		case !own && !shared:
			at.warnf("port_map cannot map %q: no network block has a port with that label", label)
		case !ports.Reachable(g.spec.Network.Bridge || g.spec.Network.Isolated):
			at.warnf("port_map cannot map %q: with network_mode = %q, no port of the host leads to the container", label, ports.NetworkMode)
		case own:
		case g.spec.Network.Ports[i].To != 0 && g.spec.Network.Ports[i].To != to:
			at.errorf("port_map gives %q the port %d, but it leads to %d already; set to in the group's port alone, and list the label in ports",
				label, to, g.spec.Network.Ports[i].To)
		default:
			g.spec.Network.Ports[i].To = to
		}
	}
}

// checkImageUser warns of templates that a user named only in the image could not read.
// They are rendered before the image is pulled, so they belong to the agent's user.
func checkImageUser(parent site, task messages.Task) {
	user, _, _ := strings.Cut(task.User, ":")
	if user == "root" || unresolved(user) || strings.Trim(user, "0123456789") == "" {
		return
	}
	for i, t := range task.Templates {
		// An env template is read by the agent, not by the task.
		if t.Env || t.UID != nil || t.Perms&0o004 != 0 || t.GID != nil && t.Perms&0o040 != 0 {
			continue
		}
		parent.item("template", i).named("template", t.Destination).key("perms").warnf(
			"the user %q cannot read this file with perms %q, as only the image knows that name; set the template's uid and gid, or give user as a number",
			user, strconv.FormatUint(uint64(t.Perms), 8))
	}
}
