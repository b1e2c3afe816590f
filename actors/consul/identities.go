package consul

import (
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

const identityPrefix = "identity/"

// identities are the Consul tokens of Connect tasks. Each is saved before it is
// made, so that it is revoked even if its task is gone when the agent comes back.
type identities struct {
	Tokens   map[string]*identity // by task
	Holders  map[peer.Addr]string
	Revoking set[string]
	Orphans  bool // some were read from records, and may have no holder
}

type identityRecord struct {
	Task    messages.TaskRef
	Service string
	Made    bool
}

type identity struct {
	Record       identityRecord
	Holder       peer.Addr // empty once it must go
	Service      string    // the one that its holder wants
	Run, Checked int       // the run that is about to start, and the last that the token was checked for
	Creating     bool      // what the write in flight does
	Failures     int
}

func (d *identities) recover(c *loop.Context) {
	*d = identities{Tokens: map[string]*identity{}, Holders: map[peer.Addr]string{}, Revoking: set[string]{}}
	for _, key := range c.Records(identityPrefix) {
		d.Tokens[key], d.Orphans = new(identity), true
		loop.Load(c, identityPrefix+key, &d.Tokens[key].Record)
	}
}

func (a *consul) sweepIdentities(c *loop.Context) {
	if a.Identities.Orphans {
		a.Identities.Orphans = false
		a.hurryIdentities(c)
	}
}

func (a *consul) hurryIdentities(c *loop.Context) {
	for _, key := range slices.Sorted(maps.Keys(a.Identities.Tokens)) {
		a.hurry(c, identitySlot, key)
	}
}

func (a *consul) onWantIdentity(c *loop.Context, from peer.Addr, m peer.WantIdentity) {
	d := &a.Identities
	if key, ok := d.Holders[from]; ok {
		delete(d.Holders, from)
		d.Tokens[key].Holder, d.Revoking[key] = "", true
		a.hurry(c, identitySlot, key)
	}
	if m.Service == "" {
		c.Declare(from, peer.IdentityState{})
		return
	}
	key := m.Task.String()
	if d.Tokens[key] == nil {
		d.Tokens[key] = &identity{Record: identityRecord{Task: m.Task, Service: m.Service}}
	}
	token := d.Tokens[key]
	d.Holders[from], token.Holder, token.Service, token.Run = key, from, m.Service, m.Run
	delete(d.Revoking, key)
	a.hurry(c, identitySlot, key)
}

func (a *consul) writeIdentity(c *loop.Context, key string) {
	token, slot := a.Identities.Tokens[key], identitySlot.For(key)
	if token == nil {
		return
	}
	r := &token.Record
	switch {
	case token.Holder == "" || token.Service != r.Service:
		token.Creating, r.Made = false, false
		if token.Holder == "" {
			a.Identities.Revoking[key] = true
		} else {
			c.Declare(token.Holder, peer.IdentityState{}) // or it would hold again if the name changed back
		}
		loop.Save(c, identityPrefix+key, r)
		c.DoAfterSave(slot, effect.RevokeIdentity{Task: r.Task})
	case !r.Made || token.Run > token.Checked:
		token.Creating = true
		loop.Save(c, identityPrefix+key, r)
		c.DoOnceSaved(slot, effect.CreateIdentity{Task: r.Task, Service: r.Service})
	default:
		c.Declare(token.Holder, peer.IdentityState{ReadyFor: token.Run, Service: r.Service})
	}
}

// onIdentityWritten returns how many writes of the token have failed in a row.
func (a *consul) onIdentityWritten(c *loop.Context, key string, fault effect.Fault) int {
	d := &a.Identities
	token := d.Tokens[key]
	if fault.Temporary() && token.Creating && token.Record.Made { // an outage is no reason to doubt it
		fault = effect.Fault{}
	}
	if !fault.OK() {
		token.Failures++
		if token.Holder != "" {
			c.Declare(token.Holder, peer.IdentityState{Fault: fault})
		}
		return token.Failures
	}
	switch token.Failures = 0; {
	case token.Creating:
		token.Record.Made, token.Checked = true, token.Run
		loop.Save(c, identityPrefix+key, &token.Record)
	case token.Holder == "":
		delete(d.Tokens, key)
		delete(d.Revoking, key)
		c.Delete(identityPrefix + key)
	default:
		token.Record.Service = token.Service
	}
	return 0
}
