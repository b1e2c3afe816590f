package identity

import (
	"context"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// loginTTL is that of an identity which is used for one login, at once, and not kept.
const loginTTL = 10 * time.Minute

// Logins does for a lone node what its servers do for a joined one: it has the identities
// issued with which tasks and services log in to Vault and Consul.
type Logins struct {
	Issuer Issuer
	Allocs Allocs
	// ConsulServices and ConsulTasks say that the node's config names an auth method for those.
	ConsulServices, ConsulTasks bool
}

// VaultGrant returns a task's identity for Vault.
func (l Logins) VaultGrant(ctx context.Context, task messages.TaskRef) (jwt, wrapping string, fault effect.Fault) {
	jwt, fault = l.sign(ctx, Workload{Task: task}, messages.VaultIdentity, messages.VaultAudience)
	return jwt, "", fault
}

// TrialGrant returns the identity for Vault that a task's successor will have, but for the allocation's id.
func (l Logins) TrialGrant(ctx context.Context, check effect.SecretCheck) (jwt string, _ effect.Fault) {
	w := Workload{Job: check.Job, Group: check.Group, Task: check.Task, vault: &check.Vault}
	return l.issue(ctx, w, messages.VaultIdentity, check.Audiences, messages.VaultAudience)
}

// SignForConsul returns the identity of a task, or of a service that is registered under
// this name. It is empty if there is no auth method for it.
func (l Logins) SignForConsul(ctx context.Context, task messages.TaskRef, login messages.ConsulLogin, service string) (jwt string, _ effect.Fault) {
	switch {
	case login.Service == "" && l.ConsulTasks:
		return l.sign(ctx, Workload{Task: task}, login.Identity, messages.ConsulAudience)
	case login.Service != "" && l.ConsulServices:
		w := Workload{Task: messages.TaskRef{Alloc: task.Alloc}, Service: service, ServiceInJob: login.Service}
		return l.sign(ctx, w, login.Identity, messages.ConsulAudience)
	}
	return "", effect.Fault{}
}

// DeriveConsulToken returns none, so that the node makes the token of a Connect task without an identity.
func (Logins) DeriveConsulToken(context.Context, messages.TaskRef) (string, effect.Fault) {
	return "", effect.Fault{}
}

func (l Logins) sign(ctx context.Context, w Workload, name, audience string) (string, effect.Fault) {
	alloc, ok := l.Allocs(w.Task.Alloc)
	if !ok {
		return "", noAlloc
	}
	w.Job, w.Group = alloc.Job.Key, alloc.Group
	var named []string
	if group := alloc.Job.Group(alloc.Group); group != nil {
		named = group.LoginAudiences[messages.LoginKey(w.Task.Name, name)]
	}
	return l.issue(ctx, w, name, named, audience)
}

func (l Logins) issue(ctx context.Context, w Workload, name string, audiences []string, usual string) (string, effect.Fault) {
	if len(audiences) == 0 {
		audiences = []string{usual}
	}
	spec := messages.Identity{Name: name, Audiences: audiences, TTL: loginTTL}
	token, fault := l.Issuer.issue(ctx, w, spec)
	if !fault.OK() {
		return "", effect.Faultf(fault.Kind, "the identity %s was not issued: %s", name, fault.Text)
	}
	return token.Token, fault
}
