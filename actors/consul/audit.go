package consul

import (
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const (
	auditSlot loop.Slot = "audit"

	auditEvery     = 750 * time.Millisecond
	fullAuditEvery = 30 * time.Second
)

// auditBackoff stays short, so that services are back soon after Consul is.
var auditBackoff = loop.Backoff{First: 100 * time.Millisecond, Max: 500 * time.Millisecond}

// audit finds out whether Consul has lost services or has leftovers. While
// nothing is written, asking for one service is enough to notice a restart.
type audit struct {
	Number int
	At     messages.Time
	FullAt messages.Time
	// Blind is set from the start until the first answer, if an earlier agent may
	// have left services. Nothing is written meanwhile, so they are adopted.
	Blind    bool
	Full     bool   // the next audit lists them all
	Sentinel string // otherwise it asks for this one
	Only     string // what the one in flight asks for
	Failures int
}

func (a *consul) audit(c *loop.Context) {
	k := &a.Catalog
	u := &k.Audit
	idle := len(k.Services) == 0 && !u.Blind && !u.Full && k.Down.OK()
	if idle || c.Busy(auditSlot) {
		return
	}
	if u.At == 0 && !u.Blind {
		u.At = c.Now().Add(auditEvery)
	}
	if !c.Passed(u.At) {
		return
	}
	if u.Only = u.Sentinel; u.Full || c.Now() >= u.FullAt {
		u.Only, u.FullAt = "", c.Now().Add(fullAuditEvery)
	}
	u.Number++
	u.Full, u.At = false, c.Now().Add(auditEvery)
	c.Do(auditSlot, effect.ListServices{Only: u.Only})
}

func (a *consul) onAudited(c *loop.Context, found effect.ServicesFound) {
	k := &a.Catalog
	u := &k.Audit
	switch sentinel := k.Services[u.Only]; {
	case !found.OK():
		u.Failures++
		u.Full, u.At = true, c.Now().Add(c.Delay(auditBackoff, u.Failures))
		a.setDown(c, found.Fault)
		if len(k.Services) == 0 && !u.Blind { // nothing is left to ask about
			a.setDown(c, effect.Fault{})
			u.Full = false
		}
	case u.Only == "":
		a.compare(c, found.Digests)
	case sentinel == nil || found.Digests[u.Only] != sentinel.Have:
		u.Full, u.At = true, c.Now()
	}
}

func (a *consul) setDown(c *loop.Context, fault effect.Fault) {
	k := &a.Catalog
	if fault.Kind != k.Down.Kind {
		k.Down, a.Facts.Version = fault, ""
		k.Checks.Status, k.Checks.RunBy, k.Checks.RestartedAt = nil, nil, c.Now()
		k.stirAll()
	}
}

// compare takes Consul's word for every service that has not been written since
// the audit was asked for.
func (a *consul) compare(c *loop.Context, digests map[string]string) {
	k := &a.Catalog
	u := &k.Audit
	resumed := u.Blind || !k.Down.OK()
	if resumed {
		a.setDown(c, effect.Fault{})
		k.stirAll()
		a.hurryIdentities(c)
	}
	u.Blind, u.Failures, u.Sentinel = false, 0, ""
	for id := range digests { // in any order
		k.service(id)
	}
	for _, id := range slices.Sorted(maps.Keys(k.Services)) {
		s := k.Services[id]
		if s.Audit == u.Number || c.Doing(serviceSlot.For(id)) {
			u.Full = true
			continue
		}
		have, lost := digests[id], s.Have != unknown && digests[id] != s.Have
		if s.Have = have; lost && have == "" {
			s.Entry = ""
		}
		if lost || resumed {
			a.changed(c, id)
		}
		if have != "" && u.Sentinel == "" {
			u.Sentinel = id
		}
	}
	if k.Used && len(k.Services) == 0 {
		k.Used, k.Saved, u.At = false, false, 0
		c.Delete(usedRecord)
	}
}
