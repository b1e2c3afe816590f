package consul

import (
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

const identityPrefix = "identity/"

// A new token is checked until a lagging server has it too. The pause starts at
// firstCheckPause and doubles, so maxChecks take about 10 s.
const (
	firstCheckPause = 10 * time.Millisecond
	maxChecks       = 11
)

// identityStep is the request that a token has in flight or, if that is a check, is waiting to repeat.
type identityStep string

const (
	creatingIdentity identityStep = "creating"
	checkingIdentity identityStep = "checking"
	revokingIdentity identityStep = "revoking"
)

// identities are the Consul tokens of tasks, and of each allocation's services. Each is saved before it is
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
	Ready   bool `json:"Made"` // it has been created, and waited for
}

type identity struct {
	Record       identityRecord
	Holder       peer.Addr // empty once it must be revoked
	Service      string    // the one that its holder wants
	Logins       effect.ConsulLogins
	Run, Checked int // the run that is about to start, and the last that the token was checked for
	Step         identityStep
	Misses       int // the checks that have not found the new token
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
		a.retryIdentities(c)
	}
}

func (a *consul) retryIdentities(c *loop.Context) {
	for _, key := range slices.Sorted(maps.Keys(a.Identities.Tokens)) {
		a.retryNow(c, identitySlot, key)
	}
}

func (a *consul) onWantIdentity(c *loop.Context, from peer.Addr, m peer.WantIdentity) {
	d := &a.Identities
	if key, ok := d.Holders[from]; ok {
		delete(d.Holders, from)
		d.Tokens[key].Holder, d.Revoking[key] = "", true
		a.retryNow(c, identitySlot, key)
	}
	if m.Task.Alloc == "" {
		c.Declare(from, peer.IdentityState{})
		return
	}
	key := m.Task.String()
	if d.Tokens[key] == nil {
		d.Tokens[key] = &identity{Record: identityRecord{Task: m.Task, Service: m.Service}}
	}
	token := d.Tokens[key]
	d.Holders[from], token.Holder, token.Service, token.Logins, token.Run = key, from, m.Service, m.Logins, m.Run
	delete(d.Revoking, key)
	a.retryNow(c, identitySlot, key)
}

func (a *consul) writeIdentity(c *loop.Context, key string) {
	token, slot := a.Identities.Tokens[key], identitySlot.For(key)
	if token == nil {
		return
	}
	r := &token.Record
	switch {
	case token.Holder == "" || token.Service != r.Service:
		token.Step, r.Ready = revokingIdentity, false
		if token.Holder == "" {
			a.Identities.Revoking[key] = true
		} else {
			c.Declare(token.Holder, peer.IdentityState{}) // or the old state would be valid again if the name changed back
		}
		loop.Save(c, identityPrefix+key, r)
		c.DoEvenIfUnsaved(slot, effect.RevokeIdentity{Task: r.Task})
	case token.Step == checkingIdentity:
		c.Do(slot, effect.CheckIdentity{Task: r.Task})
	case !r.Ready || token.Run > token.Checked:
		token.Step = creatingIdentity
		loop.Save(c, identityPrefix+key, r)
		c.DoOnceSaved(slot, effect.CreateIdentity{Task: r.Task, Service: r.Service, ConsulLogins: token.Logins})
	default:
		c.Declare(token.Holder, peer.IdentityState{ReadyFor: token.Run, Service: r.Service})
	}
}

func (a *consul) onIdentityCreated(c *loop.Context, m effect.IdentityCreated) {
	if _, key := c.Slot(); m.New {
		token := a.Identities.Tokens[key]
		token.Record.Ready, token.Misses = false, 0
		loop.Save(c, identityPrefix+key, &token.Record)
	}
	a.onWritten(c, m.Fault)
}

// onIdentityWritten returns how many writes of the token have failed in a row.
func (a *consul) onIdentityWritten(c *loop.Context, key string, fault effect.Fault) int {
	d := &a.Identities
	token := d.Tokens[key]
	step, r := token.Step, &token.Record
	token.Step = ""
	if step == checkingIdentity && fault.Kind == effect.NotFound {
		if token.Misses++; token.Misses < maxChecks {
			token.Step = checkingIdentity
			c.After(identitySlot.For(key), firstCheckPause<<(token.Misses-1))
			return 0
		}
		fault = effect.Faultf(effect.Unreachable, "the new token for service %q has not reached all of Consul's servers", r.Service)
	}
	if fault.Temporary() && r.Ready { // an outage is no reason to doubt it
		fault = effect.Fault{}
	}
	if !fault.OK() {
		token.Failures++
		if token.Holder != "" {
			c.Declare(token.Holder, peer.IdentityState{Fault: fault})
		}
		return token.Failures
	}
	switch {
	case step == creatingIdentity && !r.Ready && token.Misses < maxChecks:
		token.Step = checkingIdentity
		return 0 // Failures stays, so that a check which keeps failing backs off.
	case step != revokingIdentity: // after maxChecks, it is enough that the leader has the token
		r.Ready, token.Checked, token.Misses = true, token.Run, 0
		loop.Save(c, identityPrefix+key, r)
	case token.Holder == "":
		delete(d.Tokens, key)
		delete(d.Revoking, key)
		c.Delete(identityPrefix + key)
	default:
		r.Service = token.Service
	}
	token.Failures = 0
	return 0
}
