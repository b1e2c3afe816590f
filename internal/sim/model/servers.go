package model

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// These are the conditions that only a Nomad server has, besides Up and Down.
const (
	Silent   Condition = "silent"   // it is cut off from the node, whose calls time out
	Isolated Condition = "isolated" // it is cut off from the other servers, and answers from what it has
)

// Nomad is a cluster of Nomad's servers with ACLs on, and with at most one simulated node.
type Nomad struct {
	Servers []*Server
	// State is the end of the log, which the leader has. It is replaced, and never changed.
	State *ServerState

	// Old makes them Nomad 1.6, and not 1.11. Strict makes 1.11 demand an introduction token.
	Old, Strict bool
	// A node is given up after TTL and Grace, or FailoverTTL after an election.
	TTL, Grace, FailoverTTL time.Duration
	// Election is how long they are without a leader, and Lease how long one that is isolated believes that it leads.
	Election, Lease time.Duration
	// Evaluation is how long a scheduler takes to deal with a node that they have given up.
	Evaluation time.Duration
	// WatchTime is how long they hold a query that has no news.
	WatchTime time.Duration

	// Changed, if set, is called after each change of State and each election. It must not make one itself.
	Changed func()
	// MisledAt is when a deposed leader last gave an answer that was out of date.
	MisledAt messages.Time
	// Recorded holds the allocations whose end a report of the node has ever brought into the log.
	Recorded map[messages.AllocID]bool

	leader    *Server
	electing  bool
	expiresAt messages.Time // of the node's heartbeat timer; 0 if it has none
}

// Server is one of Nomad's servers.
type Server struct {
	Address   string
	Condition Condition
	// Lag is how much later than usual it learns of a change.
	Lag time.Duration

	state      *ServerState
	leadsUntil messages.Time // in its own belief
	upSince    messages.Time // and with a leader
}

// ServerState is what the servers' log has led to, at one index.
type ServerState struct {
	// AllocIndex is that of the last change to any allocation.
	Index, AllocIndex uint64

	Node     ServerNode
	Allocs   map[messages.AllocID]ServerAlloc
	Services map[string]messages.Endpoint // the built-in ones, by id
}

func newNomad() Nomad {
	return Nomad{
		State: &ServerState{Index: 1, AllocIndex: 1, Allocs: map[messages.AllocID]ServerAlloc{}, Services: map[string]messages.Endpoint{}},
		TTL:   10 * time.Second, Grace: 10 * time.Second, FailoverTTL: 5 * time.Minute,
		Election: time.Second, Lease: 2 * time.Second, WatchTime: 2 * time.Minute, Recorded: map[messages.AllocID]bool{},
	}
}

// StartServers starts so many servers, the first as their leader, and returns their addresses.
func (c *Cluster) StartServers(count int) []string {
	n := &c.Nomad
	for i := range count {
		n.Servers = append(n.Servers, &Server{Address: fmt.Sprintf("s%d:4647", i+1), Condition: Up, state: n.State, upSince: c.now})
	}
	n.leader = n.Servers[0]
	return n.addresses()
}

func (n *Nomad) addresses() (all []string) {
	for _, s := range n.Servers {
		all = append(all, s.Address)
	}
	return all
}

// Leader returns the server that leads, or nil.
func (n *Nomad) Leader() *Server { return n.leader }

// Serves reports whether a server has been able to answer the node's every call since a time.
func (n *Nomad) Serves(s *Server, since messages.Time) bool {
	return n.leader != nil && s.Condition == Up && s.upSince <= since
}

func (s *Server) votes() bool { return s.Condition == Up || s.Condition == Silent }

