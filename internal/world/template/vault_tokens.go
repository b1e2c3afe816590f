package template

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const attemptMeta = "troupe_attempt"

type tokenRequest struct {
	Policies    []string          `json:"policies,omitempty"`
	Meta        map[string]string `json:"meta"`
	DisplayName string            `json:"display_name"`
	Period      string            `json:"period,omitempty"`
	TTL         string            `json:"ttl,omitempty"`
}

type accessorRequest struct {
	Accessor string `json:"accessor"`
}

func (r tokenRecord) issued() effect.TokenIssued {
	return effect.TokenIssued{Rev: r.Rev, Lease: r.Lease.left()}
}

func (w *World) createToken(ctx context.Context, e effect.CreateToken) effect.TokenIssued {
	old := w.tokenOf(e.Task)
	if old.Task = e.Task; old.Rev != "" && old.Rev != e.Replace {
		return old.issued()
	}
	record := tokenRecord{Task: e.Task, Env: e.Vault.Env, Login: login{Namespace: cmp.Or(e.Vault.Namespace, w.vault.Namespace)}}
	var f effect.Fault
	switch {
	case w.vault.Address == "":
		f = fault(effect.Fatal, "the task has a vault block, but the node has no Vault; set vault.address in its config")
	case w.vault.TokenFunc != nil:
		f = w.supplyToken(ctx, e, &record)
	case w.vault.Token == "":
		f = fault(effect.Fatal, "the node has no Vault token with which to make the task's; set vault.token in its config")
	default:
		f = w.issueToken(ctx, e, old, &record)
	}
	if !f.OK() {
		return effect.TokenIssued{Fault: f}
	}
	if record.Rev = effect.Rev(w.hash("token", record.Login.Token)); !old.Supplied {
		record.Previous = old.Login.Token
	}
	// If this fails, the stored attempt leads to the token.
	if f := w.saveToken(record); !f.OK() {
		return effect.TokenIssued{Fault: f}
	}
	return record.issued()
}

func (w *World) supplyToken(ctx context.Context, e effect.CreateToken, record *tokenRecord) effect.Fault {
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	supplied, err := w.vault.TokenFunc(ctx, e.Task, e.Job, e.Vault)
	if err != nil {
		return fault(effect.Failed, "the program supplied no Vault token: %s", w.config.Secrets.Redact(err.Error()))
	}
	if record.Login.Token, record.Supplied = strings.TrimSpace(supplied), true; record.Login.Token == "" {
		return fault(effect.Failed, "the program supplied an empty Vault token")
	}
	began := time.Now()
	reply := w.vault.call(ctx, record.Login, http.MethodGet, "auth/token/lookup-self", "", "")
	if reply.Temporary() {
		return reply.Fault
	}
	// A token that may not look itself up cannot renew itself either, and is used as it is.
	data := reply.secret().Data
	record.Lease = newLease(began, seconds(decode[int](data["ttl"])), decode[bool](data["renewable"]))
	return effect.Fault{}
}

func (w *World) issueToken(ctx context.Context, e effect.CreateToken, old tokenRecord, record *tokenRecord) effect.Fault {
	if slices.Contains(e.Vault.Policies, "root") {
		return fault(effect.Fatal, "a task may not have Vault's root policy; name others in its vault block")
	}
	node := login{w.vault.Token, record.Login.Namespace}
	if f := w.vault.revokeAttempt(ctx, node, old.Attempt); !f.OK() {
		return f
	}
	old.Attempt, old.Login.Namespace = rand.Text(), node.Namespace
	if f := w.saveToken(old); !f.OK() {
		return f
	}
	began := time.Now()
	reply := w.vault.create(ctx, node, e, old.Attempt)
	auth := decode[vaultAuth](reply.secret().Auth)
	switch {
	case !reply.OK():
		if old.Attempt = ""; reply.unsent || reply.status != 0 && reply.status < 500 || reply.status == http.StatusServiceUnavailable {
			w.saveToken(old) // Vault made nothing. A mark that stays costs only a search.
		}
		return reply.Fault
	case auth.ClientToken == "":
		return fault(effect.Failed, "Vault's answer holds no token")
	case slices.Contains(auth.Policies, "root"):
		w.vault.post(ctx, login{auth.ClientToken, node.Namespace}, "auth/token/revoke-self", "")
		return fault(effect.Fatal, "the task's token would have Vault's root policy; set allowed_policies on its role")
	}
	record.Login.Token, record.Accessor = auth.ClientToken, auth.Accessor
	record.Lease = newLease(began, seconds(auth.LeaseDuration), auth.Renewable)
	return effect.Fault{}
}

// create makes the most independent token that the node's own may make.
func (c *vaultClient) create(ctx context.Context, node login, e effect.CreateToken, attempt string) (reply vaultReply) {
	request := tokenRequest{Policies: e.Vault.Policies, DisplayName: "troupe-" + e.Task.Alloc.Short() + "-" + e.Task.Name,
		Meta: map[string]string{"AllocationID": string(e.Task.Alloc), "JobID": e.Job.ID, "Namespace": e.Job.Namespace, "Task": e.Task.Name, attemptMeta: attempt}}
	if role := cmp.Or(e.Vault.Role, c.Role); role != "" {
		if strings.Contains(role, "/") || strings.Trim(role, ".") == "" {
			return vaultReply{unsent: true, Fault: fault(effect.Fatal, "%q is not the name of a Vault token role", role)}
		}
		return c.post(ctx, node, "auth/token/create/"+role, encode(request))
	}
	if len(request.Policies) == 0 {
		request.Policies = []string{"default"} // None would mean all of the node's.
	}
	periodic, renewable := request, request
	periodic.Period, renewable.TTL = c.TokenPeriod.String(), c.TokenPeriod.String()
	for _, path := range []string{"auth/token/create-orphan", "auth/token/create"} {
		for _, request := range []tokenRequest{periodic, renewable} {
			next := c.post(ctx, node, path, encode(request))
			if next.OK() || next.Temporary() {
				return next
			}
			if reply.OK() || next.Kind != effect.Denied { // A reason says more than a denial.
				reply = next
			}
		}
	}
	return reply
}

