package vault

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages/effect"
)

var unknownDep = effect.Fetched{Fault: effect.Faultf(effect.NotFound, "no template has asked for this data")}

type leaseRequest struct {
	ID        string `json:"lease_id,omitempty"`
	Increment int    `json:"increment,omitempty"`
}

// Fetch carries out an effect.Fetch of a registered query, with its task's token.
func (w *World) Fetch(ctx context.Context, id effect.DepID) effect.Fetched {
	e := w.entry(id)
	if e == nil {
		return unknownDep
	}
	e.fetching.Lock()
	defer e.fetching.Unlock()
	w.mu.Lock()
	reusable, cached := e.Lease.reusable(), e.describe()
	e.Lease.restored = false
	w.mu.Unlock()
	token, hasToken := w.config.Tokens.Vault.Get(e.Task)
	switch {
	case reusable:
		return cached
	case !hasToken:
		return effect.Fetched{Fault: effect.Faultf(effect.Failed, "the task has no Vault token yet")}
	}
	answer, lease, f := w.read(ctx, token.Login, e.Query)
	if !f.OK() {
		return effect.Fetched{Fault: f}
	}
	w.mu.Lock()
	changed := answer.Rev != e.Answer.Rev
	if e.Lease = lease; changed {
		e.Answer = answer
	}
	fetched := e.describe()
	w.mu.Unlock()
	if changed || lease.Issued {
		w.saveAnswer(e.Task, id)
	}
	return fetched
}

// Preview makes a query with the node's own token, and caches nothing. If the answer has a
// lease it is revoked at once, since no task will use it. One that stays expires by itself.
func (w *World) Preview(ctx context.Context, q Query) (renderer.Answer, effect.Fault) {
	node := w.client.nodeLogin("")
	if node.Token == "" && w.client.Address != "" {
		return renderer.Answer{}, effect.Faultf(effect.Denied, "a preview has no identity to log in with; set VAULT_TOKEN to a token of yours, and preview without an agent")
	}
	return w.previewAs(ctx, node, q)
}

func (w *World) previewAs(ctx context.Context, as tokens.Login, q Query) (renderer.Answer, effect.Fault) {
	answer, lease, f := w.read(ctx, as, q)
	if lease.ID != "" {
		w.client.put(context.WithoutCancel(ctx), as, "sys/leases/revoke", encode(leaseRequest{ID: lease.ID}))
	}
	return answer, f
}

func (w *World) read(ctx context.Context, as tokens.Login, q Query) (renderer.Answer, secretLease, effect.Fault) {
	r, began, hash := q.Request, time.Now(), w.config.Secrets.Hash
	reply := w.client.get(ctx, as, "sys/internal/ui/mounts/"+r.Path)
	// If the token may not see the mount, the request itself will say so.
	if !reply.Temporary() {
		r = adaptToKVv2(r, reply.response(), as.Namespace)
		reply = w.client.call(ctx, as, r.Method, r.Path, r.Query, r.Body)
	}
	switch {
	case reply.Kind == effect.NotFound:
		return renderer.NewAnswer(hash, http.StatusNotFound, nil), secretLease{}, effect.Fault{}
	case !reply.OK():
		return renderer.Answer{}, secretLease{}, q.faultOf(reply)
	case reply.status == http.StatusNoContent:
		return renderer.NewAnswer(hash, reply.status, nil), secretLease{Issued: r.Method == http.MethodPut}, effect.Fault{}
	}
	s := reply.response()
	lease, body := leaseOf(s, began, r.Method == http.MethodPut), []byte(encode(s))
	if rotates(s) {
		delete(s.Data, "ttl") // It counts down, which must not change the revision.
	}
	answer := renderer.NewAnswer(hash, http.StatusOK, []byte(encode(s)))
	answer.Body = body
	return answer, lease, effect.Fault{}
}

// faultOf leaves out Vault's own text if the query is private.
func (q Query) faultOf(r reply) effect.Fault {
	if q.Private && !r.OK() && r.status != 0 {
		return effect.FromVault.StatusFault(r.Kind, r.status)
	}
	return r.Fault
}

// adaptToKVv2 rewrites a request whose mount is version 2 of the KV engine, as consul-template does.
func adaptToKVv2(r renderer.Request, mount response, namespace string) renderer.Request {
	if decode[string](mount.Data["type"]) != "kv" || decode[struct{ Version string }](mount.Data["options"]).Version != "2" {
		return r
	}
	root := decode[string](mount.Data["path"])
	if !strings.HasPrefix(r.Path+"/", root) {
		root = strings.TrimPrefix(root, strings.Trim(namespace, "/")+"/")
	}
	rest, ok := strings.CutPrefix(r.Path+"/", root)
	section, _, _ := strings.Cut(rest, "/")
	switch {
	case !ok:
		return r
	case r.Method == renderer.MethodList:
		if section != "metadata" {
			r.Path = root + "metadata/" + rest
		}
	case section != "data" && section != "metadata" && section != "subkeys" || rest == section+"/":
		r.Path = strings.TrimSuffix(root+"data/"+rest, "/")
	}
	if r.Method == http.MethodPut {
		r.Body = `{"data":` + r.Body + `}`
	}
	return r
}

func (w *World) renewLease(ctx context.Context, id effect.DepID) effect.Fetched {
	e := w.entry(id)
	if e == nil {
		return unknownDep
	}
	e.fetching.Lock() // No one else changes the lease meanwhile.
	defer e.fetching.Unlock()
	token, _ := w.config.Tokens.Vault.Get(e.Task)
	lease, began := e.Lease, time.Now()

	var reply reply
	switch {
	case lease.ID != "":
		reply = w.client.put(ctx, token.Login, "sys/leases/renew", encode(leaseRequest{lease.ID, int(lease.Granted.Seconds())}))
		lease.Lease = renewed(lease.Lease, began, seconds(reply.response().LeaseDuration), reply.response().Renewable)
	case lease.Token != "":
		lease.Lease, reply = w.client.renewSelf(ctx, tokens.Login{Token: lease.Token, Namespace: token.Login.Namespace}, lease.Lease)
	default:
		return effect.Fetched{Fault: effect.Faultf(effect.Failed, "this answer has no lease to renew")}
	}
	if reply.Temporary() {
		return effect.Fetched{Fault: e.faultOf(reply)}
	}
	if lease.restored = false; !reply.OK() {
		lease = secretLease{} // It is gone, so the next Fetch asks again.
	}
	w.mu.Lock()
	e.Lease = lease
	fetched := e.describe()
	w.mu.Unlock()
	w.saveAnswer(e.Task, id)
	if fetched.Fault = e.faultOf(reply); fetched.Kind == effect.NotFound {
		fetched.Kind = effect.Failed // NotFound would mean an unknown id.
	}
	return fetched
}
