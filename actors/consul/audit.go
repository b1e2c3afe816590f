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

	auditInterval     = 750 * time.Millisecond
	fullAuditInterval = 30 * time.Second
)

// auditBackoff stays short, so that services are back soon after Consul is.
var auditBackoff = loop.Backoff{First: 100 * time.Millisecond, Max: 500 * time.Millisecond}

// audit lists the node's services in Consul, to find those that are missing or left over.
// While nothing is written, asking for one service is enough to notice that Consul has restarted.
type audit struct {
	Number int
	At     messages.Time
	FullAt messages.Time
	// Initial is set until the first answer, if an earlier agent may have left services.
	// Nothing is written until then, so that they are adopted and not registered again.
	Initial  bool
	Full     bool   // the next audit lists them all
	Sentinel string // otherwise it asks for this one
	Only     string // the one service that the audit in flight asks for, if it is not a full one
	Failures int
}

func (a *consul) audit(c *loop.Context) {
	r := &a.Registrations
	u := &r.Audit
	idle := len(r.Services) == 0 && !u.Initial && !u.Full && r.Down.OK()
	if idle || c.Busy(auditSlot) {
		return
	}
	if u.At == 0 && !u.Initial {
		u.At = c.Now().Add(auditInterval)
	}
	if !c.Passed(u.At) {
		return
	}
	if u.Only = u.Sentinel; u.Full || c.Now() >= u.FullAt {
		u.Only, u.FullAt = "", c.Now().Add(fullAuditInterval)
	}
	u.Number++
	u.Full, u.At = false, c.Now().Add(auditInterval)
	c.Do(auditSlot, effect.ListServices{Only: u.Only})
}

func (a *consul) onAudited(c *loop.Context, found effect.ServicesFound) {
	r := &a.Registrations
	u := &r.Audit
	switch sentinel := r.Services[u.Only]; {
	case !found.OK():
		u.Failures++
		u.Full, u.At = true, c.Now().Add(c.Delay(auditBackoff, u.Failures))
		a.setDown(c, found.Fault)
		if len(r.Services) == 0 && !u.Initial { // nothing is left to ask about
			a.setDown(c, effect.Fault{})
			u.Full = false
		}
	case u.Only == "":
		a.reconcile(c, found.Digests)
	case sentinel == nil || found.Digests[u.Only] != sentinel.Have:
		u.Full, u.At = true, c.Now()
	}
}

func (a *consul) setDown(c *loop.Context, fault effect.Fault) {
	r := &a.Registrations
	if fault.Kind != r.Down.Kind {
		if r.Down.OK() {
			c.Notify(messages.Event{At: c.Now(), Type: messages.EventWarning, Text: "the node's services cannot be kept up to date: " + fault.Text})
		} else if fault.OK() && len(r.Services) > 0 {
			c.Notify(messages.Event{At: c.Now(), Type: messages.EventService, Text: "Consul answers again"})
		}
		r.Down, a.Facts.Version = fault, ""
		r.Checks.Status, r.Checks.RunBy, r.Checks.RestartedAt = nil, nil, c.Now()
		r.markAllDirty()
	}
}

// reconcile records what Consul has, and queues the services that differ. It skips
// those that were written after the audit began, for which the answer may be out of date.
func (a *consul) reconcile(c *loop.Context, digests map[string]string) {
	r := &a.Registrations
	u := &r.Audit
	resumed := u.Initial || !r.Down.OK()
	if resumed {
		a.setDown(c, effect.Fault{})
		r.markAllDirty()
		a.retryIdentities(c)
	}
	u.Initial, u.Failures, u.Sentinel = false, 0, ""
	for id := range digests { // in any order
		r.service(id)
	}
	for _, id := range slices.Sorted(maps.Keys(r.Services)) {
		s := r.Services[id]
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
	if r.Used && len(r.Services) == 0 {
		r.Used, r.Saved, u.At = false, false, 0
		c.Delete(usedRecord)
	}
}