// revokeAttempt revokes a token whose creation was cut short. If the node may not
// list accessors, or there are too many, the token, which nobody knows, expires by itself.
func (c *vaultClient) revokeAttempt(ctx context.Context, node login, attempt string) effect.Fault {
	if attempt == "" {
		return effect.Fault{}
	}
	list := c.call(ctx, node, renderer.MethodList, "auth/token/accessors", "", "")
	if list.Temporary() {
		return list.Fault
	}
	deadline := time.Now().Add(requestTimeout)
	for _, accessor := range decode[[]string](list.secret().Data["keys"]) {
		body := encode(accessorRequest{accessor})
		reply := c.post(ctx, node, "auth/token/lookup-accessor", body)
		found := decode[map[string]string](reply.secret().Data["meta"])[attemptMeta] == attempt
		if found {
			reply = c.post(ctx, node, "auth/token/revoke-accessor", body)
		}
		if reply.Temporary() {
			return reply.Fault
		}
		if found || time.Now().After(deadline) {
			break
		}
	}
	return effect.Fault{}
}

func noToken() effect.Fault { return fault(effect.NotFound, "the task has no Vault token") }

// renewOwnToken reports no lease for a token that cannot be renewed, or need not be.
func (w *World) renewOwnToken(ctx context.Context) effect.TokenIssued {
	node := login{w.vault.Token, w.vault.Namespace}
	reply := w.vault.call(ctx, node, http.MethodGet, "auth/token/lookup-self", "", "")
	data := reply.secret().Data
	if !reply.OK() || !decode[bool](data["renewable"]) {
		return effect.TokenIssued{Fault: reply.Fault}
	}
	renewed, reply := w.vault.renewSelf(ctx, node, lease{Granted: seconds(decode[int](data["creation_ttl"]))})
	if !reply.OK() {
		return effect.TokenIssued{Fault: reply.Fault}
	}
	return effect.TokenIssued{Lease: renewed.left()}
}

func (w *World) renewToken(ctx context.Context, task messages.TaskRef) effect.TokenIssued {
	if task == (messages.TaskRef{}) {
		return w.renewOwnToken(ctx)
	}
	record := w.tokenOf(task)
	if record.Rev == "" {
		return effect.TokenIssued{Fault: noToken()}
	}
	if record.Lease.Ends == 0 {
		return record.issued()
	}
	var reply vaultReply
	if record.Lease, reply = w.vault.renewSelf(ctx, record.Login, record.Lease); !reply.OK() {
		return effect.TokenIssued{Fault: reply.Fault}
	}
	if f := w.saveToken(record); !f.OK() {
		w.config.Log.Warn().Str("task", task.String()).Msg(f.Text) // The token is good, and is renewed early after a restart.
	}
	return record.issued()
}

func (w *World) writeToken(task messages.TaskRef) effect.Fault {
	record := w.tokenOf(task)
	if record.Rev == "" {
		return noToken()
	}
	dir, token := w.config.Dir.Task(task), record.Login.Token
	// A task may watch the file, so an agent that has merely restarted leaves it alone.
	if have, err := dir.ReadFile("secrets/vault_token", int64(len(token))); err == nil && string(have) == token {
		return effect.Fault{}
	}
	err := dir.WriteSecret("vault_token", []byte(token))
	if permanent(err) {
		return fault(effect.Fatal, "%s", err)
	} else if err != nil {
		return fault(effect.Failed, "%s", err)
	}
	return effect.Fault{}
}

func (w *World) revokeToken(ctx context.Context, task messages.TaskRef) effect.Fault {
	record := w.tokenOf(task)
	if record.Rev == "" && record.Attempt == "" {
		return effect.Fault{}
	}
	node := login{w.vault.Token, record.Login.Namespace}
	if f := w.vault.revokeAttempt(ctx, node, record.Attempt); !f.OK() {
		return f
	}
	for _, value := range []string{record.Previous, record.Login.Token} {
		if value == "" || record.Supplied && value == record.Login.Token {
			continue
		}
		reply := w.vault.post(ctx, login{value, node.Namespace}, "auth/token/revoke-self", "")
		// A denied token is gone, or lacks the default policy.
		if reply.Kind == effect.Denied && value == record.Login.Token {
			reply = w.vault.post(ctx, node, "auth/token/revoke-accessor", encode(accessorRequest{record.Accessor}))
		}
		if reply.Temporary() {
			return reply.Fault
		}
	}
	return w.saveToken(tokenRecord{Task: task})
}

// VaultEnv returns the Vault variables of a task's environment, which are none
// unless it has a token and its vault block asks for them.
func (w *World) VaultEnv(task messages.TaskRef) map[string]string {
	record := w.tokenOf(task)
	if record.Rev == "" || !record.Env {
		return nil
	}
	env := map[string]string{"VAULT_TOKEN": record.Login.Token}
	if record.Login.Namespace != "" {
		env["VAULT_NAMESPACE"] = record.Login.Namespace
	}
	return env
}
