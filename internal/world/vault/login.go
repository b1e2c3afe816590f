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

// Grantor decides what token a task gets: it is the servers of a joined node, or else the node's issuer of identities.
type Grantor interface {
	// VaultGrant returns either a JWT to log in with, or a token that wraps the task's.
	VaultGrant(context.Context, messages.TaskRef) (jwt, wrapping string, _ effect.Fault)
}

// redeemGrant completes a token with the one that is granted. One whose reply is lost is left to expire.
func (w *World) redeemGrant(ctx context.Context, e effect.CreateToken, token *tokens.Vault) effect.Fault {
	jwt, wrapping, fault := w.config.Grantor.VaultGrant(ctx, e.Task)
	if !fault.OK() {
		return fault
	}
	return w.redeem(ctx, e.Vault.Role, jwt, wrapping, token)
}

func (w *World) redeem(ctx context.Context, role, jwt, wrapping string, token *tokens.Vault) effect.Fault {
	defer w.config.Secrets.Release(w.config.Secrets.Seal(cmp.Or(jwt, wrapping)))
	path, body := "sys/wrapping/unwrap", ""
	if jwt != "" {
		// With no role, Vault takes the auth method's default_role.
		path = "auth/" + cmp.Or(strings.Trim(w.client.LoginPath, "/"), defaultLoginPath) + "/login"
		body = encode(map[string]string{"jwt": jwt, "role": cmp.Or(role, w.client.Role)})
	}
	began := time.Now()
	reply := w.client.put(ctx, tokens.Login{Token: wrapping, Namespace: token.Login.Namespace}, path, body)
	auth := decode[api.SecretAuth](reply.response().Auth)
	switch {
	case !reply.OK() && jwt != "":
		return explainLogin(path, reply.Fault)
	case !reply.OK():
		return effect.Faultf(reply.Kind, "%s: %s", path, reply.Text)
	case auth.ClientToken == "":
		return effect.Faultf(effect.Failed, "%s: Vault's answer holds no token", path)
	}
	token.Login.Token, token.Accessor, token.Policies, token.Granted = auth.ClientToken, auth.Accessor, auth.Policies, true
	token.Lease = newLease(began, seconds(auth.LeaseDuration), auth.Renewable)
	return effect.Fault{}
}

// explainLogin adds what to do about the refusals that come from how Vault is set up.
func explainLogin(path string, fault effect.Fault) effect.Fault {
	said := func(text string) bool { return strings.Contains(fault.Text, text) }
	switch {
	case fault.Temporary():
	case fault.Kind == effect.Denied, fault.Kind == effect.NotFound: // A path without an auth method needs a token, like any other.
		fault.Text = "Vault has no auth method there, or denies the login; enable a JWT auth method at that path, or set vault.jwt_auth_backend_path"
	case said("could not load configuration"):
		fault.Text += "; set the auth method's jwks_url"
	case said("missing role"):
		fault.Text += "; name a role in the task's vault block or in vault.role, or set the auth method's default_role"
	case said("could not be found"):
		fault.Text += "; create that role in the auth method, or name another in the task's vault block"
	case said("fetching keys"):
		fault.Text = "Vault cannot fetch the signing keys from the auth method's jwks_url, which must reach /.well-known/jwks.json of the issuer: " + fault.Text
	case said("signature"):
		fault.Text += "; the auth method's jwks_url may be another issuer's"
	}
	return effect.Faultf(fault.Kind, "%s: %s", path, fault.Text)
}
