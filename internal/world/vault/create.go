package vault

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages/effect"
)

const (
	// attemptMeta is the key of the metadata by which a lost token is found.
	attemptMeta = "troupe_attempt"
	// tokenTTL is how long a task's token lives without renewal, unless a role decides that.
	tokenTTL = "72h"
)

func notCreated(kind effect.FaultKind, format string, args ...any) effect.TokenIssued {
	return effect.TokenIssued{Fault: effect.Faultf(kind, format, args...), NotCreated: true}
}

func (w *World) createToken(ctx context.Context, e effect.CreateToken) (result effect.TokenIssued) {
	old, hasToken := w.config.Tokens.Vault.Get(e.Task)
	if hasToken && old.Rev != e.Replace {
		return describeToken(old)
	}
	token := tokens.Vault{Task: e.Task, Env: e.Vault.Env, CreatedBy: e.Attempt}
	token.Login.Namespace = cmp.Or(e.Vault.Namespace, w.client.Namespace)
	switch {
	case w.client.Address == "":
		return notCreated(effect.Fatal, "the task has a vault block, but the node has no Vault; set vault.address in its config")
	case w.client.TokenFunc != nil:
		result = effect.TokenIssued{Fault: w.supplyToken(ctx, e, &token), NotCreated: true}
	case w.config.Grantor != nil:
		result = effect.TokenIssued{Fault: w.redeemGrant(ctx, e, &token), NotCreated: true}
	default:
		result = w.issueToken(ctx, e, "", &token)
	}
	if !result.OK() {
		return result
	}
	if token.Rev = effect.Rev(w.config.Secrets.Hash("token", token.Login.Token)); !old.Supplied {
		token.Previous = old.Login.Token
	}
	if result.Fault = w.saveToken(token); !result.OK() {
		if token.Granted { // No search would find it, and each retry would leave another.
			w.client.revoke(ctx, token)
		}
		return result
	}
	return describeToken(token)
}

// supplyToken completes a token with one from the embedding program.
func (w *World) supplyToken(ctx context.Context, e effect.CreateToken, token *tokens.Vault) effect.Fault {
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	supplied, err := w.client.TokenFunc(ctx, e.Task, e.Job, e.Vault)
	if err != nil {
		return effect.Faultf(effect.Failed, "the program supplied no Vault token: %s", w.config.Secrets.Redact(err.Error()))
	}
	if token.Login.Token, token.Supplied = strings.TrimSpace(supplied), true; token.Login.Token == "" {
		return effect.Faultf(effect.Failed, "the program supplied an empty Vault token")
	}
	began := time.Now()
	reply := w.client.get(ctx, token.Login, "auth/token/lookup-self")
	if reply.Temporary() {
		return reply.Fault
	}
	// A token that may not look itself up cannot renew itself either, and is used as it is.
	data := reply.response().Data
	token.Lease = newLease(began, seconds(decode[int](data["ttl"])), decode[bool](data["renewable"]))
	return effect.Fault{}
}

// issueToken completes a token with a new one from Vault. Its maxTTL may be empty.
func (w *World) issueToken(ctx context.Context, e effect.CreateToken, maxTTL string, token *tokens.Vault) effect.TokenIssued {
	role := cmp.Or(e.Vault.Role, w.client.Role)
	switch {
	case slices.Contains(e.Vault.Policies, "root"):
		return notCreated(effect.Fatal, "a task may not have Vault's root policy; name others in its vault block")
	case role != "" && (strings.Contains(role, "/") || strings.Trim(role, ".") == ""):
		return notCreated(effect.Fatal, "%q is not the name of a Vault token role", role)
	}
	path, request := newTokenRequest(e, role)
	request.ExplicitMaxTTL = maxTTL
	began := time.Now()
	reply := w.client.put(ctx, w.client.nodeLogin(e.Vault.Namespace), path, encode(request))
	if !reply.OK() {
		refused := reply.status != 0 && reply.status < 500 || reply.status == http.StatusServiceUnavailable
		return effect.TokenIssued{Fault: reply.Fault, NotCreated: reply.unsent || refused, KindRefused: role == "" && !reply.Temporary()}
	}
	auth := decode[struct {
		api.SecretAuth
		Type string `json:"token_type"`
		Uses int    `json:"num_uses"`
	}](reply.response().Auth)
	if auth.ClientToken == "" {
		return effect.TokenIssued{Fault: effect.Faultf(effect.Failed, "Vault's answer holds no token")}
	}
	token.Login.Token, token.Accessor, token.Policies = auth.ClientToken, auth.Accessor, auth.Policies
	token.Lease, token.Restricted = newLease(began, seconds(auth.LeaseDuration), auth.Renewable), auth.Type == "batch" || auth.Uses > 0
	if fault := w.checkNewToken(ctx, e, *token, role); !fault.OK() {
		return effect.TokenIssued{Fault: fault, NotCreated: w.client.revoke(ctx, *token).OK()}
	}
	return effect.TokenIssued{}
}

