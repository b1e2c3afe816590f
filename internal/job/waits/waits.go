// Package waits works out what troupe_wait_for means among jobs: who waits for whose services, and whether that goes round in a circle.
package waits

import (
	"cmp"
	"slices"
	"strings"

	"github.com/troupe/troupe/messages"
)

// Services lists, sorted, all that some jobs wait for.
func Services(jobs ...*messages.Job) (services []string) {
	for _, job := range jobs {
		for _, group := range job.Groups {
			for _, task := range group.Tasks {
				services = append(services, task.WaitFor...)
			}
		}
	}
	slices.Sort(services)
	return slices.Compact(services)
}

// OfGroup lists, sorted, the services from outside a group that a new allocation needs before all its tasks run.
func OfGroup(job *messages.Job, group *messages.Group) (services []string) {
	for _, task := range group.Tasks {
		if task.Hook != messages.Poststop {
			services = append(services, task.WaitFor...)
		}
	}
	if services == nil {
		return nil
	}
	own := map[string]bool{}
	for _, o := range offers(job, group) {
		own[o.name] = true
	}
	slices.Sort(services)
	return append([]string(nil), slices.DeleteFunc(slices.Compact(services), func(name string) bool { return own[name] })...)
}

// Offers reports whether a group has one of the services, which are sorted.
func Offers(job *messages.Job, group *messages.Group, services []string) bool {
	return slices.ContainsFunc(offers(job, group), func(o offer) bool {
		_, found := slices.BinarySearch(services, o.name)
		return found
	})
}

// Offered lists, sorted, the names of a job's built-in services and of those in Consul, which all namespaces share.
// A name keeps the references that only an allocation can resolve.
func Offered(job *messages.Job) (builtin, inConsul []string) {
	for i := range job.Groups {
		for _, o := range offers(job, &job.Groups[i]) {
			if o.namespace != "" {
				builtin = append(builtin, o.name)
			} else {
				inConsul = append(inConsul, o.name)
			}
		}
	}
	slices.Sort(builtin)
	slices.Sort(inConsul)
	return slices.Compact(builtin), slices.Compact(inConsul)
}

// offer is a service of a group.
type offer struct {
	name      string
	namespace string // empty for Consul's
	task      string // the one that must run; empty for the main tasks
}

func offers(job *messages.Job, group *messages.Group) (list []offer) {
	add := func(services []messages.Service, task string) {
		names := strings.NewReplacer("${NOMAD_JOB_NAME}", job.Name, "${NOMAD_JOB_ID}", job.Key.ID, "${NOMAD_GROUP_NAME}", group.Name,
			"${NOMAD_TASK_NAME}", task, "${NOMAD_NAMESPACE}", job.Key.Namespace)
		for _, s := range services {
			o := offer{name: names.Replace(s.Name), task: cmp.Or(task, s.Task)}
			if s.Provider == messages.BuiltinProvider {
				o.namespace = job.Key.Namespace
			}
			list = append(list, o)
		}
	}
	add(group.Services, "")
	for _, task := range group.Tasks {
		if task.Hook != messages.Poststop && task.Services != nil {
			add(task.Services, task.Name)
		}
	}
	return list
}
