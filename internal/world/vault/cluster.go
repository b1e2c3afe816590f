package vault

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const defaultLoginPath = "jwt-nomad"

// Cluster is the servers of a joined node, which decide what token a task gets.
type Cluster interface {
	// VaultGrant returns either a JWT to log in with, or a token that wraps the task's.
	VaultGrant(context.Context, messages.TaskRef) (jwt, wrapping string, _ effect.Fault)
}

// redeemGrant completes a token with the one that the cluster grants. One whose reply is lost is left to expire.
func (w *World) redeemGrant(ctx context.Context, e effect.CreateToken, token *tokens.Vault) effect.Fault {
	jwt, wrapping, fault := w.config.Cluster.VaultGrant(ctx, e.Task)
	if !fault.OK() {
		return fault
	}
	defer w.config.Secrets.Release(w.config.Secrets.Seal(cmp.Or(jwt, wrapping)))
	path, body := "sys/wrapping/unwrap", ""
	if jwt != "" {
		// With no role, Vault takes the auth method's default_role.
		path = "auth/" + cmp.Or(strings.Trim(w.client.LoginPath, "/"), defaultLoginPath) + "/login"
		body = encode(map[string]string{"jwt": jwt, "role": cmp.Or(e.Vault.Role, w.client.Role)})
	}
	began := time.Now()
	reply := w.client.put(ctx, tokens.Login{Token: wrapping, Namespace: token.Login.Namespace}, path, body)
	auth := decode[api.SecretAuth](reply.response().Auth)
	switch {
	case !reply.OK():
		return effect.Faultf(reply.Kind, "%s: %s", path, reply.Text)
	case auth.ClientToken == "":
		return effect.Faultf(effect.Failed, "%s: Vault's answer holds no token", path)
	}
	token.Login.Token, token.Accessor, token.Policies, token.Granted = auth.ClientToken, auth.Accessor, auth.Policies, true
	token.Lease = newLease(began, seconds(auth.LeaseDuration), auth.Renewable)
	return effect.Fault{}
}
