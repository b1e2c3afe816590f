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
	Holder   peer.Addr // empty once it must go
	Want     peer.WantToken
	Renewing bool // what the request in flight does
	// Doubtful is set for a token that is known from a record alone. The world may
	// have revoked or replaced it while that record could not be written.
	Doubtful bool
	Fault    effect.Fault
	Retry    loop.Retry
}

func (v *vault) onWantToken(c *loop.Context, from peer.Addr, m peer.WantToken) {
	if key, ok := v.Holders[from]; ok {
		delete(v.Holders, from)
		v.Tokens[key].Holder, v.Tokens[key].Retry, v.Revoking[key] = "", loop.Retry{}, true
		v.look(c, tokenSlot, key)
	}
	if m.Vault == nil {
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
	t.tell(c)
	if m.Run > 1 {
		v.verify(c, from)
	}
	v.look(c, tokenSlot, key)
}

// verify renews a holder's token ahead of its time. That shows whether it has been
// revoked, and does no harm if it has not.
func (v *vault) verify(c *loop.Context, holder peer.Addr) {
	if key, ok := v.Holders[holder]; ok && v.Tokens[key].Record.Term.Renew {
		term := &v.Tokens[key].Record.Term
		term.DueAt = min(term.DueAt, c.Now())
		v.look(c, tokenSlot, key)
	}
}

func (t *token) tell(c *loop.Context) {
	if t.Holder != "" {
		term := t.Record.Term
		expired := term.DueAt != 0 && c.Now() >= term.EndsAt && !t.Want.Vault.AllowExpiry
		c.Declare(t.Holder, peer.TokenState{Rev: term.Rev, UseBy: term.useBy(), Expired: expired, Fault: t.Fault})
	}
}

func (v *vault) tendToken(c *loop.Context, key string) {
	t, slot := v.Tokens[key], tokenSlot.For(key)
	if t == nil {
		return
	}
	r := &t.Record
	switch due := max(t.Retry.At, r.Term.DueAt); {
	case t.Holder == "" && t.Retry.At <= c.Now():
		r.Term, v.Revoking[key] = term{}, true
		loop.Save(c, recordName(tokenSlot, key), r)
		c.DoAfterSave(slot, effect.RevokeToken{Task: r.Task})
	case t.Holder == "":
		c.At(slot, t.Retry.At)
	case t.Doubtful && t.Retry.At > c.Now():
		c.At(slot, t.Retry.At)
	case t.Doubtful: // this asks Vault only if the world has no token
		t.Renewing = false
		c.Do(slot, effect.CreateToken{Task: r.Task, Job: t.Want.Job, Vault: *t.Want.Vault})
	case r.Term.Rev != "" && (r.Term.DueAt == 0 || t.Want.Vault.AllowExpiry):
	case due > c.Now():
		c.At(slot, due)
	case r.Term.Renew:
		t.Renewing = true
		c.Do(slot, effect.RenewToken{Task: r.Task})
	default:
		t.Renewing = false
		loop.Save(c, recordName(tokenSlot, key), r)
		c.DoOnceSaved(slot, effect.CreateToken{Task: r.Task, Job: t.Want.Job, Vault: *t.Want.Vault, Replace: r.Term.Rev})
	}
}

func (v *vault) onIssued(c *loop.Context, key string, m effect.TokenIssued) {
	t := v.Tokens[key]
	switch {
	case m.OK() && t.Doubtful && m.Rev == t.Record.Term.Rev:
		t.Doubtful, t.Fault, t.Retry = false, effect.Fault{}, loop.Retry{}
	case m.OK():
		if t.Doubtful = false; !t.Renewing {
			t.Record.Term.Rev = m.Rev
		}
		t.Record.Term.extend(c, m.Lease, t.Renewing)
		t.Fault, t.Retry = effect.Fault{}, loop.Retry{}
	case t.Renewing && !m.Temporary(): // it is gone, so it is replaced at once
		t.Record.Term.Renew, t.Record.Term.EndsAt = false, c.Now()
	default:
		if m.Kind != t.Fault.Kind {
			t.Fault = m.Fault
		}
		t.Retry.Fail(c, backoff)
	}
	loop.Save(c, recordName(tokenSlot, key), &t.Record)
	t.tell(c)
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
