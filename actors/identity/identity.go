// Package identity is the actor that gets one task's workload identities, and renews them in time.
package identity

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// Kind makes identity actors. A task has at most one, with no name.
var Kind = loop.Kind{Name: "identities", New: func() loop.Actor { return new(identities) }}

const (
	provideSlot loop.Slot = "provide" // for each identity

	// renewalWait is how long a start waits for a new token, if the one that it has is still valid.
	renewalWait = 2 * time.Second
	// minRenewal paces an issuer whose tokens last no time.
	minRenewal = 500 * time.Millisecond
)

var backoff = loop.Backoff{First: 500 * time.Millisecond, Max: 15 * time.Second}

// identities keeps no record: the world stores the tokens, and says how long each has left.
type identities struct {
	Order  peer.IdentitiesOrder
	Tokens map[string]*token
}

type token struct {
	peer.HeldIdentity
	// RenewAt and ExpiresAt are 0 for never.
	RenewAt, ExpiresAt messages.Time
	// AwaitUntil is how long a start waits for the renewal of a token that was found to be due.
	AwaitUntil messages.Time
	Fault      effect.Fault
	Retry      loop.Retry
}

func (a *identities) Receive(c *loop.Context, m peer.Message) {
	switch m := m.(type) {
	case peer.Started:
		a.Tokens = map[string]*token{}
	case peer.IdentitiesOrder:
		a.Order = m
	case effect.IdentityProvided:
		_, name := c.Slot()
		a.onProvided(c, name, m)
	}
}

func (a *identities) onProvided(c *loop.Context, name string, m effect.IdentityProvided) {
	t, now := a.Tokens[name], c.Now()
	switch {
	case !m.OK() && t.Rev != "" && t.ExpiresAt == 0: // The one that it has will do.
		t.RenewAt, t.AwaitUntil = 0, 0
		return
	case !m.OK():
		t.Fault, t.AwaitUntil = m.Fault, 0
		t.Retry.Fail(c, backoff)
		return
	}
	*t = token{HeldIdentity: peer.HeldIdentity{Rev: m.Rev}}
	if m.Lifetime > 0 {
		t.ExpiresAt = now.Add(m.Left)
		t.UseBy, t.RenewAt = effect.UseBy(t.ExpiresAt, m.Lifetime), t.ExpiresAt.Add(c.UpTo(m.Lifetime/10)-m.Lifetime/2)
		if m.Issued {
			t.RenewAt = max(t.RenewAt, now.Add(minRenewal))
		}
	} else if a.Order.Starting && !m.Issued && name == messages.DefaultIdentity && c.Node().Joined() {
		t.RenewAt = now // Servers may have signed another with an update in place, and retire the old one's key.
	}
	if t.RenewAt != 0 && t.RenewAt <= now {
		t.AwaitUntil = now.Add(renewalWait)
	}
}

func (a *identities) Settle(c *loop.Context) {
	report, kept := peer.IdentitiesReport{Ready: a.Order.Active}, map[string]*token{}
	if a.Order.Active {
		scope := taskenv.NewScope(c.Node(), c.Spec(a.Order.Spec), a.Order.Placement, a.Order.Task)
		report.Held = map[string]peer.HeldIdentity{}
		for _, spec := range scope.Task.Identities {
			t := cmp.Or(a.Tokens[spec.Name], new(token))
			kept[spec.Name] = t
			t.provide(c, scope, spec)
			t.addTo(c, &report, spec.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(a.Tokens)) {
		if kept[name] == nil {
			c.Cancel(provideSlot.For(name))
		}
	}
	a.Tokens = kept
	c.Declare(c.Parent(), report)
}

func (t *token) provide(c *loop.Context, scope taskenv.Scope, spec messages.Identity) {
	slot := provideSlot.For(spec.Name)
	if (t.Rev == "" || t.RenewAt != 0 && c.Passed(t.RenewAt)) && t.Retry.Due(c, slot) {
		spec.File = scope.Resolve(spec.File)
		c.Do(slot, effect.ProvideIdentity{
			Task: messages.TaskRef{Alloc: scope.Placement.ID, Name: scope.Task.Name}, Job: scope.Job.Key, Group: scope.Group.Name,
			Identity: spec, Replace: t.Rev,
		})
	}
}

func (t *token) addTo(c *loop.Context, report *peer.IdentitiesReport, name string) {
	if t.Rev != "" {
		report.Held[name] = t.HeldIdentity
	}
	expired := t.ExpiresAt != 0 && c.Passed(t.ExpiresAt)
	report.Expired = report.Expired || expired || t.Rev == "" && !t.Fault.OK()
	report.Ready = report.Ready && t.Rev != "" && !expired && c.Passed(t.AwaitUntil)
	if report.Fault.OK() && !t.Fault.OK() {
		report.Fault, report.Faulty = t.Fault, name
	}
}
