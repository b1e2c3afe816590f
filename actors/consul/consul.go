// Package consul is the actor that makes all of a node's requests to Consul:
// registrations, check states, tokens, facts and the watches of templates. Being
// the only one, it can share watches and stay within a budget of connections.
package consul

import (
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// Kind makes the Consul actor.
var Kind = loop.Kind{Name: "consul", New: func() loop.Actor { return new(consul) }}

// UsedKey is the store's key of the record that services may be registered. A new
// store starts with it, or a node that has lost its store would not look for them.
const UsedKey = string(peer.ConsulAddr) + "#" + usedRecord

const usedRecord = "used"

// consul has one part for each of its duties. They share the queue of writes.
type consul struct {
	Writes        writes
	Registrations registrations
	Identities    identities
	Facts         facts
	Watches       watches
	Lookups       lookups
}

func (a *consul) Receive(c *loop.Context, m peer.Message) {
	switch m := m.(type) {
	case peer.Started:
		a.Writes.Queued = map[loop.Slot]bool{}
		a.Registrations.recover(c)
		a.Identities.recover(c)
		a.Facts.Waiting = map[peer.Addr]messages.Time{}
		a.Watches.recover()
	case peer.Gone:
		a.onWantServices(c, m.Who, peer.WantServices{})
		a.onWantIdentity(c, m.Who, peer.WantIdentity{})
		a.Facts.onWant(m.Who, peer.WantFacts{})
		a.Watches.onWant(c, m.Who, peer.WantData{})
	case peer.WantServices:
		if c.Watch(c.From()) {
			a.onWantServices(c, c.From(), m)
		}
	case peer.WantIdentity:
		if c.Watch(c.From()) {
			a.onWantIdentity(c, c.From(), m)
		}
	case peer.WantFacts:
		if c.Watch(c.From()) {
			a.Facts.onWant(c.From(), m)
		}
	case peer.WantData:
		if c.Watch(c.From()) {
			a.Watches.onWant(c, c.From(), m)
		}
	case peer.WantHealthy:
		a.Lookups.onWant(c, m)
	case effect.InstancesFound:
		a.onInstancesFound(c, m)
	case peer.ScriptChecked:
		a.onScriptChecked(m)
	case effect.ServicesFound:
		a.onAudited(c, m)
	case effect.ChecksFound:
		a.Registrations.onChecksFound(c, m)
	case effect.Facts:
		a.onFacts(c, m)
	case effect.Fetched:
		a.Watches.onFetched(c, m)
	case effect.Polled:
		a.Watches.onPolled(c, m)
	case effect.IdentityCreated:
		a.onIdentityCreated(c, m)
	case effect.Done:
		a.onWritten(c, m.Fault)
	case peer.Timer:
		a.onTimer(c)
	}
}

func (a *consul) onTimer(c *loop.Context) {
	switch slot, key := c.Slot(); slot {
	case serviceSlot, identitySlot:
		a.Writes.add(slot, key)
	case watchSlot:
		a.Watches.resume(c, effect.DepID(key))
	}
}

func (a *consul) Settle(c *loop.Context) {
	a.sweepIdentities(c)
	a.queueLookup(c)
	a.write(c)
	a.audit(c)
	a.Registrations.pollChecks(c)
	a.Facts.read(c)
	a.Watches.poll(c)

	a.Registrations.notifyOwners(c)
	a.Watches.notifySubscribers(c)
	report := peer.ServerReport{Pending: a.Registrations.pending() + len(a.Identities.Revoking), Trouble: a.Registrations.Down.Text}
	c.Declare(c.Parent(), report)
	c.Publish(messages.ConsulStatus{Pending: report.Pending, Trouble: report.Trouble})
}

// set is a set that is iterated in sorted order.
type set[T ~string] map[T]bool

func (s set[T]) sorted() []T { return slices.Sorted(maps.Keys(s)) }

// take empties the set, and returns what it held.
func (s *set[T]) take() []T {
	if len(*s) == 0 {
		return nil
	}
	items := s.sorted()
	*s = set[T]{}
	return items
}
