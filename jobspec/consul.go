package jobspec

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/job/consulrules"
	"github.com/troupe/troupe/messages"
)

// checkForConsul warns of what Consul would refuse in a service, and of what only some nodes' Consul can do.
// These are no errors, so that a file that is valid for Nomad is valid here.
func (g *groupCompiler) checkForConsul(at site, service messages.Service) {
	subject := consulrules.Subject{Service: service}
	if value(service.Connect).Sidecar != nil {
		for _, port := range g.spec.Network.Ports {
			subject.Ports = append(subject.Ports, messages.HostPort{Label: port.Label, Task: port.Task, To: cmp.Or(max(port.To, 0), port.Static)})
		}
	}
	for _, refusal := range subject.Refusals() {
		at := at.below(refusal.At)
		at.add(Problem{Line: at.loc.Line(), Message: refusal.Text, Warning: true, Refused: true})
	}
	for _, setting := range consulrules.EnterpriseOnly(service) {
		at.below(setting.At).needsConsent("consul.address", setting.Text+"; a node with another Consul refuses the job")
	}
}

func (s site) below(place consulrules.Place) site {
	for _, step := range place {
		s = s.item(step.Name, step.Index)
	}
	return s
}

// consulNamespaces lists the namespaces that a job names, apart from the default one, and warns of each.
func consulNamespaces(at site, job *api.Job) (names []string) {
	note := func(at site, name string) {
		if consulrules.IsDefault(name) || slices.Contains(names, name) {
			return
		}
		names = append(names, name)
		at.needsConsent("consul.namespace", fmt.Sprintf("the Consul namespace %.200q needs a node whose consul.namespace is the same; any other refuses the job", name))
	}
	for i, group := range job.TaskGroups {
		groupAt := at.item("group", i).named("group", value(group.Name))
		if own := value(group.Consul).Namespace; own != "" {
			note(groupAt.key("consul").key("namespace"), own)
		} else {
			note(at.key("ConsulNamespace"), value(job.ConsulNamespace))
		}
		for j, task := range group.Tasks {
			note(groupAt.item("task", j).named("task", task.Name).key("consul").key("namespace"), value(task.Consul).Namespace)
		}
	}
	return names
}

// proxyConfig encodes the config of a proxy without its nulls. They set nothing, and
// Consul 1.7 takes them, but then cannot list the node's services any more.
func proxyConfig(at site, config map[string]any) messages.JSON {
	dropNulls(config)
	return freeForm(at, config)
}

func dropNulls(v any) any {
	switch v := v.(type) {
	case map[string]any:
		for key, item := range v {
			if v[key] = dropNulls(item); item == nil {
				delete(v, key)
			}
		}
	case []map[string]any:
		for _, item := range v {
			dropNulls(item)
		}
	case []any:
		for i, item := range v {
			v[i] = dropNulls(item)
		}
		return slices.DeleteFunc(v, func(item any) bool { return item == nil })
	}
	return v
}
