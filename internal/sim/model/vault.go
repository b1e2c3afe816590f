package model

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Vault is the model of a Vault server.
type Vault struct {
	TokenTTL, LeaseTTL time.Duration
	// MaxTTL ends a token or a lease however often it is renewed. 0 means never.
	MaxTTL time.Duration

	// ChildrenOnly says that the node's token may create neither orphans nor periodic tokens.
	ChildrenOnly bool
	// Logins says that the node has no token, so tasks log in with their identities.
	Logins bool
	// OtherPages is how many pages of other tokens a search goes through before it finds a lost one.
	OtherPages int

	condition Condition
	secrets   table
}

// VaultClient is Vault as one machine finds it, with the tokens that its node has stored.
type VaultClient struct {
	*Vault
	Tokens map[messages.TaskRef]*Token
	// Lost holds the tokens that Vault has made and the node has not stored, by their attempts.
	Lost map[string]messages.TaskRef

	condition Condition // that of the server, or Down while the machine is isolated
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
	return Vault{TokenTTL: time.Hour, LeaseTTL: time.Hour, condition: Up}
}

// Condition returns whether Vault is up.
func (v *VaultClient) Condition() Condition { return v.condition }

// SetVault changes Vault's condition. Its tokens and leases run on.
func (c *Cluster) SetVault(condition Condition) {
	c.Vault.condition = condition
	c.spreadConditions()
}

