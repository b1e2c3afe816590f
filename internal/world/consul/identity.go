package consul

import (
	"cmp"
	"context"
	"fmt"

	"github.com/google/uuid"
	"github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Consul's error texts for a token that it does not have, and for ACLs that are off.
const (
	noSuchToken = "ACL not found"
	noACLs      = "ACL support disabled"
)

// readSelf makes a token read itself, which any token may do. The default is the node's.
func (w *World) readSelf(ctx context.Context, token string, stale bool) error {
	_, _, err := w.api.ACL().TokenReadSelf((&api.QueryOptions{Token: token, AllowStale: stale}).WithContext(ctx))
	return err
}

func (w *World) createIdentity(ctx context.Context, e effect.CreateIdentity) (isNew bool, fault effect.Fault) {
	if e.TaskLogin {
		own := TokenRequest{Job: e.Job, Task: e.Task, Login: messages.ConsulLogin{Identity: messages.ConsulTaskIdentity}}
		isNew, fault = w.ensureToken(ctx, tokens.TaskKey(e.Task), own)
	}
	if e.Service == "" || !fault.OK() {
		return isNew, fault
	}
	alsoNew, fault := w.ensureToken(ctx, e.Task, TokenRequest{Job: e.Job, Task: e.Task, Service: e.Service, Login: e.ServiceLogin})
	return isNew || alsoNew, fault
}

// ensureToken stores a token that Consul knows under a key. If nobody supplies one, the node
// creates that of a Connect task. Any other holder is then left to use the node's own.
func (w *World) ensureToken(ctx context.Context, key messages.TaskRef, r TokenRequest) (isNew bool, fault effect.Fault) {
	token, stored := w.config.Tokens.Consul.Get(key)
	if stored && token.Service != r.Service {
		if fault := w.revokeToken(ctx, token); !fault.OK() {
			return false, fault
		}
		token, stored = tokens.Consul{}, false
	}
	// This tells whether ACLs are on, and whether a stored token exists: Consul
	// may have lost it, or never have heard of it.
	err := w.readSelf(ctx, token.Secret, false)
	switch fault := w.client.Classify(err); {
	case consulSaid(err, noACLs):
		return false, w.deleteIdentity(key)
	case fault.Temporary(), stored && !consulSaid(err, noSuchToken):
		return false, fault
	case stored && token.Origin == tokens.Created:
		return w.createToken(ctx, token)
	}
	if token, fault = w.supply(ctx, r); !fault.OK() || token.Secret == "" && key != r.Task {
		return false, fault
	} else if token.Secret == "" {
		token = tokens.Consul{Accessor: uuid.NewString(), Secret: uuid.NewString()}
	}
	token.Task, token.Service = key, r.Service
	if err := w.config.Tokens.Consul.Put(token); err != nil {
		if token.Origin == tokens.LoggedIn {
			w.endToken(ctx, token) // or each retry would leave another
		}
		return false, w.storeFault(key, err)
	}
	if token.Origin == tokens.Created {
		return w.createToken(ctx, token)
	}
	return true, effect.Fault{}
}

// createToken tells Consul of a token that is stored.
func (w *World) createToken(ctx context.Context, token tokens.Consul) (isNew bool, fault effect.Fault) {
	_, _, err := w.api.ACL().TokenCreate(&api.ACLToken{
		AccessorID: token.Accessor, SecretID: token.Secret, Local: true,
		Description:       fmt.Sprintf("Troupe node %s, task %s", w.config.NodeID, token.Task),
		ServiceIdentities: []*api.ACLServiceIdentity{{ServiceName: token.Service}},
	}, writeOptions(ctx))
	switch fault = w.client.Classify(err); {
	case fault.Kind == effect.Denied:
		fault.Text = fmt.Sprintf("a token for service %q needs acl:write on the node's token: %s", token.Service, fault.Text)
	case consulSaid(err, "Service identity"):
		fault.Kind = effect.Fatal // Consul does not allow the name.
	default:
		return err == nil, fault // After any other error the token may exist, so it stays stored.
	}
	return false, cmp.Or(w.deleteIdentity(token.Task), fault)
}

func (w *World) checkIdentity(ctx context.Context, task messages.TaskRef) effect.Fault {
	for _, key := range []messages.TaskRef{task, tokens.TaskKey(task)} {
		token, stored := w.config.Tokens.Consul.Get(key)
		if !stored {
			continue
		}
		if err := w.readSelf(ctx, token.Secret, true); consulSaid(err, noSuchToken) {
			return w.client.fault(effect.NotFound, "a Consul server does not have the token for %q yet", cmp.Or(token.Service, task.Name))
		} else if err != nil {
			return w.client.Classify(err)
		}
	}
	return effect.Fault{}
}

func (w *World) revokeIdentity(ctx context.Context, holder messages.TaskRef) (fault effect.Fault) {
	defer w.holders.Lock(holder)()
	for _, token := range w.config.Tokens.ConsulOf(holder) {
		// Without its token, the node may have no right to remove a service.
		if id, ok := token.ServiceID(); ok {
			if removal := w.deregister(ctx, id); removal.Temporary() {
				return removal
			}
		}
		fault = cmp.Or(w.revokeToken(ctx, token), fault)
	}
	return fault
}

func (w *World) revokeToken(ctx context.Context, token tokens.Consul) effect.Fault {
	if fault := w.endToken(ctx, token); !fault.OK() {
		return fault
	}
	return w.deleteIdentity(token.Task)
}

func (w *World) endToken(ctx context.Context, token tokens.Consul) effect.Fault {
	var err error
	switch token.Origin {
	case tokens.Created:
		_, err = w.api.ACL().TokenDelete(token.Accessor, writeOptions(ctx))
	case tokens.LoggedIn:
		_, err = w.api.ACL().Logout((&api.WriteOptions{Token: token.Secret}).WithContext(ctx))
	case tokens.Supplied:
	}
	// Versions of Consul differ in how they refuse to delete what is gone, so the token itself is asked.
	if err == nil || consulSaid(w.readSelf(ctx, token.Secret, false), noSuchToken, noACLs) {
		return effect.Fault{}
	}
	return w.client.Classify(err)
}

func (w *World) deleteIdentity(task messages.TaskRef) effect.Fault {
	if _, stored := w.config.Tokens.Consul.Get(task); stored {
		if err := w.config.Tokens.Consul.Delete(task); err != nil {
			return w.storeFault(task, err)
		}
	}
	return effect.Fault{}
}

func (w *World) storeFault(task messages.TaskRef, err error) effect.Fault {
	return w.client.fault(effect.Unreachable, "the Consul token of %s cannot be stored: %v", task, err)
}
