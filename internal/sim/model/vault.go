package model

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Vault is the model of a Vault server, and of the tokens that the node has stored.
type Vault struct {
	TokenTTL, LeaseTTL time.Duration
	// MaxTTL ends a token or a lease however often it is renewed. 0 means never.
	MaxTTL time.Duration

	// ChildrenOnly says that the node's token may create neither orphans nor periodic tokens.
	ChildrenOnly bool
	// OtherPages is how many pages of other tokens a search goes through before it finds a lost one.
	OtherPages int

	Tokens map[messages.TaskRef]*Token
	// Lost holds the tokens that Vault has made and the node has not stored, by their attempts.
	Lost map[string]messages.TaskRef

	condition Condition
	secrets   table
}

// Token is the Vault token that a task holds.
type Token struct {
	Rev effect.Rev
	lease
	attempt string
}

type lease struct {
	effect.Lease
	issued, expires messages.Time
}

func newVault() Vault {
	return Vault{TokenTTL: time.Hour, LeaseTTL: time.Hour, Tokens: map[messages.TaskRef]*Token{}, Lost: map[string]messages.TaskRef{}, condition: Up}
}

// SetVault changes Vault's condition. Its tokens and leases run on.
func (c *Cluster) SetVault(condition Condition) { c.Vault.condition = condition }

// SetSecret writes a secret. A path that holds /creds/ needs none: it gives a new
// value with a lease on each read.
func (c *Cluster) SetSecret(path, value string) { c.Vault.secrets.set(path, entry{value, true, 1}) }

// DeleteSecret deletes a secret.
func (c *Cluster) DeleteSecret(path string) { c.Vault.secrets.set(path, entry{index: 1}) }

// ExpireToken ends a task's token ahead of its time, as an operator can.
func (c *Cluster) ExpireToken(task messages.TaskRef) {
	if t := c.Vault.Tokens[task]; t != nil {
		t.expires = c.now
	}
}

// Valid reports whether Vault accepts a token.
func (c *Cluster) Valid(t *Token) bool { return t != nil && c.now < t.expires }

// Expiring reports whether a secret in a file, or the token that read it, has a quarter
// of its time left at most.
func (c *Cluster) Expiring(f *File) bool {
	return f != nil && f.Leased() && (c.expiring(f.token) || slices.ContainsFunc(f.leases, c.expiring))
}

// Leased reports whether the file holds a secret that has a lease.
func (f *File) Leased() bool { return len(f.leases) > 0 }

// Expired reports whether the lease of a secret in a file is over.
func (c *Cluster) Expired(f *File) bool {
	return slices.ContainsFunc(f.leases, func(l *lease) bool { return l.expires <= c.now })
}

// TokenExpiring is Expiring for the token that a process started with.
func (c *Cluster) TokenExpiring(p *Process) bool { return p.token != nil && c.expiring(p.token) }

func (c *Cluster) expiring(l *lease) bool { return l.expires.Sub(c.now) <= l.TTL/4 }

func (c *Cluster) grant(ttl time.Duration, renewable bool) lease {
	l := lease{Lease: effect.Lease{TTL: ttl, Renewable: renewable}, issued: c.now}
	c.extend(&l)
	return l
}

func (c *Cluster) extend(l *lease) {
	l.expires = c.now.Add(l.TTL)
	if c.Vault.MaxTTL > 0 {
		l.expires = min(l.expires, l.issued.Add(c.Vault.MaxTTL))
	}
}

// left is what remains of a lease. It is never zero, which would mean for ever.
func (c *Cluster) left(l lease) effect.Lease {
	if l.TTL == 0 {
		return effect.Lease{}
	}
	return effect.Lease{TTL: max(l.expires.Sub(c.now), time.Millisecond), Renewable: l.Renewable}
}

func (c *Cluster) vaultRefusal() effect.Fault { return c.Vault.condition.refusal("Vault") }

// tokenRefusal says why a request with a task's token fails, if it does.
func (w *World) tokenRefusal(task messages.TaskRef) effect.Fault {
	if f := w.vaultRefusal(); !f.OK() || w.Valid(w.Vault.Tokens[task]) {
		return f
	}
	return Denying.refusal("Vault")
}

// createToken may lose the token of an effect that is interrupted: its reply may
// be lost before the agent has stored the token, or after.
func (w *World) createToken(e effect.CreateToken, interrupted bool) effect.TokenIssued {
	if t := w.Vault.Tokens[e.Task]; t != nil && t.Rev != e.Replace {
		return w.inspectToken(e.Task)
	}
	f := w.vaultRefusal()
	if f.OK() && w.Vault.ChildrenOnly && e.Vault.Role == "" && e.Kind != (effect.TokenKind{}) {
		f = Denying.refusal("Vault")
		if !e.Kind.Orphan {
			f = fault(effect.Failed, "Vault: 400 a periodic token needs sudo")
		}
	}
	switch {
	case !f.OK():
		return effect.TokenIssued{Fault: f, NotCreated: true, KindRefused: e.Vault.Role == "" && !f.Temporary()}
	case interrupted && !w.toss():
		w.Vault.Lost[e.Attempt] = e.Task
		return effect.TokenIssued{Fault: fault(effect.Unreachable, "Vault: the reply was lost")}
	}
	w.dropToken(e.Task)
	w.Vault.Tokens[e.Task] = &Token{Rev: hash("token", strconv.Itoa(w.next())), lease: w.grant(w.Vault.TokenTTL, true), attempt: e.Attempt}
	return w.inspectToken(e.Task)
}

