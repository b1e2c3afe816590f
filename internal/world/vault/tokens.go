package vault

import (
	"context"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

var noToken = effect.Faultf(effect.NotFound, "the task has no Vault token")

func describeToken(token tokens.Vault) effect.TokenIssued {
	return effect.TokenIssued{Rev: token.Rev, Lease: describeLease(token.Lease)}
}

func (w *World) inspectToken(task messages.TaskRef) effect.TokenIssued {
	if token, ok := w.config.Tokens.Vault.Get(task); ok {
		return describeToken(token)
	}
	return effect.TokenIssued{Fault: noToken}
}

// vetToken revokes a task's token if it can create tokens. Its policies may have changed since it was made.
func (w *World) vetToken(ctx context.Context, task messages.TaskRef) {
	token, ok := w.config.Tokens.Vault.Get(task)
	if ok && w.client.checkRights(ctx, token, "").Kind == effect.Fatal {
		w.revokeToken(ctx, task) // If that fails, the task has no more than it had.
	}
}

// revoke ends a token that the node has made.
func (c *client) revoke(ctx context.Context, token tokens.Vault) reply {
	reply := c.put(ctx, token.Login, "auth/token/revoke-self", "")
	if reply.Kind == effect.Denied { // The token is gone, or lacks the default policy.
		return c.withAccessor(ctx, c.nodeLogin(token.Login.Namespace), "revoke", token.Accessor)
	}
	return reply
}

func (c *client) renewSelf(ctx context.Context, as tokens.Login, lease tokens.Lease) (tokens.Lease, reply) {
	began := time.Now()
	reply := c.put(ctx, as, "auth/token/renew-self", encode(leaseRequest{Increment: int(lease.Granted.Seconds())}))
	auth := decode[api.SecretAuth](reply.response().Auth)
	return renewed(lease, began, seconds(auth.LeaseDuration), auth.Renewable), reply
}

// withAccessor looks up or revokes a token by its accessor.
func (c *client) withAccessor(ctx context.Context, as tokens.Login, verb, accessor string) reply {
	return c.put(ctx, as, "auth/token/"+verb+"-accessor", encode(map[string]string{"accessor": accessor}))
}

// renewNodeToken reports no lease for a token that cannot be renewed, or need not be.
func (w *World) renewNodeToken(ctx context.Context) effect.TokenIssued {
	node := w.client.nodeLogin("")
	reply := w.client.get(ctx, node, "auth/token/lookup-self")
	data := reply.response().Data
	if !reply.OK() || !decode[bool](data["renewable"]) {
		return effect.TokenIssued{Fault: reply.Fault}
	}
	lease, reply := w.client.renewSelf(ctx, node, tokens.Lease{Granted: seconds(decode[int](data["creation_ttl"]))})
	if !reply.OK() {
		return effect.TokenIssued{Fault: reply.Fault}
	}
	return effect.TokenIssued{Lease: describeLease(lease)}
}

func (w *World) renewToken(ctx context.Context, task messages.TaskRef) effect.TokenIssued {
	if task == (messages.TaskRef{}) {
		return w.renewNodeToken(ctx)
	}
	token, _ := w.config.Tokens.Vault.Get(task)
	if token.Lease.Ends == 0 {
		return w.inspectToken(task)
	}
	var reply reply
	if token.Lease, reply = w.client.renewSelf(ctx, token.Login, token.Lease); !reply.OK() {
		return effect.TokenIssued{Fault: reply.Fault}
	}
	if f := w.saveToken(token); !f.OK() {
		w.config.Log.Warn().Str("task", task.String()).Msg(f.Text) // The token is good, and is renewed early after a restart.
	}
	return describeToken(token)
}

func (w *World) writeToken(task messages.TaskRef) effect.Fault {
	token, ok := w.config.Tokens.Vault.Get(task)
	if !ok {
		return noToken
	}
	err := w.config.Dir.Task(task).KeepPrivate("secrets/vault_token", []byte(token.Login.Token))
	if allocdir.IsPermanent(err) {
		return effect.Faultf(effect.Fatal, "%s", err)
	} else if err != nil {
		return effect.Faultf(effect.Failed, "%s", err)
	}
	return effect.Fault{}
}

func (w *World) revokeToken(ctx context.Context, task messages.TaskRef) effect.Fault {
	token, ok := w.config.Tokens.Vault.Get(task)
	if !ok {
		return effect.Fault{}
	}
	if token.Previous != "" {
		previous := tokens.Login{Token: token.Previous, Namespace: token.Login.Namespace}
		if reply := w.client.put(ctx, previous, "auth/token/revoke-self", ""); reply.Temporary() {
			return reply.Fault
		}
	}
	if !token.Supplied {
		if reply := w.client.revoke(ctx, token); reply.Temporary() {
			return reply.Fault
		}
	}
	return w.saveToken(tokens.Vault{Task: task})
}
