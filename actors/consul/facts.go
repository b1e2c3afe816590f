package consul

import (
	"cmp"
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

const factsSlot loop.Slot = "facts"

// facts reads the Consul agent's version and features. Actors that ask at about the same time share one request.
type facts struct {
	Waiting map[peer.Addr]messages.Time
	AskedAt messages.Time

	// Version is cached until Consul is next unreachable, as it is during an upgrade.
	Version     string
	NeedVersion bool
	Retry       loop.Retry
}

func (f *facts) onWant(from peer.Addr, m peer.WantFacts) {
	if delete(f.Waiting, from); m.Since != 0 {
		f.Waiting[from] = m.Since
	}
}

func (f *facts) read(c *loop.Context) {
	if !c.Busy(factsSlot) && (len(f.Waiting) > 0 || f.NeedVersion && c.Passed(f.Retry.At)) {
		f.AskedAt = c.Now()
		c.Do(factsSlot, effect.ReadFacts{})
	}
}

func (a *consul) onFacts(c *loop.Context, m effect.Facts) {
	f, r := &a.Facts, &a.Registrations
	for _, addr := range slices.Sorted(maps.Keys(f.Waiting)) {
		if since := f.Waiting[addr]; since <= f.AskedAt {
			c.Declare(addr, peer.FactsState{Since: since, Facts: m})
			delete(f.Waiting, addr)
		}
	}
	if m.OK() {
		f.Version, f.Retry = cmp.Or(m.Version, unknown), loop.Retry{}
	} else {
		f.Retry.Fail(c, auditBackoff)
	}
	if !f.NeedVersion {
		return
	}
	f.NeedVersion = false // those that still need it ask again
	for _, id := range r.Unsynced.sorted() {
		if s := r.Services[id]; s.Want != nil && s.Want.MinVersion != "" {
			s.Trouble, r.Dirty[s.Owner] = m.Text, true
			a.Writes.add(serviceSlot, id)
		}
	}
}
