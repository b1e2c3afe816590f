package taskenv

import (
	"strings"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Resolve resolves one text. For several, make one Lookup.
func (s Scope) Resolve(text string) string {
	if !strings.Contains(text, "${") {
		return text
	}
	return s.Lookup(s.Env()).Text(text)
}

// Network returns the group's network as effects carry it: resolved, without ports.
func (s Scope) Network() messages.Network {
	network := s.Group.Network
	network.Ports = nil
	s.Task = nil
	network.Hostname = s.Resolve(network.Hostname)
	if dns := network.DNS; dns != nil {
		names := s.Lookup(s.Env())
		network.DNS = &messages.DNS{Servers: names.Texts(dns.Servers), Searches: names.Texts(dns.Searches), Options: names.Texts(dns.Options)}
	}
	return network
}

// OfSecrets returns the scope with the task's secret blocks in place of its templates. Each is fetched anew for every run.
func (s Scope) OfSecrets() Scope {
	task := *s.Task
	task.Templates, task.Restart.RenderTemplates = nil, true
	for _, block := range task.Secrets {
		task.Templates = append(task.Templates, messages.Template{Destination: block.Name, ChangeMode: messages.ChangeNoop})
	}
	s.Task, s.secrets = &task, task.Secrets
	return s
}

// Render returns a render of all the task's templates, in the job's order.
func (s Scope) Render() effect.Render {
	render := effect.Render{
		Task: messages.TaskRef{Alloc: s.Placement.ID, Name: s.Task.Name},
		Job:  s.Job.Key, Group: s.Group.Name,
		Driver: s.Task.Driver, Traits: s.Traits(), User: s.Task.User, Vault: s.Task.Vault != nil,
		Env: s.Env(), Flat: s.Flat, Identities: s.Task.EnvIdentities(),
	}
	if s.Job.Parent != "" {
		render.Parent, _ = s.Job.Origin()
	}
	names := s.Lookup(render.Env)
	for _, t := range s.Task.Templates {
		t.Source, t.Destination = names.Text(t.Source), names.Text(t.Destination)
		render.Templates = append(render.Templates, effect.RenderTemplate{Template: t})
	}
	for i := range s.secrets {
		render.Templates[i].Secret = &s.secrets[i]
	}
	for _, service := range s.Group.Services {
		render.Services = append(render.Services, names.Text(service.Name))
	}
	for _, task := range s.Group.Tasks {
		for _, service := range task.Services {
			render.Services = append(render.Services, names.Text(service.Name))
		}
	}
	return render
}