// SetServer changes the condition of a server. The others elect a leader if they need one and are enough.
func (c *Cluster) SetServer(s *Server, condition Condition) {
	n := &c.Nomad
	if s.Condition == condition {
		return
	}
	s.Condition, s.upSince, s.leadsUntil = condition, c.now, 0
	if condition == Isolated && s == n.leader {
		s.leadsUntil = c.now.Add(n.Lease)
	}
	for _, m := range c.machines {
		if condition == Down && m.link != nil && m.link.server == s {
			m.link = nil
		}
	}
	if voters := n.voters(); len(voters) == 0 || !slices.Contains(voters, n.leader) {
		c.Depose()
	}
	c.replicate(s)
	c.wakeAll()
}

// voters lists the servers that reach each other, if they are a majority.
func (n *Nomad) voters() []*Server {
	voters := slices.DeleteFunc(slices.Clone(n.Servers), func(s *Server) bool { return !s.votes() })
	if 2*len(voters) <= len(n.Servers) {
		return nil
	}
	return voters
}

// Depose begins an election.
func (c *Cluster) Depose() {
	n := &c.Nomad
	if n.leader, n.expiresAt = nil, 0; n.electing {
		return
	}
	n.electing = true
	c.After(n.Election, func() {
		voters := n.voters()
		if n.electing = false; len(voters) == 0 {
			return
		}
		n.leader = voters[c.random.IntN(len(voters))]
		n.leader.state = n.State
		for _, s := range n.Servers {
			s.upSince = c.now
		}
		if status := n.State.Node.Status; status != "" && status != NodeDown {
			c.expireAfter(n.FailoverTTL)
		}
		c.giveUpAllocs()
		c.changed()
	})
}

// healServers ends every fault of the servers.
func (c *Cluster) healServers() {
	for _, s := range c.Nomad.Servers {
		c.SetLag(s, 0)
		c.SetServer(s, Up)
	}
}

// SetLag makes a follower learn of each change so much later.
func (c *Cluster) SetLag(s *Server, lag time.Duration) {
	s.Lag = lag
	c.replicate(s)
}

// WipeServers gives the servers a new log, which has got to index without a word of the node or of any allocation.
func (c *Cluster) WipeServers(index uint64) {
	state := newNomad().State
	state.Index = index
	for _, m := range c.machines {
		m.signed = false
		m.BreakLink()
	}
	c.replaceState(state)
}

// RestoreServers restores a snapshot. As in Raft, the log goes on above both its own end and the snapshot's.
func (c *Cluster) RestoreServers(snapshot ServerState) {
	snapshot.Index = max(snapshot.Index, c.Nomad.State.Index) + 1
	c.replaceState(&snapshot)
}

func (c *Cluster) replaceState(state *ServerState) {
	c.Nomad.State, c.Nomad.expiresAt = state, 0
	for _, s := range c.Nomad.Servers {
		s.state = state
	}
	c.changed()
}

// appendLog appends a change to the log. There must be a leader.
func (c *Cluster) appendLog(change func(*ServerState)) {
	n := &c.Nomad
	next := *n.State
	next.Index, next.Allocs, next.Services = next.Index+1, maps.Clone(next.Allocs), maps.Clone(next.Services)
	change(&next)
	n.State, n.leader.state = &next, &next
	for _, s := range n.Servers {
		c.replicate(s)
	}
	c.changed()
}

func (c *Cluster) changed() {
	if c.After(0, c.wakeAll); c.Nomad.Changed != nil {
		c.Nomad.Changed()
	}
}

// replicate sends a server the present state.
func (c *Cluster) replicate(s *Server) {
	if state := c.Nomad.State; s.state != state && s.votes() {
		c.After(c.latency()+s.Lag, func() {
			if s.votes() && state.Index > s.state.Index {
				s.state = state
				c.wakeAll()
			}
		})
	}
}

// link is a node's connection to a server.
type link struct{ server *Server }

// BreakLink ends the node's connection, and with it the calls in flight.
func (m *Machine) BreakLink() {
	if m.link != nil {
		m.link.server.upSince = m.now
	}
	m.link = nil
	m.wake()
}

// Linked returns the server that the node is connected to, or nil.
func (m *Machine) Linked() *Server {
	if m.link == nil {
		return nil
	}
	return m.link.server
}

