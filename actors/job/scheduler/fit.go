package scheduler

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
)

// checkFit finds the groups that do not fit the node, once for each spec and each change of its attributes.
func (p *Pass) checkFit() {
	var told map[string]string
	if p.FitChecked == p.spec.Spec {
		if told = p.Unfit; codec.Equal(p.FitReported, p.env.Node().Reported) {
			return
		}
	}
	p.FitChecked, p.FitReported, p.Unfit = p.spec.Spec, p.env.Node().Reported, map[string]string{}
	for i := range p.spec.Groups {
		group := &p.spec.Groups[i]
		if why := CheckFit(p.env.Node(), p.spec, group); why != "" && group.Count > 0 {
			if p.Unfit[group.Name] = why; why != told[group.Name] {
				p.event(messages.EventWarning, "group %q does not fit this node: %s", group.Name, why)
			}
		}
	}
}

// CheckFit says why a group cannot run on a node, or returns "".
func CheckFit(node *messages.Node, spec *messages.Job, group *messages.Group) string {
	for _, condition := range slices.Concat(spec.Constraints, group.Constraints) {
		if ok, why := checkConstraint(condition, taskenv.NodeLookup(node)); !ok {
			return why
		}
	}
	cores, _ := strconv.Atoi(node.Attributes["cpu.numcores"])
	for _, task := range group.Tasks {
		if task.Resources.Cores > cores && cores > 0 {
			return fmt.Sprintf("task %q needs %d cores, and this node has %d", task.Name, task.Resources.Cores, cores)
		}
		if _, ok := node.Drivers[task.Driver]; !ok {
			return fmt.Sprintf("task %q needs the %s driver, which this node does not have", task.Name, task.Driver)
		}
	}
	for _, port := range group.Network.Ports {
		if name := taskenv.NodeLookup(node).Text(port.HostNetwork); name != "" && !strings.Contains(name, "${") && node.HostNetworks[name] == "" {
			return fmt.Sprintf("port %q needs host_network %q in the node's config", port.Label, name)
		}
	}
	for _, volume := range group.Volumes {
		if _, ok := node.HostVolumes[volume.Source]; !ok {
			return fmt.Sprintf("volume %q needs host_volume %q in the node's config", volume.Name, volume.Source)
		}
	}
	return ""
}