// ExpireToken ends a task's token ahead of its time, as an operator can.
func (m *Machine) ExpireToken(task messages.TaskRef) {
	if t := m.Vault.Tokens[task]; t != nil {
		t.expires = m.now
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

func (m *Machine) vaultRefusal() effect.Fault { return m.Vault.condition.refusal("Vault") }

// tokenRefusal says why a request with a task's token fails, if it does.
func (m *Machine) tokenRefusal(task messages.TaskRef) effect.Fault {
	if f := m.vaultRefusal(); !f.OK() || m.Valid(m.Vault.Tokens[task]) {
		return f
	}
	return Denying.refusal("Vault")
}

// createToken may lose the token of an effect that is interrupted: its reply may
// be lost before the agent has stored the token, or after.
func (m *Machine) createToken(e effect.CreateToken, interrupted bool) effect.TokenIssued {
	if t := m.Vault.Tokens[e.Task]; t != nil && t.Rev != e.Replace {
		return m.inspectToken(e.Task)
	}
	if m.Vault.Logins {
		return m.logIn(e, interrupted)
	}
	f := m.vaultRefusal()
	if f.OK() && m.Vault.ChildrenOnly && e.Vault.Role == "" && e.Kind != (effect.TokenKind{}) {
		f = Denying.refusal("Vault")
		if !e.Kind.Orphan {
			f = fault(effect.Failed, "Vault: 400 a periodic token needs sudo")
		}
	}
	switch {
	case !f.OK():
		return effect.TokenIssued{Fault: f, NotCreated: true, KindRefused: e.Vault.Role == "" && !f.Temporary()}
	case interrupted && !m.coinFlip():
		m.Vault.Lost[e.Attempt] = e.Task
		return effect.TokenIssued{Fault: fault(effect.Unreachable, "Vault: the reply was lost")}
	}
	return m.storeToken(e)
}

// logIn needs the issuer as well as Vault. A token whose reply is lost cannot be searched for, and is left to expire.
func (m *Machine) logIn(e effect.CreateToken, interrupted bool) effect.TokenIssued {
	f := cmp.Or(m.issuer.refusal("the issuer"), m.vaultRefusal())
	if f.OK() && interrupted && !m.coinFlip() {
		f = fault(effect.Unreachable, "Vault: the reply was lost")
	}
	if !f.OK() {
		return effect.TokenIssued{Fault: f, NotCreated: true}
	}
	return m.storeToken(e)
}

func (m *Machine) storeToken(e effect.CreateToken) effect.TokenIssued {
	m.dropToken(e.Task)
	m.Vault.Tokens[e.Task] = &Token{Rev: hash("token", strconv.Itoa(m.next())), lease: m.grant(m.Vault.TokenTTL, true), attempt: e.Attempt}
	return m.inspectToken(e.Task)
}

func (m *Machine) revokeLostToken(e effect.RevokeLostToken) effect.TokenSearched {
	if t := m.Vault.Tokens[e.Task]; m.Vault.Logins || t != nil && t.attempt == e.Attempt {
		return effect.TokenSearched{}
	}
	if f := m.vaultRefusal(); !f.OK() {
		return effect.TokenSearched{Fault: f}
	}
	if page, _ := strconv.Atoi(e.Cursor); page < m.Vault.OtherPages {
		return effect.TokenSearched{Cursor: strconv.Itoa(page + 1)}
	}
	delete(m.Vault.Lost, e.Attempt)
	return effect.TokenSearched{}
}

func (m *Machine) inspectToken(task messages.TaskRef) effect.TokenIssued {
	if t := m.Vault.Tokens[task]; t != nil {
		return effect.TokenIssued{Rev: t.Rev, Lease: m.left(t.lease)}
	}
	return effect.TokenIssued{Fault: noToken}
}

var noToken = fault(effect.NotFound, "the task has no Vault token")

func (m *Machine) renewToken(task messages.TaskRef) effect.TokenIssued {
	t := m.Vault.Tokens[task]
	if task == (messages.TaskRef{}) { // the node's own, which never runs out here
		return effect.TokenIssued{Fault: m.vaultRefusal(), Lease: effect.Lease{TTL: m.Vault.TokenTTL, Renewable: true}}
	}
	if t == nil {
		return effect.TokenIssued{Fault: noToken}
	}
	if f := m.tokenRefusal(task); !f.OK() {
		return effect.TokenIssued{Fault: f}
	}
	m.extend(&t.lease)
	return m.inspectToken(task)
}

func (m *Machine) writeToken(task messages.TaskRef) effect.Fault {
	t := m.Vault.Tokens[task]
	if t == nil {
		return noToken
	}
	return m.inTask(task, func(*TaskDir) { m.write(task, TokenFile, string(t.Rev), "") })
}

func (m *Machine) revokeToken(task messages.TaskRef) effect.Fault {
	if m.Vault.Tokens[task] == nil {
		return effect.Fault{}
	}
	f := m.vaultRefusal()
	if f.OK() {
		m.dropToken(task)
	}
	return f
}

func (m *Machine) dropToken(task messages.TaskRef) {
	delete(m.Vault.Tokens, task)
	maps.DeleteFunc(m.answers, func(_ effect.DepID, a *answer) bool { return a.stored && a.task == task })
}

// leased reports whether each read of a query gives a new secret.
func (q query) leased() bool {
	return q.kind == certQuery || q.kind == secretQuery && strings.Contains(q.name, "/creds/")
}

// reusable reports whether a fetch gives the leased secret that it gave before: while
// half of the lease is left, and the first time that a new agent asks.
func (m *Machine) reusable(a *answer) bool {
	left := a.lease.expires.Sub(m.now)
	return left > a.lease.TTL/2 || a.restored && left > 0
}

func (m *Machine) fetchSecret(id effect.DepID, q query) effect.Fetched {
	if a := m.answers[id]; a != nil && m.reusable(a) {
		a.restored = false
		return effect.Fetched{Rev: a.rev(), Lease: m.left(a.lease)}
	}
	if f := m.tokenRefusal(q.task); !f.OK() {
		return effect.Fetched{Fault: f}
	}
	if m.Vault.Tokens[q.task].Rev != q.token {
		return effect.Fetched{Fault: Denying.refusal("Vault")}
	}
	a := &answer{entry: m.currentValue(q), stored: true, task: q.task}
	if q.leased() {
		a.entry = entry{value: "lease-" + strconv.Itoa(m.next()), exists: true}
		a.lease = m.grant(m.Vault.LeaseTTL, q.kind == secretQuery)
	}
	m.answers[id] = a
	return effect.Fetched{Rev: a.rev(), Absent: !a.exists, Lease: m.left(a.lease)}
}

func (m *Machine) renewLease(id effect.DepID) effect.Fetched {
	if _, known := m.queries[id]; !known {
		return unknownDep
	}
	a := m.answers[id]
	if a == nil || !a.lease.Renewable {
		return effect.Fetched{Fault: fault(effect.Failed, "there is no lease to renew")}
	}
	if f := m.tokenRefusal(a.task); !f.OK() {
		if !f.Temporary() { // the agent gives the lease up
			a.lease.expires = m.now
		}
		return effect.Fetched{Fault: f}
	}
	if a.restored = false; a.lease.expires <= m.now {
		return effect.Fetched{Fault: fault(effect.Failed, "Vault: 400 lease not found")}
	}
	m.extend(&a.lease)
	return effect.Fetched{Rev: a.rev(), Lease: m.left(a.lease)}
}
