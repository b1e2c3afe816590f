package troupe

import (
	"context"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/messages"
)

// hidden stands for a value that [Caller.HideValues] leaves out.
const hidden = "(hidden)"

// lens shows statuses as one caller may see them. It is for one call, and copies whatever it changes.
type lens struct {
	Caller
	node  *Node
	specs map[*messages.Job]*messages.Job // Many allocations share one.
}

func (n *Node) lens(ctx context.Context) *lens { return &lens{Caller: callerOf(ctx), node: n} }

func (l *lens) job(from view.Job) Job {
	job := newJob(from)
	if l.HideValues {
		job.Job, job.Versions = l.spec(job.Job), slices.Clone(job.Versions)
		for i := range job.Versions {
			job.Versions[i].Spec = l.specID(job.Versions[i].Spec)
		}
	}
	return job
}

func (l *lens) alloc(from view.Alloc) Alloc {
	alloc := newAlloc(from)
	if l.HideValues {
		alloc.Job, alloc.Spec, alloc.Data = l.spec(alloc.Job), l.specID(alloc.Spec), ""
		alloc.Services.Endpoints = convert(alloc.Services.Endpoints, l.service)
	}
	return alloc
}

// service keeps what finds a service and judges it. The rest has its references resolved, and so may hold a value of env.
func (l *lens) service(s Service) Service {
	if l.HideValues {
		s.Service.Meta, s.Service.CanaryMeta, s.Service.Connect = nil, nil, nil
		s.Probes = convert(s.Probes, func(p messages.Probe) messages.Probe {
			c := &p.Check
			c.Path, c.Body, c.Header, c.Command, c.Args, c.Notes, c.GRPCService = "", "", nil, "", nil, "", ""
			return p
		})
	}
	return s
}

// specID replaces a plain digest, against which a guess at a hidden value could be tested.
func (l *lens) specID(id messages.SpecID) messages.SpecID {
	return messages.SpecID(l.node.backend.Secrets().Hash("spec", string(id)))
}

func (l *lens) spec(job *messages.Job) *messages.Job {
	if job == nil || l.specs[job] != nil {
		return l.specs[job]
	}
	shown := *job
	shown.Spec, shown.Payload = l.specID(job.Spec), ""
	shown.Groups = convert(job.Groups, func(g messages.Group) messages.Group {
		g.Tasks = convert(g.Tasks, func(t messages.Task) messages.Task {
			t.Env = hideEach(t.Env)
			t.Templates = convert(t.Templates, func(template messages.Template) messages.Template {
				template.Data = ""
				return template
			})
			return t
		})
		return g
	})
	if l.specs == nil {
		l.specs = map[*messages.Job]*messages.Job{}
	}
	l.specs[job] = &shown
	return &shown
}

// hideValues changes the source, which nobody else has.
func (s *Source) hideValues() {
	sidecars := func(services []*api.Service) {
		for _, service := range services {
			if service.Connect != nil && service.Connect.SidecarTask != nil {
				service.Connect.SidecarTask.Env = hideEach(service.Connect.SidecarTask.Env)
			}
		}
	}
	s.Submission, s.Job.Payload = nil, nil
	for _, group := range s.Job.TaskGroups {
		sidecars(group.Services)
		for _, task := range group.Tasks {
			sidecars(task.Services)
			task.Env = hideEach(task.Env)
			for _, secret := range task.Secrets {
				secret.Env = hideEach(secret.Env)
			}
			for _, template := range task.Templates {
				if text := template.EmbeddedTmpl; text != nil && *text != "" {
					*text = hidden
				}
			}
		}
	}
}

func hideEach(values map[string]string) map[string]string {
	shown := cloneMap(values)
	for name := range shown {
		shown[name] = hidden
	}
	return shown
}
