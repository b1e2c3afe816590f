package vault

import (
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// tokenRecord is saved before the token is made, so that the token is revoked even
// if its task is gone when the agent comes back.
type tokenRecord struct {
	Task messages.TaskRef
	Term term
}

type token struct {
	Record   tokenRecord
	Holder   peer.Addr // empty once it must be revoked
	Want     peer.WantToken
	Creation creation
	Renewing bool // the request in flight is a renewal
	// Unverified is set for a token that is known from a record alone. The world may
	// have revoked or replaced it while that record could not be written.
	Unverified bool
	VettedFor  int // the last run before which Vault was asked what the token may do
	Fault      effect.Fault
	Retry      loop.Retry
}

func (v *vault) onWantToken(c *loop.Context, from peer.Addr, m peer.WantToken) {
	if key, ok := v.Holders[from]; ok {
		delete(v.Holders, from)
		v.Tokens[key].Holder, v.Tokens[key].Retry, v.Revoking[key] = "", loop.Retry{}, true
		v.enqueue(c, tokenSlot, key)
	}
	if m.Vault == nil {
		delete(v.LastRead, from)
		c.Declare(from, peer.TokenState{})
		return
	}
	key := m.Task.String()
	if v.Tokens[key] == nil {
		v.Tokens[key] = &token{Record: tokenRecord{Task: m.Task}}
	}
	t := v.Tokens[key]
	v.Holders[from], t.Holder, t.Want = key, from, m
	delete(v.Revoking, key)
	if m.Run > 1 {
		v.renewEarly(c, from)
	}
	if m.Run > 1 && !m.NewSecrets {
		v.recheckSecrets(c, from)
	}
	v.DirtyHolders[from] = true
	v.enqueue(c, tokenSlot, key)
}

// renewEarly renews a holder's token now. That shows whether it has been
// revoked, and does no harm if it has not.
func (v *vault) renewEarly(c *loop.Context, holder peer.Addr) {
	if key, ok := v.Holders[holder]; ok && v.Tokens[key].Record.Term.Renew {
		term := &v.Tokens[key].Record.Term
		term.DueAt = min(term.DueAt, c.Now())
		v.enqueue(c, tokenSlot, key)
	}
}

func (t *token) needsVetting() bool {
	return t.Holder != "" && t.Record.Term.Rev != "" && t.Want.Run != 0 && t.Want.Run != t.VettedFor
}

func (v *vault) reportToHolder(c *loop.Context, holder peer.Addr) {
	key, ok := v.Holders[holder]
	if !ok {
		return
	}
	t := v.Tokens[key]
	term := t.Record.Term
	ends := term.DueAt != 0 && !t.Want.Vault.AllowExpiry
	state := peer.TokenState{Rev: term.Rev, UseBy: term.useBy(), Expired: ends && c.Now() >= term.EndsAt, Fault: t.Fault}
	checking := t.needsVetting() || t.Unverified || ends && c.Now() >= term.DueAt || v.checksSecrets(holder)
	if !checking || !t.Fault.OK() {
		state.CheckedFor = t.Want.Run
	}
	c.Declare(holder, state)
}

func (v *vault) reconcileToken(c *loop.Context, key string) {
	t, slot := v.Tokens[key], tokenSlot.For(key)
	if t == nil {
		return
	}
	r := &t.Record
	if t.Holder == "" {
		v.Revoking[key] = true
	}
	switch {
	case t.Retry.At > c.Now():
		c.At(slot, t.Retry.At)
	case t.needsVetting():
		t.Unverified, t.VettedFor = true, t.Want.Run
		c.Do(slot, effect.InspectToken{Task: r.Task, Vet: true})
	case t.Unverified && t.Holder != "":
		c.Do(slot, effect.InspectToken{Task: r.Task})
	case t.Creation.Attempt.ID != "":
		t.searchForLost(c, slot)
	case t.Holder == "":
		r.Term = term{}
		loop.Save(c, recordName(tokenSlot, key), r)
		c.DoEvenIfUnsaved(slot, effect.RevokeToken{Task: r.Task})
	case r.Term.Rev != "" && (r.Term.DueAt == 0 || t.Want.Vault.AllowExpiry):
	case r.Term.DueAt > c.Now():
		c.At(slot, r.Term.DueAt)
	case r.Term.Renew:
		t.Renewing = true
		c.Do(slot, effect.RenewToken{Task: r.Task})
	default:
		t.Renewing, t.VettedFor = false, t.Want.Run
		loop.Save(c, recordName(tokenSlot, key), r)
		t.create(c, slot)
	}
}

func (t *token) onIssued(c *loop.Context, m effect.TokenIssued) {
	r := &t.Record
	switch {
	case t.Unverified && m.OK() && m.Rev == r.Term.Rev:
		t.Unverified, t.Fault, t.Retry = false, effect.Fault{}, loop.Retry{}
	case t.Unverified && m.Kind == effect.NotFound:
		t.Unverified, r.Term = false, term{}
	case m.OK():
		t.endAttempt(c)
		r.Term.Rev = m.Rev
		r.Term.extend(c, m.Lease, t.Renewing)
		t.Unverified, t.Creation, t.Fault, t.Retry = false, creation{}, effect.Fault{}, loop.Retry{}
	case t.Unverified, t.Renewing && m.Temporary():
		t.fail(c, m.Fault)
	case t.Renewing: // it is gone, so it is replaced at once
		r.Term.Renew, r.Term.EndsAt = false, c.Now()
	default:
		t.onCreateFailed(c, m)
	}
	loop.Save(c, recordName(tokenSlot, r.Task.String()), r)
}

// fail backs off. The holder is shown the latest refusal, but only the first fault of an outage.
func (t *token) fail(c *loop.Context, fault effect.Fault) {
	if fault.Kind != t.Fault.Kind || !fault.Temporary() {
		t.Fault = fault
	}
	t.Retry.Fail(c, backoff)
}

func (v *vault) onRevoked(c *loop.Context, key string, fault effect.Fault) {
	switch t := v.Tokens[key]; {
	case !fault.OK():
		t.Retry.Fail(c, backoff)
	case t.Holder == "":
		delete(v.Tokens, key)
		delete(v.Revoking, key)
		c.Delete(recordName(tokenSlot, key))
	}
}