func (w *World) revokeLostToken(e effect.RevokeLostToken) effect.TokenSearched {
	if t := w.Vault.Tokens[e.Task]; t != nil && t.attempt == e.Attempt {
		return effect.TokenSearched{}
	}
	if f := w.vaultRefusal(); !f.OK() {
		return effect.TokenSearched{Fault: f}
	}
	if page, _ := strconv.Atoi(e.Cursor); page < w.Vault.OtherPages {
		return effect.TokenSearched{Cursor: strconv.Itoa(page + 1)}
	}
	delete(w.Vault.Lost, e.Attempt)
	return effect.TokenSearched{}
}

func (w *World) inspectToken(task messages.TaskRef) effect.TokenIssued {
	if t := w.Vault.Tokens[task]; t != nil {
		return effect.TokenIssued{Rev: t.Rev, Lease: w.left(t.lease)}
	}
	return effect.TokenIssued{Fault: noToken}
}

var noToken = fault(effect.NotFound, "the task has no Vault token")

func (w *World) renewToken(task messages.TaskRef) effect.TokenIssued {
	t := w.Vault.Tokens[task]
	if task == (messages.TaskRef{}) { // the node's own, which never runs out here
		return effect.TokenIssued{Fault: w.vaultRefusal(), Lease: effect.Lease{TTL: w.Vault.TokenTTL, Renewable: true}}
	}
	if t == nil {
		return effect.TokenIssued{Fault: noToken}
	}
	if f := w.tokenRefusal(task); !f.OK() {
		return effect.TokenIssued{Fault: f}
	}
	w.extend(&t.lease)
	return w.inspectToken(task)
}

func (w *World) writeToken(task messages.TaskRef) effect.Fault {
	t := w.Vault.Tokens[task]
	if t == nil {
		return noToken
	}
	return w.inTask(task, func(*TaskDir) { w.write(task, TokenFile, string(t.Rev), "") })
}

func (w *World) revokeToken(task messages.TaskRef) effect.Fault {
	if w.Vault.Tokens[task] == nil {
		return effect.Fault{}
	}
	f := w.vaultRefusal()
	if f.OK() {
		w.dropToken(task)
	}
	return f
}

func (w *World) dropToken(task messages.TaskRef) {
	delete(w.Vault.Tokens, task)
	maps.DeleteFunc(w.answers, func(_ effect.DepID, a *answer) bool { return a.stored && a.task == task })
}

// leased reports whether each read of a query gives a new secret.
func (q query) leased() bool {
	return q.kind == certQuery || q.kind == secretQuery && strings.Contains(q.name, "/creds/")
}

// reusable reports whether a fetch gives the leased secret that it gave before: while
// half of the lease is left, and the first time that a new agent asks.
func (w *World) reusable(a *answer) bool {
	left := a.lease.expires.Sub(w.now)
	return left > a.lease.TTL/2 || a.restored && left > 0
}

func (w *World) fetchSecret(id effect.DepID, q query) effect.Fetched {
	if a := w.answers[id]; a != nil && w.reusable(a) {
		a.restored = false
		return effect.Fetched{Rev: a.rev(), Lease: w.left(a.lease)}
	}
	if f := w.tokenRefusal(q.task); !f.OK() {
		return effect.Fetched{Fault: f}
	}
	if w.Vault.Tokens[q.task].Rev != q.token {
		return effect.Fetched{Fault: Denying.refusal("Vault")}
	}
	a := &answer{entry: w.truth(q), stored: true, task: q.task}
	if q.leased() {
		a.entry = entry{value: "lease-" + strconv.Itoa(w.next()), exists: true}
		a.lease = w.grant(w.Vault.LeaseTTL, q.kind == secretQuery)
	}
	w.answers[id] = a
	return effect.Fetched{Rev: a.rev(), Absent: !a.exists, Lease: w.left(a.lease)}
}

func (w *World) renewLease(id effect.DepID) effect.Fetched {
	if _, known := w.queries[id]; !known {
		return unknownDep
	}
	a := w.answers[id]
	if a == nil || !a.lease.Renewable {
		return effect.Fetched{Fault: fault(effect.Failed, "there is no lease to renew")}
	}
	if f := w.tokenRefusal(a.task); !f.OK() {
		if !f.Temporary() { // the agent gives the lease up
			a.lease.expires = w.now
		}
		return effect.Fetched{Fault: f}
	}
	if a.restored = false; a.lease.expires <= w.now {
		return effect.Fetched{Fault: fault(effect.Failed, "Vault: 400 lease not found")}
	}
	w.extend(&a.lease)
	return effect.Fetched{Rev: a.rev(), Lease: w.left(a.lease)}
}
