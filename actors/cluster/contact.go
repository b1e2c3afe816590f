package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/messages/command"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

const (
	minTTL = time.Second
	// startGrace is how long a new agent may look for a server before any StopAfter applies.
	startGrace = 10 * time.Second
)

// credentials are tried in turn. A node that the servers do not know must begin with the last.
var credentials = []effect.NodeCredential{effect.NodeIdentity, effect.NodeSecret, effect.Introduction}

// contact is the state of the connection, the registration and the heartbeats. They share one slot.
type contact struct {
	Server    string
	Connected bool
	// Ready says that this server has answered the latest heartbeat. No other request is made until then.
	Ready   bool
	Retry   loop.Retry
	Trouble string

	// Registered is what the servers have, and Registering what is on its way.
	Registered, Registering *effect.RegisterNode
	IndexBefore             uint64 // the highest that the node had seen when it sent Registering
	Credential, Denials     int
	RegisterRetry           loop.Retry
	Refusal                 string

	AskedAt, HeartbeatAt messages.Time
	// AnsweredAt is when the latest heartbeat was answered. From ExpiresAt on, the servers may hold the node to be down.
	AnsweredAt, ExpiresAt messages.Time
	GraceEnds             messages.Time

	// Beats counts the heartbeats. Known are the latest through which the servers have kept one record of the node.
	Beats int
	Known beats
}

// beats is a range of heartbeats, by their numbers.
type beats struct{ First, Last int }

func (a *cluster) startContact(c *loop.Context) {
	a.addSources(c)
	servers := a.servers(c)
	a.Contact = contact{Server: servers[c.IntN(len(servers))], AnsweredAt: cmp.Or(a.Record.LastContact, c.Now()), GraceEnds: c.Now().Add(startGrace)}
	if !a.Record.Registered {
		a.Contact.Credential = len(credentials) - 1
	}
}

// servers lists the configured addresses and those that the node has learned.
func (a *cluster) servers(c *loop.Context) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.Node().Servers, a.Record.Servers))))
}

func (a *cluster) keepContact(c *loop.Context) {
	k := &a.Contact
	facts, complete := a.readFacts(c)
	switch {
	case !k.Retry.Due(c, contactSlot):
	case !k.Connected:
		c.Do(contactSlot, effect.Connect{Server: k.Server})
	case k.Registered != nil && c.Passed(k.HeartbeatAt):
		k.AskedAt, k.Beats = c.Now(), k.Beats+1
		c.Do(contactSlot, effect.Heartbeat{})
	case complete && (k.Registered == nil || a.List.Doubtful || !codec.Equal(facts, *k.Registered)) && c.Passed(k.RegisterRetry.At):
		request := facts
		request.As, k.Registering, k.IndexBefore = credentials[k.Credential], &facts, a.Record.Index
		c.Do(contactSlot, request)
	}
}

func (a *cluster) onConnected(c *loop.Context, fault effect.Fault) {
	if a.Contact.Connected = fault.OK(); !fault.OK() {
		a.failOver(c, fault)
	}
}

// failOver moves on to the next server. It backs off only once each has had its chance.
func (a *cluster) failOver(c *loop.Context, fault effect.Fault) {
	k, servers := &a.Contact, a.servers(c)
	trouble := fmt.Sprintf("server %s: %s", k.Server, fault.Text)
	if k.Retry.Failures++; k.Retry.Failures >= len(servers) {
		k.Retry.At = c.Now().Add(c.Delay(backoff, k.Retry.Failures/len(servers)))
		if k.Trouble == "" {
			k.Trouble = "no server answers; " + trouble
			c.Notify(messages.Event{At: c.Now(), Type: messages.EventWarning, Text: k.Trouble + "; tasks go on"})
		}
	}
	k.Server = servers[(slices.Index(servers, k.Server)+1)%len(servers)]
	k.Connected, k.HeartbeatAt = false, 0
	a.loseContact(c)
}

func (a *cluster) loseContact(c *loop.Context) {
	if a.List.Doubtful, a.List.Confirmed = false, 0; a.Contact.Ready {
		a.Contact.Ready, a.List.AskLeader = false, true
		c.Cancel(listSlot)
		a.touchAll()
	}
}

