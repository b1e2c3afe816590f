// Package vault is the actor that keeps tasks' Vault tokens and secrets alive. It
// saves when each is due, so a restart of the agent alone asks Vault for nothing.
package vault

import (
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// Kind makes the Vault actor.
var Kind = loop.Kind{Name: "vault", New: func() loop.Actor { return new(vault) }}

// Each token and each secret has one slot, for its request or for its next timer.
// They also prefix the names of the records.
const (
	tokenSlot  loop.Slot = "token"
	secretSlot loop.Slot = "secret"
)

// maxInFlight limits the requests to Vault.
const maxInFlight = 16

var backoff = loop.Backoff{First: 250 * time.Millisecond, Max: 5 * time.Second}

type vault struct {
	NodeToken nodeToken
	Tokens    map[string]*token // by task
	Holders   map[peer.Addr]string
	Secrets   map[effect.DepID]*secret
	Readers   map[peer.Addr][]effect.DepID
	// LastRead holds each holder's latest secrets, which its templates give up while its allocation restarts.
	LastRead map[peer.Addr][]effect.DepID

	// Queue holds the tokens and secrets that may need a request. Which one is decided at their turn.
	Queue        []loop.Slot
	Queued       map[loop.Slot]bool
	InFlight     int
	Dirty        map[peer.Addr]bool // readers whose state may have changed
	DirtyHolders map[peer.Addr]bool
	Revoking     map[string]bool
	Trouble      string
}

// term is the schedule of a token or a secret.
type term struct {
	Rev    effect.Rev
	DueAt  messages.Time // of its renewal or replacement; 0 is never
	EndsAt messages.Time
	Renew  bool
	TTL    time.Duration // as it was first granted
}

// extend schedules the next step from a lease. A renewal that gives much less than the first
// grant has reached the maximum TTL, so the next step is a replacement, well before the end.
func (t *term) extend(c *loop.Context, lease effect.Lease, renewed bool) {
	if !renewed {
		t.TTL = lease.TTL
	}
	t.EndsAt = c.Now().Add(lease.TTL)
	t.Renew = lease.Renewable && lease.TTL >= t.TTL*3/4
	switch jitter := c.UpTo(lease.TTL / 10); {
	case lease.TTL == 0 && !renewed:
		t.DueAt = 0
	case t.Renew:
		t.DueAt = c.Now().Add(lease.TTL*2/5 + jitter)
	case renewed: // little is left, and replicas need time to take their turns with the next
		t.DueAt = c.Now().Add(max(lease.TTL*2/5+jitter, backoff.First))
	default:
		t.DueAt = c.Now().Add(max(lease.TTL*3/4+jitter, backoff.First))
	}
}

func (t *term) useBy() messages.Time {
	if t.DueAt == 0 {
		return 0
	}
	return effect.UseBy(t.EndsAt, t.TTL)
}

// resume makes a saved term due at once if the clock has been set back past its start.
func (t *term) resume(c *loop.Context) {
	if t.DueAt > c.Now().Add(max(t.TTL, backoff.First)) {
		t.DueAt = c.Now()
	}
}

func (v *vault) Receive(c *loop.Context, m peer.Message) {
	switch m := m.(type) {
	case peer.Started:
		v.recover(c)
	case peer.Gone:
		v.onWantToken(c, m.Who, peer.WantToken{})
		v.onWantData(c, m.Who, peer.WantData{})
	case peer.WantToken:
		if c.Watch(c.From()) {
			v.onWantToken(c, c.From(), m)
		}
	case peer.WantData:
		if c.Watch(c.From()) {
			v.onWantData(c, c.From(), m)
		}
	case effect.TokenIssued:
		if slot, _ := c.Slot(); slot == nodeTokenSlot {
			v.NodeToken.onRenewed(c, m)
		} else {
			v.Tokens[v.onResult(c, m.Fault)].onIssued(c, m)
		}
	case effect.TokenSearched:
		v.Tokens[v.onResult(c, m.Fault)].onSearched(c, m)
	case effect.Done:
		v.onRevoked(c, v.onResult(c, m.Fault), m.Fault)
	case effect.Fetched:
		v.onFetched(c, effect.DepID(v.onResult(c, m.Fault)), m)
	case peer.Timer:
		slot, key := c.Slot()
		v.enqueue(c, slot, key)
	}
}

func (v *vault) recover(c *loop.Context) {
	*v = vault{
		Tokens: map[string]*token{}, Holders: map[peer.Addr]string{},
		Secrets: map[effect.DepID]*secret{}, Readers: map[peer.Addr][]effect.DepID{}, LastRead: map[peer.Addr][]effect.DepID{},
		Queued: map[loop.Slot]bool{}, Dirty: map[peer.Addr]bool{}, DirtyHolders: map[peer.Addr]bool{}, Revoking: map[string]bool{},
	}
	for _, key := range c.Records(recordName(tokenSlot, "")) {
		t := new(token)
		loop.Load(c, recordName(tokenSlot, key), &t.Record)
		loop.Load(c, t.attemptRecord(), &t.Creation.Attempt)
		t.Record.Term.resume(c)
		v.Tokens[key], t.Unverified = t, t.Record.Term.Rev != ""
		v.enqueue(c, tokenSlot, key)
	}
	for _, key := range c.Records(recordName(secretSlot, "")) {
		s := &secret{UnwantedAt: c.Now()}
		loop.Load(c, recordName(secretSlot, key), &s.Record)
		s.Record.resume(c)
		s.Answer = peer.Answer{Rev: s.Record.Rev, UseBy: s.Record.useBy()}
		v.Secrets[effect.DepID(key)] = s
		v.enqueue(c, secretSlot, key)
	}
}

func recordName(slot loop.Slot, key string) string { return string(slot) + "/" + key }

// enqueue queues a token or a secret. If it has a request in flight, the result will.
func (v *vault) enqueue(c *loop.Context, slot loop.Slot, key string) {
	if own := slot.For(key); !v.Queued[own] && !c.Doing(own) {
		c.Cancel(own)
		v.Queued[own] = true
		v.Queue = append(v.Queue, own)
	}
}

// onResult counts a request as finished, queues its token or secret again, and returns the key.
func (v *vault) onResult(c *loop.Context, fault effect.Fault) string {
	slot, key := c.Slot()
	v.InFlight--
	if slot == tokenSlot {
		v.DirtyHolders[v.Tokens[key].Holder] = true
	}
	if !fault.Temporary() {
		v.Trouble = ""
	} else if v.Trouble == "" {
		v.Trouble = fault.Text
	}
	v.enqueue(c, slot, key)
	return key
}

func (v *vault) Settle(c *loop.Context) {
	v.NodeToken.renew(c)
	for v.InFlight < maxInFlight && len(v.Queue) > 0 {
		slot := v.Queue[0]
		v.Queue = v.Queue[1:]
		delete(v.Queued, slot)
		if kind, key := slot.Split(); kind == tokenSlot {
			v.reconcileToken(c, key)
		} else {
			v.reconcileSecret(c, effect.DepID(key))
		}
		if c.Doing(slot) {
			v.InFlight++
		}
	}
	for _, addr := range slices.Sorted(maps.Keys(v.Dirty)) {
		v.reportToReader(c, addr)
	}
	// The holders come second, so that no task starts before its templates know of a new answer.
	for _, addr := range slices.Sorted(maps.Keys(v.DirtyHolders)) {
		v.reportToHolder(c, addr)
	}
	clear(v.Dirty)
	clear(v.DirtyHolders)
	if len(v.Tokens) == 0 {
		v.Trouble = ""
	}
	report := peer.ServerReport{Pending: len(v.Revoking), Trouble: v.Trouble}
	c.Declare(c.Parent(), report)
	c.Publish(messages.VaultStatus{Pending: report.Pending, Trouble: report.Trouble})
}
