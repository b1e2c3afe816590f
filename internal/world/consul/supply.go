package consul

import (
	"cmp"
	"context"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const defaultAuthMethod = "nomad-workloads"

// TokenRequest says who needs a token.
type TokenRequest struct {
	Job  messages.JobKey
	Task messages.TaskRef // it has no name for a service's registration
	// Service is the name in Consul. It is empty for a task's own token.
	Service string
	Login   messages.ConsulLogin
}

// Grantor stands behind the tokens of workloads: it is the servers of a joined node, or else the node's issuer of identities.
type Grantor interface {
	// SignForConsul returns "" if the workload is not to log in after all.
	SignForConsul(ctx context.Context, task messages.TaskRef, login messages.ConsulLogin, service string) (jwt string, _ effect.Fault)
	// DeriveConsulToken returns "" if the grantor makes no tokens.
	DeriveConsulToken(context.Context, messages.TaskRef) (string, effect.Fault)
}

// supply gets a token from the embedding program or the grantor. It has no Secret if neither has one to give.
func (w *World) supply(ctx context.Context, r TokenRequest) (token tokens.Consul, fault effect.Fault) {
	token.Origin = tokens.Supplied
	switch s := w.client.settings; {
	case s.TokenFunc != nil:
		ctx, cancel := context.WithTimeout(ctx, 3*s.Timeout)
		defer cancel()
		secret, err := s.TokenFunc(ctx, r)
		if token.Secret = strings.TrimSpace(secret); err != nil {
			fault = w.client.fault(effect.Failed, "the program supplied no Consul token: %v", err)
		} else if token.Secret == "" {
			fault = effect.Faultf(effect.Failed, "the program supplied an empty Consul token")
		}
	case w.config.Grantor == nil:
	case r.Login.Identity != "":
		return w.logIn(ctx, r)
	default:
		token.Secret, fault = w.config.Grantor.DeriveConsulToken(ctx, r.Task)
	}
	return token, fault
}

func (w *World) logIn(ctx context.Context, r TokenRequest) (tokens.Consul, effect.Fault) {
	jwt, fault := w.config.Grantor.SignForConsul(ctx, r.Task, r.Login, r.Service)
	if !fault.OK() || jwt == "" {
		return tokens.Consul{}, fault
	}
	defer w.client.secrets.Release(w.client.secrets.Seal(jwt))
	method, key := w.client.settings.TaskAuthMethod, "consul.task_auth_method"
	if r.Login.Service != "" {
		method, key = w.client.settings.ServiceAuthMethod, "consul.service_auth_method"
	}
	method = cmp.Or(method, defaultAuthMethod)
	// Only the answer says what there is to log out, so the call outlasts a cancellation.
	token, _, err := w.api.ACL().Login(&api.ACLLoginParams{
		AuthMethod: method, BearerToken: jwt, Meta: map[string]string{"troupe_node": w.config.NodeID, "allocation": string(r.Task.Alloc)},
	}, writeOptions(context.WithoutCancel(ctx)))
	if fault = w.client.Classify(err); !fault.OK() {
		return tokens.Consul{}, effect.Faultf(fault.Kind, "the login of identity %s with the auth method %q (%s): %s", r.Login.Identity, method, key, fault.Text)
	}
	return tokens.Consul{Origin: tokens.LoggedIn, Accessor: token.AccessorID, Secret: token.SecretID}, effect.Fault{}
}

// serviceToken returns the token to register a service with, or "" for the node's. It is kept until
// the allocation ends, so that a task which restarts is advertised again while no server answers.
func (w *World) serviceToken(ctx context.Context, e effect.RegisterService, name string) (string, effect.Fault) {
	if e.Login.Identity == "" {
		return "", effect.Fault{}
	}
	holder := messages.TaskRef{Alloc: e.Alloc}
	defer w.holders.Lock(holder)()
	key := tokens.ServiceKey(e.Alloc, e.ID)
	_, fault := w.ensureToken(ctx, key, TokenRequest{Job: e.Job, Task: holder, Service: name, Login: e.Login})
	token, stored := w.config.Tokens.Consul.Get(key)
	if stored && fault.Temporary() { // Consul's agent takes a registration without its servers.
		fault = effect.Fault{}
	}
	return token.Secret, fault
}

// tokenOfService returns the token that a service was registered with, or "" for the node's.
func (w *World) tokenOfService(id string) string {
	name := tokens.ServiceKey("", id).Name
	for _, token := range w.config.Tokens.Consul.Find(func(t tokens.Consul) bool { return t.Task.Name == name }) {
		return token.Secret
	}
	return ""
}
