package template

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/world/template/renderer"
	"github.com/troupe/troupe/messages/effect"
)

// lease is the life of a token or an answer. The zero value never ends.
type lease struct {
	Ends      int64         // Unix nanoseconds
	Granted   time.Duration // at first
	Renewable bool
	ID        string // Vault's, if it gave one
	Token     string // if the answer is itself a token
	// Issued says that asking again would make another secret.
	Issued bool

	restored bool // it was read from the store, and not yet reported
}

func newLease(from time.Time, ttl time.Duration, renewable bool) lease {
	if ttl <= 0 {
		return lease{}
	}
	return lease{Ends: from.Add(ttl).UnixNano(), Granted: ttl, Renewable: renewable}
}

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }

func (l lease) remaining() time.Duration { return time.Until(time.Unix(0, l.Ends)) }

func (l lease) left() effect.Lease {
	if l.Ends == 0 {
		return effect.Lease{}
	}
	return effect.Lease{TTL: max(l.remaining(), time.Millisecond), Renewable: l.Renewable}
}

// renewed is the lease after a renewal. One that came back shorter has met its
// maximum, and another renewal would gain nothing.
func (l lease) renewed(from time.Time, ttl time.Duration, renewable bool) lease {
	l.Ends, l.Renewable, l.restored = from.Add(ttl).UnixNano(), renewable && ttl >= l.Granted, false
	return l
}

// keeps reports whether a Fetch should give the answer that it has. So a repeated
// Fetch, or the first after a restart, issues nothing.
func (l lease) keeps() bool {
	return l.Issued && (l.Ends == 0 || l.remaining() > l.Granted/2 || l.restored && l.remaining() > 0)
}

func (w *World) fetchVault(ctx context.Context, d *dep) effect.Fetched {
	d.fetching.Lock()
	defer d.fetching.Unlock()
	w.mu.Lock()
	t, keep, kept := w.tokens[d.task], d.lease.keeps(), d.describe()
	d.lease.restored = false
	w.mu.Unlock()
	held := w.tokenOf(d.task)
	switch {
	case keep:
		return kept
	case held.Rev == "":
		return effect.Fetched{Fault: fault(effect.Failed, "the task has no Vault token yet")}
	}
	answer, l, f := w.askVault(ctx, held.Login, d)
	if !f.OK() {
		return effect.Fetched{Fault: f}
	}
	w.mu.Lock()
	changed := answer.Rev != d.answer.Rev
	if d.lease = l; changed {
		d.answer = answer
	}
	fetched := d.describe()
	w.mu.Unlock()
	if changed || l.Issued {
		w.saveAnswer(t, d.ID)
	}
	return fetched
}

func (w *World) askVault(ctx context.Context, as login, d *dep) (renderer.Answer, lease, effect.Fault) {
	r, began := d.request, time.Now()
	reply := w.vault.call(ctx, as, http.MethodGet, "sys/internal/ui/mounts/"+r.Path, "", "")
	// A token that may not see the mount is told so by the request itself.
	if !reply.Temporary() {
		r = forMount(r, reply.secret(), as.Namespace)
		reply = w.vault.call(ctx, as, r.Method, r.Path, r.Query, r.Body)
	}
	switch {
	case reply.Kind == effect.NotFound:
		return w.newAnswer(http.StatusNotFound, nil), lease{}, effect.Fault{}
	case !reply.OK() && d.private && reply.status != 0:
		return renderer.Answer{}, lease{}, concealed(reply.Fault, effect.FromVault, reply.status)
	case !reply.OK():
		return renderer.Answer{}, lease{}, reply.Fault
	case reply.status == http.StatusNoContent:
		return w.newAnswer(reply.status, nil), lease{Issued: r.Method == http.MethodPut}, effect.Fault{}
	}
	s := reply.secret()
	l := leaseOf(s, began, r.Method == http.MethodPut)
	body := []byte(encode(s))
	if rotates(s) {
		delete(s.Data, "ttl") // A countdown is no change.
	}
	answer := w.newAnswer(http.StatusOK, []byte(encode(s)))
	answer.Body = body
	return answer, l, effect.Fault{}
}