func (a *cluster) onContact(c *loop.Context, m effect.Contact) {
	k := &a.Contact
	facts := k.Registering
	switch k.Registering = nil; {
	case m.Temporary(), facts == nil && (m.Kind == effect.Failed || m.Kind == effect.Fatal):
		if facts != nil && k.Registered != nil { // Deposed leaders answer heartbeats, which end the other backoff.
			k.RegisterRetry.Fail(c, backoff)
		}
		a.failOver(c, m.Fault)
	case facts != nil:
		a.onRegistered(c, facts, m)
	case !m.OK():
		k.Registered, k.ExpiresAt = nil, 0
		k.Trouble = "the servers do not know this node: " + m.Text
		k.Retry.Fail(c, backoff)
		a.loseContact(c)
	default:
		a.onHeartbeat(c, m)
	}
	if len(m.Servers) > 0 {
		a.Record.Servers = m.Servers
	}
}

func (a *cluster) onRegistered(c *loop.Context, facts *effect.RegisterNode, m effect.Contact) {
	k := &a.Contact
	if m.OK() {
		if k.Registered == nil {
			k.HeartbeatAt = 0
		}
		a.onWritten(c, m)
		k.Registered, a.Record.Registered = facts, true
		k.Credential, k.Denials, k.RegisterRetry, k.Refusal = 0, 0, loop.Retry{}, ""
		return
	}
	// Versions differ in how they refuse a credential, so the next is tried after any refusal.
	k.Credential = (k.Credential + 1) % len(credentials)
	if k.Denials++; k.Denials%len(credentials) != 0 {
		return
	}
	k.RegisterRetry.Fail(c, loop.DefaultBackoff)
	if k.Trouble = ""; k.Refusal == "" {
		k.Refusal = "the servers refuse to register this node: " + m.Text
		if m.Kind == effect.Denied {
			k.Refusal += "; from Nomad 1.11 on, they may want an introduction token, as cluster.intro_token_file"
		}
		c.Notify(messages.Event{At: c.Now(), Type: messages.EventWarning, Text: k.Refusal})
	}
}

func (a *cluster) onHeartbeat(c *loop.Context, m effect.Contact) {
	k, ttl := &a.Contact, max(m.TTL, minTTL)
	if k.Known.Last = k.Beats; !k.Ready {
		k.Known.First = k.Beats
		c.Notify(messages.Event{At: c.Now(), Type: messages.EventCluster, Text: "in contact with server " + k.Server})
		a.List.Retry, a.Fetch.Retry, a.Updates.Retry, a.Services.Retry = loop.Retry{}, loop.Retry{}, loop.Retry{}, loop.Retry{}
		a.touchAll()
	}
	if c.Now() >= k.ExpiresAt {
		a.resync(c)
	}
	k.Ready, k.Retry, k.Trouble = true, loop.Retry{}, ""
	k.AnsweredAt, k.ExpiresAt, k.HeartbeatAt = c.Now(), k.AskedAt.Add(ttl), c.Now().Add(ttl/2+c.UpTo(ttl/6))
	if a.Record.LastContact = 0; len(a.Timed) > 0 {
		a.Record.LastContact = c.Now()
	}
}

// resync follows a silence in which the servers may have given the node up. They have then dropped its
// services, and wait for the state of its allocations. First it learns which of those are still wanted.
func (a *cluster) resync(c *loop.Context) {
	c.Cancel(listSlot)
	a.List.Current, a.List.AskLeader, a.Updates.Awaited = false, true, true
	for _, e := range a.Allocs { // in any order
		e.Sent, e.Sending, e.Services.Registered, e.Services.Registering = nil, nil, nil, nil
	}
	a.touchAll()
}

// stopTimedOut stops the allocations whose jobs ask for that when no server has answered for some time.
func (a *cluster) stopTimedOut(c *loop.Context) {
	k := &a.Contact
	// An agent that has been suspended first gets the answer to its next heartbeat.
	if len(a.Timed) == 0 || k.Ready || !c.Passed(max(k.ExpiresAt, k.GraceEnds)) {
		return
	}
	for _, id := range a.Timed.first(len(a.Timed)) {
		e := a.Allocs[id]
		if after := e.Record.StopAfter; c.Passed(k.AnsweredAt.Add(after)) {
			cause := fmt.Sprintf("no server has answered for %s, after which its job wants it stopped", after)
			e.send(c, id, command.StopAlloc{ForJob: command.ForJob{Job: e.Record.Job}, Alloc: id, Cause: cause})
		}
	}
}
