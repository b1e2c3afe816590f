package run

import (
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
)

// Provide gives a machine the volumes and networks that a job asks for, and reports
// whether it lacked any.
func Provide(node *messages.Node, job *messages.Job) bool {
	had := len(node.HostVolumes) + len(node.HostNetworks)
	for _, group := range job.Groups {
		for _, volume := range group.Volumes {
			node.HostVolumes[volume.Source] = messages.HostVolume{Path: "/srv/" + volume.Source}
		}
		for _, port := range group.Network.Ports {
			if port.HostNetwork != "" {
				node.HostNetworks[port.HostNetwork] = "127.0.0.2"
			}
		}
	}
	return len(node.HostVolumes)+len(node.HostNetworks) > had
}

// satisfy makes a machine meet those of a job's constraints that ask for one plain value.
func satisfy(node *messages.Node, job *messages.Job) {
	for _, group := range job.Groups {
		for _, c := range slices.Concat(job.Constraints, group.Constraints) {
			name := strings.TrimSuffix(strings.TrimPrefix(c.Left, "${"), "}")
			if _, set := taskenv.NodeLookup(node)(name); c.Operator == "distinct_property" && !set {
				assume(node, name, "sim")
			} else if equality(c) {
				assume(node, name, c.Right)
			}
		}
	}
}

func equality(c messages.Constraint) bool {
	return c.Operator == "=" || c.Operator == "==" || c.Operator == "is"
}

func assume(node *messages.Node, name, value string) {
	switch root, key, _ := strings.Cut(name, "."); {
	case root == "attr":
		node.Attributes[key] = value
	case root == "meta":
		node.Meta[key] = value
	case name == "node.class":
		node.Class = value
	case name == "node.unique.name":
		node.Name = value
	case name == "node.datacenter":
		node.Datacenter = value
	}
}