// How long the live world waits for a server.
const (
	ContactTimeout = 4 * time.Second
	callTimeout    = 30 * time.Second
)

var (
	errTimeout  = fault(effect.Unreachable, "it did not answer in time")
	errNoLeader = fault(effect.Unreachable, "No cluster leader")
	errDenied   = fault(effect.Denied, "Permission denied")
)

// within is until, for a limited time. After that, the effect fails.
func (m *Machine) within(o *op, timeout time.Duration, retry func() effect.Result) effect.Result {
	deadline := m.now.Add(timeout)
	result := o.until(func() effect.Result {
		result := retry()
		if result == nil && m.now >= deadline {
			return o.effect.Fail(errTimeout)
		}
		return result
	})
	if result == nil {
		m.After(timeout, m.wake)
	}
	return result
}

func (m *Machine) connect(o *op, e effect.Connect) effect.Result {
	m.link = nil
	m.wake()
	i := slices.Index(m.Nomad.addresses(), e.Server)
	if i < 0 || m.Nomad.Servers[i].Condition == Down {
		return effect.Done{Fault: fault(effect.Unreachable, "connection refused")}
	}
	if m.Nomad.Servers[i].Condition == Silent {
		return m.within(o, ContactTimeout, func() effect.Result { return nil })
	}
	m.link = &link{m.Nomad.Servers[i]}
	return effect.Done{}
}

// callServer is a call on the node's connection. serve gives the server's answer, or nil while that holds the query.
// A server that is Silent gets the call, and gives its answer, once that has ended.
func (m *Machine) callServer(o *op, timeout time.Duration, serve func(*Server) effect.Result) effect.Result {
	on := m.link
	if on == nil {
		return o.effect.Fail(fault(effect.Unreachable, "it closed the connection"))
	}
	return m.within(o, timeout, func() effect.Result {
		switch {
		case m.link != on:
			return o.effect.Fail(fault(effect.Unreachable, "it closed the connection"))
		case on.server.Condition == Silent:
			return nil
		}
		return serve(on.server)
	})
}

// readLog returns the state that a server answers from. Unless a stale one will do, that is the leader's.
func (m *Machine) readLog(s *Server, stale bool) (*ServerState, effect.Fault) {
	switch n := &m.Nomad; {
	case stale:
		return s.state, effect.Fault{}
	case m.now < s.leadsUntil:
		if s.state != n.State {
			n.MisledAt = m.now
		}
		return s.state, effect.Fault{}
	case !m.reachesLeader(s):
		return nil, errNoLeader
	default:
		return n.State, effect.Fault{}
	}
}

func (m *Machine) reachesLeader(s *Server) bool { return s.votes() && m.Nomad.leader != nil }

// queryServer is a read in the node's name. With an index, any server holds it until the answer has a higher one, or until wait has passed.
func (m *Machine) queryServer(o *op, index uint64, wait time.Duration, answer func(*ServerState) (effect.Result, uint64)) effect.Result {
	end, authorised := m.now.Add(wait), false
	result := m.callServer(o, wait+callTimeout, func(s *Server) effect.Result {
		state, f := m.readLog(s, index > 0)
		if !f.OK() {
			return o.effect.Fail(f)
		}
		if authorised = authorised || m.authorised(state); !authorised {
			return o.effect.Fail(errDenied)
		}
		if result, at := answer(state); at > index || m.now >= end {
			return result
		}
		return nil
	})
	if result == nil {
		m.After(wait, m.wake)
	}
	return result
}

// callLeader is a call in the node's name that only the leader can serve.
func (m *Machine) callLeader(o *op, serve func() effect.Result) effect.Result {
	return m.callServer(o, callTimeout, func(s *Server) effect.Result {
		switch {
		case !m.reachesLeader(s):
			return o.effect.Fail(errNoLeader)
		case !m.authorised(m.Nomad.State):
			return o.effect.Fail(errDenied)
		}
		return serve()
	})
}
