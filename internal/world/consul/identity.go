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
	token, stored := w.config.Tokens.Consul.Get(e.Task)
	if stored && token.Service != e.Service {
		if fault := w.revokeIdentity(ctx, e.Task); !fault.OK() {
			return false, fault
		}
		token, stored = tokens.Consul{}, false
	}
	// This tells whether ACLs are on, and whether a stored token exists: Consul
	// may have lost it, or never have heard of it.
	err := w.readSelf(ctx, token.Secret, false)
	switch fault := w.client.Classify(err); {
	case consulSaid(err, noACLs):
		return false, w.deleteIdentity(e.Task)
	case fault.Temporary(), stored && !consulSaid(err, noSuchToken):
		return false, fault
	case !stored:
		token = tokens.Consul{Task: e.Task, Service: e.Service, Accessor: uuid.NewString(), Secret: uuid.NewString()}
		if err := w.config.Tokens.Consul.Put(token); err != nil {
			return false, w.storeFault(e.Task, err)
		}
	}

	_, _, err = w.api.ACL().TokenCreate(&api.ACLToken{
		AccessorID: token.Accessor, SecretID: token.Secret, Local: true,
		Description:       fmt.Sprintf("Troupe node %s, task %s", w.config.NodeID, e.Task),
		ServiceIdentities: []*api.ACLServiceIdentity{{ServiceName: e.Service}},
	}, writeOptions(ctx))
	switch fault = w.client.Classify(err); {
	case fault.Kind == effect.Denied:
		fault.Text = fmt.Sprintf("a token for service %q needs acl:write on the node's token: %s", e.Service, fault.Text)
	case consulSaid(err, "Service identity"):
		fault.Kind = effect.Fatal // Consul does not allow the name.
	default:
		return err == nil, fault // After any other error the token may exist, so it stays stored.
	}
	return false, cmp.Or(w.deleteIdentity(e.Task), fault)
}

func (w *World) checkIdentity(ctx context.Context, task messages.TaskRef) effect.Fault {
	token, stored := w.config.Tokens.Consul.Get(task)
	if !stored {
		return effect.Fault{}
	}
	err := w.readSelf(ctx, token.Secret, true)
	if consulSaid(err, noSuchToken) {
		return w.client.fault(effect.NotFound, "a Consul server does not have the token for service %q yet", token.Service)
	}
	return w.client.Classify(err)
}

func (w *World) revokeIdentity(ctx context.Context, task messages.TaskRef) effect.Fault {
	token, stored := w.config.Tokens.Consul.Get(task)
	if !stored {
		return effect.Fault{}
	}
	// Versions of Consul differ in how they refuse to delete what is gone, so the token itself is asked.
	_, err := w.api.ACL().TokenDelete(token.Accessor, writeOptions(ctx))
	if err != nil && !consulSaid(w.readSelf(ctx, token.Secret, false), noSuchToken, noACLs) {
		return w.client.Classify(err)
	}
	return w.deleteIdentity(task)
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
