package model

import (
	"slices"
	"time"

	"github.com/troupe/troupe/messages/effect"
)

// NodeStatus is what the servers believe of a node. It is empty if they do not know it.
type NodeStatus string

// The statuses.
const (
	NodeInitializing NodeStatus = "initializing"
	NodeReady        NodeStatus = "ready"
	NodeDown         NodeStatus = "down"
	NodeDisconnected NodeStatus = "disconnected" // silent, and with an allocation that may outlast that
)

// ServerNode is the node as the servers have it.
type ServerNode struct {
	Status  NodeStatus
	Facts   effect.RegisterNode
	Created uint64
	// updated says that it has reported on an allocation since it was last silent.
	updated bool
}

func (n ServerNode) silent() bool { return n.Status == NodeDown || n.Status == NodeDisconnected }

// authorised reports whether the node's token counts. A signed identity does even if the node is unknown.
func (m *Machine) authorised(state *ServerState) bool { return m.signed || state.Node.Status != "" }

func (m *Machine) registerNode(o *op, e effect.RegisterNode) effect.Result {
	n := &m.Nomad
	return m.callServer(o, ContactTimeout, func(s *Server) effect.Result {
		known := n.State.Node.Status != ""
		switch {
		case !m.reachesLeader(s):
			return e.Fail(errNoLeader)
		case e.As == effect.NodeIdentity && !m.authorised(n.State), e.As == effect.NodeSecret && !known,
			e.As == effect.Introduction && !n.Old && n.Strict && !m.IntroToken:
			return e.Fail(errDenied)
		}
		m.appendLog(func(state *ServerState) {
			if state.Node.Facts = e; !known {
				state.Node.Status, state.Node.Created = NodeInitializing, state.Index
			}
		})
		m.signed = !n.Old
		contact := effect.Contact{Servers: n.addresses(), Index: n.State.Index, Created: n.State.Node.Created}
		if n.State.Node.Status != NodeDown {
			m.expireAfter(n.TTL + n.Grace)
			contact.TTL = n.TTL
		}
		return contact
	})
}

func (m *Machine) heartbeat(o *op) effect.Result {
	n := &m.Nomad
	return m.callServer(o, ContactTimeout, func(s *Server) effect.Result {
		state, f := m.readLog(s, false)
		switch {
		case !f.OK():
			return o.effect.Fail(f)
		case !m.authorised(state):
			return o.effect.Fail(errDenied)
		case state.Node.Status == "":
			return o.effect.Fail(fault(effect.NotFound, "node not found"))
		}
		status := NodeReady
		if was := state.Node; was.Status == NodeDisconnected || was.Status == NodeInitializing && !was.updated && state.hasAlloc(ServerAlloc.Wanted) {
			status = NodeInitializing
		}
		switch changes := status != state.Node.Status; {
		case !m.reachesLeader(s) && changes:
			return o.effect.Fail(fault(effect.Unreachable, "leadership lost while committing log"))
		case changes:
			m.appendLog(func(state *ServerState) { state.Node.Status = status })
		}
		if m.reachesLeader(s) { // The timer of a deposed leader counts for nothing.
			m.expireAfter(n.TTL + n.Grace)
		}
		return effect.Contact{TTL: n.TTL, Servers: n.addresses()}
	})
}

// expireAfter sets the leader's timer for the node.
func (c *Cluster) expireAfter(d time.Duration) {
	n, at := &c.Nomad, c.now.Add(d)
	n.expiresAt = at
	c.After(d, func() {
		if n.expiresAt != at {
			return
		}
		n.expiresAt = 0
		c.appendLog(func(state *ServerState) {
			state.Node.Status, state.Node.updated = NodeDisconnected, false
			if !state.hasAlloc(func(a ServerAlloc) bool { return a.Wanted() && a.Disconnect }) {
				state.Node.Status = NodeDown
				clear(state.Services)
			}
		})
		c.After(c.latency()+n.Evaluation, c.giveUpAllocs)
	})
}

// PurgeNode makes the servers forget the node. There must be a leader.
func (c *Cluster) PurgeNode() {
	c.Nomad.expiresAt = 0
	c.appendLog(func(state *ServerState) {
		state.Node = ServerNode{}
		clear(state.Services)
	})
	c.giveUpAllocs()
}

// giveUpAllocs is what a scheduler does about a node that is silent or gone.
func (c *Cluster) giveUpAllocs() {
	state := c.Nomad.State
	if c.Nomad.leader == nil || state.Node.Status != "" && !state.Node.silent() {
		return
	}
	allocs := slices.DeleteFunc(state.Sorted(), func(a ServerAlloc) bool {
		return a.Remote || a.Over() || a.State == Unknown && a.Stop == "" && state.Node.Status == NodeDisconnected
	})
	for i := range allocs {
		if a := &allocs[i]; a.Disconnect && a.Stop == "" && state.Node.Status == NodeDisconnected {
			a.State = Unknown
		} else {
			a.State, a.Stop = Lost, "its node is down"
		}
	}
	c.Assign(allocs...)
}
