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

// facts answers all who ask at about the same time with one request.
type facts struct {
	Askers  map[peer.Addr]messages.Time
	AskedAt messages.Time

	// Version is kept until Consul is next out of reach, as it is when upgraded.
	Version     string
	NeedVersion bool
	Retry       loop.Retry
}

func (f *facts) onWant(from peer.Addr, m peer.WantFacts) {
	if delete(f.Askers, from); m.Since != 0 {
		f.Askers[from] = m.Since
	}
}

func (f *facts) read(c *loop.Context) {
	if !c.Busy(factsSlot) && (len(f.Askers) > 0 || f.NeedVersion && c.Passed(f.Retry.At)) {
		f.AskedAt = c.Now()
		c.Do(factsSlot, effect.ReadFacts{})
	}
}

func (a *consul) onFacts(c *loop.Context, m effect.Facts) {
	f, k := &a.Facts, &a.Catalog
	for _, addr := range slices.Sorted(maps.Keys(f.Askers)) {
		if since := f.Askers[addr]; since <= f.AskedAt {
			c.Declare(addr, peer.FactsState{Since: since, Facts: m})
			delete(f.Askers, addr)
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
	for _, id := range k.Unsynced.sorted() {
		if s := k.Services[id]; s.Want != nil && s.Want.Needs != "" {
			s.Trouble, k.Stirred[s.Owner] = m.Text, true
			a.Writes.add(serviceSlot, id)
		}
	}
}
