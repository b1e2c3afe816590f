package jobspec

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/messages"
)

const maxIdentityName = 128

// compileIdentities returns the identities that a task gets to see.
func compileIdentities(parent site, task *api.Task) (list []messages.Identity) {
	for i, block := range append(slices.Clip(task.Identities), task.Identity) {
		if block == nil {
			continue
		}
		name := cmp.Or(block.Name, messages.DefaultIdentity)
		at := parent.named("identity", name)
		if task.Identity == nil || len(task.Identities) == 0 { // Otherwise the parser has changed their order.
			at = at.item("identity", i)
		}
		spec := compileIdentity(at, task.Name, name, block)
		switch {
		case !spec.Env && spec.File == "":
		case slices.ContainsFunc(list, func(other messages.Identity) bool { return other.Name == name }):
			at.warnf("the task has an identity of this name already, so this one is ignored")
		default:
			list = append(list, spec)
			warnOfIdentity(at, spec)
		}
	}
	return list
}

// warnOfIdentity is for one that a task sees. That of a login always has an audience and an expiry.
func warnOfIdentity(at site, spec messages.Identity) {
	if at.c.decided { // The servers have warned of it.
		return
	}
	if len(spec.Audiences) == 0 {
		at.warnf("it has no aud, so one service that gets the token could use it at another; name the service that it is for")
	}
	if spec.TTL == 0 && spec.Name != messages.DefaultIdentity {
		at.warnf("it has no ttl, so a token that leaks never expires")
	}
	if spec.TTL > 0 && spec.Env && spec.ChangeMode != messages.ChangeRestart {
		at.key("env").warnf(`the token in the environment expires while the task runs; set change_mode = "restart", or use file = true instead`)
	}
}

func compileIdentity(at site, task, name string, block *api.WorkloadIdentity) messages.Identity {
	spec := messages.Identity{
		Name: name, Audiences: listOrNil(block.Audience), TTL: atLeast(at, "ttl", block.TTL, 0), Env: block.Env,
		ChangeMode: oneOf(at, "change_mode", cmp.Or(block.ChangeMode, "noop"), messages.ChangeNoop, messages.ChangeRestart, messages.ChangeSignal),
	}
	unfit := func(r rune) bool {
		return r != '-' && r != '_' && (r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r))
	}
	// Servers make up names for the identities of services, which no task sees.
	if (block.Env || block.File) && (len(name) > maxIdentityName || strings.ContainsFunc(name, unfit)) {
		at.key("name").errorf("name must have at most %d letters, digits, dashes and underscores", maxIdentityName)
	}
	if slices.Contains(spec.Audiences, "") {
		at.key("aud").errorf("aud holds an empty text")
	}
	if signal := compileSignal(at, "change_signal", block.ChangeSignal); spec.ChangeMode == messages.ChangeSignal {
		spec.Signal = messages.Signal(required(at, "change_signal", string(signal)))
	}
	if name == messages.DefaultIdentity && spec.Audiences == nil {
		spec.Audiences = []string{messages.DefaultAudience}
	}
	switch {
	case block.Filepath != "" && !block.File:
		at.key("filepath").errorf("filepath needs file = true")
	case block.Filepath != "":
		spec.File = block.Filepath
		checkPath(at, "filepath", task, spec.File)
	case block.File && name == messages.DefaultIdentity:
		spec.File = "secrets/nomad_token"
	case block.File:
		spec.File = "secrets/nomad_" + name + ".jwt"
	}
	return spec
}

// taskLogins notes the audiences of a task's logins, and reports whether it logs in to Consul.
// In a job that a scheduler has decided on, the blocks that it has added say so.
func (g *groupCompiler) taskLogins(at site, task *api.Task) bool {
	named := func(name string) *api.WorkloadIdentity {
		if i := slices.IndexFunc(task.Identities, func(id *api.WorkloadIdentity) bool { return value(id).Name == name }); i >= 0 {
			return task.Identities[i]
		}
		return nil
	}
	const off = "%s unless the node's config sets consul.task_auth_method"
	if task.Vault != nil {
		g.noteAudiences(task.Name, messages.VaultIdentity, named(messages.VaultIdentity), messages.VaultAudience)
	}
	block := named(messages.ConsulTaskIdentity)
	switch {
	case at.c.decided:
		return block != nil
	case at.c.options.TaskLogins:
		g.noteAudiences(task.Name, messages.ConsulTaskIdentity, block, messages.ConsulAudience)
		return block != nil || task.Consul != nil || g.group.Consul != nil && !g.role(at, task).Proxy()
	case task.Consul != nil:
		at.key("consul").warnf(off, "consul is ignored")
	case block != nil:
		at.key("identity").warnf(off, "the task does not log in with its identity "+messages.ConsulTaskIdentity)
	}
	return false
}

// serviceLogin returns the identity with which a service is registered, if it has one.
func (g *groupCompiler) serviceLogin(at site, s *api.Service, task *api.Task) messages.ConsulLogin {
	switch inConsul := s.Provider == string(messages.ConsulProvider); {
	case at.c.decided && inConsul && value(s.Identity).Name != "":
		return messages.ConsulLogin{Identity: s.Identity.Name, Service: s.Name}
	case at.c.decided:
	case inConsul && at.c.options.ServiceLogins:
		name := s.Name + "-" + s.PortLabel
		if task != nil {
			name = task.Name + "-" + name
		}
		name = "consul-service_" + name // as Nomad's servers name it, whatever the block says
		g.noteAudiences("", name, s.Identity, messages.ConsulAudience)
		return messages.ConsulLogin{Identity: name, Service: s.Name}
	case s.Identity != nil && inConsul:
		at.key("identity").warnf("identity is ignored unless the node's config sets consul.service_auth_method")
	case s.Identity != nil:
		at.key("identity").warnf(`identity is ignored with provider "nomad"`)
	}
	return messages.ConsulLogin{}
}

func (g *groupCompiler) noteAudiences(task, name string, block *api.WorkloadIdentity, usual string) {
	audiences := value(block).Audience
	if g.at.c.decided || len(audiences) == 0 || slices.Equal(audiences, []string{usual}) {
		return
	}
	if g.spec.LoginAudiences == nil {
		g.spec.LoginAudiences = map[string][]string{}
	}
	g.spec.LoginAudiences[messages.LoginKey(task, name)] = slices.Clone(audiences)
}