func (w *World) checkNewToken(ctx context.Context, e effect.CreateToken, token tokens.Vault, role string) effect.Fault {
	if slices.Contains(token.Policies, "root") {
		return effect.Faultf(effect.Fatal, "the task's token would have Vault's root policy; set allowed_policies on its role")
	}
	if role != "" && len(e.Vault.Policies) == 0 {
		if fault := w.client.checkNotInherited(ctx, token, role); !fault.OK() {
			return fault
		}
	}
	return w.client.checkRights(ctx, token, role)
}

func newTokenRequest(e effect.CreateToken, role string) (path string, request api.TokenCreateRequest) {
	request = api.TokenCreateRequest{Policies: e.Vault.Policies, DisplayName: "troupe-" + e.Task.Alloc.Short() + "-" + e.Task.Name,
		Metadata: map[string]string{"AllocationID": string(e.Task.Alloc), "JobID": e.Job.ID, "Namespace": e.Job.Namespace, "Task": e.Task.Name, attemptMeta: e.Attempt}}
	if role != "" {
		return createPath + "/" + role, request
	}
	if len(request.Policies) == 0 {
		request.Policies = []string{"default"} // None would mean all of the node's.
	}
	if e.Kind.Periodic {
		request.Period = tokenTTL
	} else {
		request.TTL = tokenTTL
	}
	if e.Kind.Orphan {
		return createPath + "-orphan", request
	}
	return createPath, request
}

// revokeLostToken looks at one page of Vault's tokens. They are ordered by the keyed hashes of
// their accessors, so that the cursor survives a restart and puts no accessor into the journal.
func (w *World) revokeLostToken(ctx context.Context, e effect.RevokeLostToken) effect.TokenSearched {
	stored, _ := w.config.Tokens.Vault.Get(e.Task)
	if stored.CreatedBy == e.Attempt || w.config.Grantor != nil {
		return effect.TokenSearched{}
	}
	node := w.client.nodeLogin(e.Namespace)
	list := w.client.call(ctx, node, renderer.MethodList, "auth/token/accessors", "", "")
	if !list.OK() {
		return effect.TokenSearched{Fault: list.Fault}
	}
	accessors := map[string]string{}
	for _, accessor := range decode[[]string](list.response().Data["keys"]) {
		if key := w.config.Secrets.Hash("accessor", accessor); key > e.Cursor {
			accessors[key] = accessor
		}
	}
	keys := slices.Sorted(maps.Keys(accessors))
	for _, key := range keys[:min(len(keys), w.searchPage)] {
		// A refusal means that this token has expired since the listing.
		reply := w.client.withAccessor(ctx, node, "lookup", accessors[key])
		if reply.Temporary() {
			return effect.TokenSearched{Fault: reply.Fault}
		}
		if decode[map[string]string](reply.response().Data["meta"])[attemptMeta] == e.Attempt {
			return effect.TokenSearched{Fault: w.client.withAccessor(ctx, node, "revoke", accessors[key]).Fault}
		}
	}
	if len(keys) > w.searchPage {
		return effect.TokenSearched{Cursor: keys[w.searchPage-1]}
	}
	return effect.TokenSearched{}
}