// forMount adapts a request to version 2 of the KV engine, as consul-template does.
func forMount(r renderer.Request, mount vaultSecret, namespace string) renderer.Request {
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

func rotates(s vaultSecret) bool {
	return s.LeaseID == "" && s.Data["ttl"] != nil && s.Data["last_vault_rotation"] != nil
}

// leaseOf says when an answer really expires. The lease_duration of the KV engine
// is only advice, and a certificate that someone stored there is only data.
func leaseOf(s vaultSecret, from time.Time, written bool) (l lease) {
	auth := decode[vaultAuth](s.Auth)
	switch {
	case s.LeaseID != "":
		l = newLease(from, seconds(s.LeaseDuration), s.Renewable)
		l.ID = s.LeaseID
	case auth.ClientToken != "":
		l = newLease(from, seconds(auth.LeaseDuration), auth.Renewable)
		l.Token = auth.ClientToken
	case rotates(s):
		return newLease(from, seconds(max(decode[int](s.Data["ttl"]), 0)+1), false)
	case !written:
		return lease{}
	case s.Data["secret_id_ttl"] != nil:
		l = newLease(from, seconds(decode[int](s.Data["secret_id_ttl"])), false)
	default:
		if block, _ := pem.Decode([]byte(decode[string](s.Data["certificate"]))); block != nil {
			if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
				l = newLease(from, max(cert.NotAfter.Sub(from), time.Second), false)
			}
		}
	}
	l.Issued = true
	return l
}

func (w *World) renewLease(ctx context.Context, id effect.DepID) effect.Fetched {
	d := w.claim(id)
	if d == nil {
		return unknownDep()
	}
	d.fetching.Lock()
	defer d.fetching.Unlock()
	w.mu.Lock()
	t, l := w.tokens[d.task], d.lease
	w.mu.Unlock()
	as, began := w.tokenOf(d.task).Login, time.Now()

	var reply vaultReply
	switch {
	case l.ID != "":
		reply = w.vault.post(ctx, as, "sys/leases/renew", encode(leaseRequest{ID: l.ID, Increment: int(l.Granted.Seconds())}))
		l = l.renewed(began, seconds(reply.secret().LeaseDuration), reply.secret().Renewable)
	case l.Token != "":
		l, reply = w.vault.renewSelf(ctx, login{l.Token, as.Namespace}, l)
	default:
		return effect.Fetched{Fault: fault(effect.Failed, "this answer has no lease to renew")}
	}
	if !reply.OK() && d.private && reply.status != 0 {
		reply.Fault = concealed(reply.Fault, effect.FromVault, reply.status)
	}
	if reply.Temporary() {
		return effect.Fetched{Fault: reply.Fault}
	}
	if !reply.OK() {
		l = lease{} // It is gone, so the next Fetch asks again.
	}
	w.mu.Lock()
	d.lease = l
	fetched := d.describe()
	w.mu.Unlock()
	w.saveAnswer(t, id)
	if fetched.Fault = reply.Fault; fetched.Kind == effect.NotFound {
		fetched.Kind = effect.Failed
	}
	return fetched
}

type leaseRequest struct {
	ID        string `json:"lease_id,omitempty"`
	Increment int    `json:"increment,omitempty"`
}

func (c *vaultClient) renewSelf(ctx context.Context, as login, l lease) (lease, vaultReply) {
	began := time.Now()
	reply := c.post(ctx, as, "auth/token/renew-self", encode(leaseRequest{Increment: int(l.Granted.Seconds())}))
	auth := decode[vaultAuth](reply.secret().Auth)
	return l.renewed(began, seconds(auth.LeaseDuration), auth.Renewable), reply
}
