package scheduler

import (
	"slices"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
)

// InPlace reports whether a running allocation of the group can go from one
// version to the other without being replaced. Services, checks, count, template
// text, and the policies for restarts, updates and stops can change that way.
func InPlace(from, to *messages.Job, group string) bool {
	a, b := from.Group(group), to.Group(group)
	return a != nil && b != nil && from.Name == to.Name && from.Type == to.Type && from.Payload == to.Payload &&
		codec.Equal(from.Meta, to.Meta) && codec.Equal(restartFields(*a), restartFields(*b))
}

// SameShape reports whether an allocation can follow a change at all, if only from each task's
// next start on. That holds for every change that is InPlace.
func SameShape(from, to *messages.Job, group string) bool {
	a, b := from.Group(group), to.Group(group)
	return a != nil && b != nil && from.Type == to.Type && a.Network.Bridge == b.Network.Bridge && a.Network.Isolated == b.Network.Isolated &&
		slices.EqualFunc(a.Network.Ports, b.Network.Ports, func(p, q messages.Port) bool { return p.Label == q.Label && p.Task == q.Task }) &&
		slices.EqualFunc(a.Tasks, b.Tasks, func(s, t messages.Task) bool {
			return s.Name == t.Name && s.Driver == t.Driver && len(s.Templates) == len(t.Templates) && (s.Vault == nil) == (t.Vault == nil) &&
				slices.EqualFunc(s.Secrets, t.Secrets, func(x, y messages.SecretBlock) bool { return x.Name == y.Name })
		})
}

// Disturbs reports whether a change of a group could break a task. Such a change is tried on canaries first.
func Disturbs(from, to *messages.Job, group string) bool {
	return !InPlace(from, to, group) || disturbsInPlace(from.Group(group), to.Group(group))
}

// disturbsInPlace reports whether a change in place may restart or signal a task.
func disturbsInPlace(from, to *messages.Group) bool {
	return taskenv.RestartsConnectTask(from, to) || !slices.EqualFunc(from.Tasks, to.Tasks, func(a, b messages.Task) bool {
		return slices.EqualFunc(a.Templates, b.Templates, func(a, b messages.Template) bool { return a.Data == b.Data })
	})
}

// restartFields clears the fields of a group that can change while its processes run.
func restartFields(g messages.Group) messages.Group {
	// Of the services, only the upstreams reach a task, through its environment.
	var upstreams []messages.Upstream
	for _, service := range g.Services {
		if service.Connect != nil && service.Connect.Sidecar != nil {
			for _, u := range service.Connect.Sidecar.Upstreams {
				upstreams = append(upstreams, messages.Upstream{Name: u.Name, BindAddress: u.BindAddress, BindPort: u.BindPort})
			}
		}
	}
	g.Services = []messages.Service{{Connect: &messages.Connect{Sidecar: &messages.Sidecar{Upstreams: upstreams}}}}
	g.Count, g.Constraints, g.ShutdownDelay, g.StickyDisk, g.ConsulSocket = 0, nil, 0, false, false
	g.Update, g.Reschedule, g.Scaling, g.MaxRunDuration = messages.Update{}, messages.Reschedule{}, nil, 0
	g.Tasks, g.Volumes = slices.Clone(g.Tasks), slices.Clone(g.Volumes)
	for i := range g.Volumes {
		g.Volumes[i].SingleWriter = false
	}
	for i := range g.Tasks {
		t := &g.Tasks[i]
		t.Services, t.Restart, t.ShutdownDelay, t.KillTimeout, t.KillSignal = nil, messages.RestartPolicy{}, 0, 0, ""
		t.Resources.StatedDefault, t.Actions, t.PreStop, t.WaitFor = false, nil, "", nil
		if t.Role.Kind == messages.NativeRole { // it follows from the services
			t.Role = messages.Role{}
		}
		t.Templates = slices.Clone(t.Templates)
		for k := range t.Templates {
			t.Templates[k].Data = ""
		}
	}
	return g
}
