package consul

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const (
	identityPrefix = "consul-identity/"
	selfToken      = "/v1/acl/token/self"
	// Consul's words for a token that it does not have, and for having no ACLs.
	noSuchToken = "ACL not found"
	noACLs      = "ACL support disabled"
)

// identity is a task's token. Both of its ids are chosen here and stored before
// Consul hears of them, so no crash leaves a token that the node cannot revoke.
type identity struct {
	Task             messages.TaskRef
	Service          string
	Accessor, Secret string

	sealed messages.Secret
}

// Token returns a task's service-identity token, if it has one.
func (w *World) Token(task messages.TaskRef) (token string, ok bool) {
	id, ok := w.identity(task)
	return id.Secret, ok
}

func (w *World) identity(task messages.TaskRef) (identity, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	id, ok := w.identities[task]
	return id, ok
}

func (w *World) createIdentity(ctx context.Context, e effect.CreateIdentity) effect.Fault {
	id, known := w.identity(e.Task)
	if known && id.Service != e.Service {
		if fault := w.revokeIdentity(ctx, e.Task); !fault.OK() {
			return fault
		}
		id, known = identity{}, false
	}
	// Any token may read itself, so this tells whether ACLs are on, and whether a
	// stored token exists: Consul may have lost it, or never have heard of it.
	fault := w.call(ctx, request{method: http.MethodGet, path: selfToken, token: id.Secret})
	switch {
	case strings.Contains(fault.Text, noACLs):
		return w.forget(e.Task)
	case fault.Temporary(), known && !strings.Contains(fault.Text, noSuchToken):
		return fault
	case !known:
		id = identity{Task: e.Task, Service: e.Service, Accessor: uuid.NewString(), Secret: uuid.NewString()}
		if fault := w.remember(id); !fault.OK() {
			return fault
		}
	}

	type serviceIdentity struct{ ServiceName string }
	fault = w.call(ctx, request{method: http.MethodPut, path: "/v1/acl/token", in: struct {
		AccessorID, SecretID, Description string
		ServiceIdentities                 []serviceIdentity
		Local                             bool
	}{id.Accessor, id.Secret, fmt.Sprintf("Troupe node %s, task %s", w.config.NodeID, e.Task), []serviceIdentity{{e.Service}}, true}})
	switch {
	case fault.OK():
		return w.awaitToken(ctx, id)
	case fault.Kind == effect.Denied:
		fault.Text = fmt.Sprintf("a token for service %q needs acl:write on the node's token: %s", e.Service, fault.Text)
	case strings.Contains(fault.Text, "Service identity"):
		fault.Kind = effect.Fatal // the name is not one that Consul allows
	default:
		return fault // the token may exist
	}
	if failed := w.forget(e.Task); !failed.OK() {
		return failed
	}
	return fault
}

// awaitToken waits until a server that need not be the leader has the token. An
// agent that is shown a token too early goes on refusing it from its cache.
func (w *World) awaitToken(ctx context.Context, id identity) effect.Fault {
	ctx, cancel := context.WithTimeout(ctx, w.config.Timeout)
	defer cancel()
	for pause := 10 * time.Millisecond; ; pause *= 2 {
		fault := w.call(ctx, request{method: http.MethodGet, path: selfToken + "?stale", token: id.Secret})
		if !strings.Contains(fault.Text, noSuchToken) {
			return fault
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return w.client.fault(effect.Unreachable, "the new token for service %q has not reached all of Consul's servers", id.Service)
		}
	}
}

func (w *World) revokeIdentity(ctx context.Context, task messages.TaskRef) effect.Fault {
	id, known := w.identity(task)
	if !known {
		return effect.Fault{}
	}
	if fault := w.call(ctx, request{method: http.MethodDelete, path: "/v1/acl/token/" + id.Accessor}); !fault.OK() {
		// Versions differ in how they refuse to delete what is gone. The token itself tells.
		self := w.call(ctx, request{method: http.MethodGet, path: selfToken, token: id.Secret})
		if !strings.Contains(self.Text, noSuchToken) && !strings.Contains(self.Text, noACLs) {
			return fault
		}
	}
	return w.forget(task)
}

func (w *World) loadIdentities() error {
	stored, err := w.config.Store.Load(store.Secrets)
	if err != nil {
		return fmt.Errorf("load Consul tokens: %w", err)
	}
	w.identities = map[messages.TaskRef]identity{}
	for key, value := range stored {
		if !strings.HasPrefix(key, identityPrefix) {
			continue
		}
		var id identity
		if err := json.Unmarshal(value, &id); err != nil {
			return fmt.Errorf("the stored record %s is damaged: %w", key, err)
		}
		w.hold(id)
	}
	return nil
}

func (w *World) hold(id identity) {
	id.sealed = w.config.Secrets.Seal(id.Secret)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.identities[id.Task] = id
}

func (w *World) remember(id identity) effect.Fault {
	value, _ := json.Marshal(id) // strings cannot fail
	fault := w.storeIdentity(id.Task, value)
	if fault.OK() {
		w.hold(id)
	}
	return fault
}

func (w *World) forget(task messages.TaskRef) effect.Fault {
	id, known := w.identity(task)
	if !known {
		return effect.Fault{}
	}
	if fault := w.storeIdentity(task, nil); !fault.OK() {
		return fault
	}
	w.config.Secrets.Release(id.sealed)
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.identities, task)
	return effect.Fault{}
}

func (w *World) storeIdentity(task messages.TaskRef, value []byte) effect.Fault {
	if err := w.config.Store.Apply([]store.Write{{Bucket: store.Secrets, Key: identityPrefix + task.String(), Value: value}}); err != nil {
		return w.client.fault(effect.Unreachable, "the Consul token of %s cannot be stored: %v", task, err)
	}
	return effect.Fault{}
}
