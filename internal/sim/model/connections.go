package model

import (
	"slices"

	"github.com/troupe/troupe/messages"
)

// connections counts the node's connections as Consul does: a blocking query that
// was cancelled keeps its slot until its wait ends.
type connections struct {
	busy      int
	lingering []*connection
}

type connection struct {
	number   int // how many were open, with this one, when it was made
	until    messages.Time
	orphaned bool // the agent or actor that made it is gone, so it does not count against the budget
}

func (c *connections) open(now messages.Time) *connection {
	c.lingering = slices.DeleteFunc(c.lingering, func(l *connection) bool { return l.until <= now })
	c.busy++
	return &connection{number: c.busy + len(c.lingering)}
}

func (c *connections) close(conn *connection, until messages.Time) {
	c.busy--
	if conn.until = until; until != 0 {
		c.lingering = append(c.lingering, conn)
	}
}

// Connections counts the connections to Consul that the current agent holds, cancelled queries included.
func (m *Machine) Connections() int {
	n := m.connections.busy
	for _, conn := range m.connections.lingering {
		if !conn.orphaned && conn.until > m.now {
			n++
		}
	}
	return n
}

// OrphanConnections leaves the cancelled queries so far out of Connections. It is
// for an actor that has lost count of them in a panic.
func (m *Machine) OrphanConnections() {
	for _, conn := range m.connections.lingering {
		conn.orphaned = true
	}
}
