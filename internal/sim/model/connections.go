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
	number   int // how many were open with it when it was made
	until    messages.Time
	disowned bool // whoever made it is gone, so nobody can count it
}

func (c *connections) open(now messages.Time) *connection {
	c.lingering = slices.DeleteFunc(c.lingering, func(l *connection) bool { return l.until <= now })
	c.busy++
	return &connection{number: c.busy + len(c.lingering)}
}

func (c *connections) close(line *connection, until messages.Time) {
	c.busy--
	if line.until = until; until != 0 {
		c.lingering = append(c.lingering, line)
	}
}

func (c *connections) disown() {
	for _, line := range c.lingering {
		line.disowned = true
	}
}

// Connections counts the slots in Consul that the current agent is to blame for.
func (w *World) Connections() int {
	n := w.connections.busy
	for _, line := range w.connections.lingering {
		if !line.disowned && line.until > w.now {
			n++
		}
	}
	return n
}

// DisownConnections leaves the cancelled queries so far out of Connections. It is
// for an actor that has lost count of them in a panic.
func (w *World) DisownConnections() { w.connections.disown() }
