// Package socketproxy is the actor that keeps one of an allocation's Consul
// sockets listening. The bytes never pass through it.
package socketproxy

import (
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// Kind makes socket proxies. One is named after its socket.
var Kind = loop.Kind{Name: "socket", New: func() loop.Actor { return new(proxy) }}

const (
	slot loop.Slot = "socket"

	grace = 3 * time.Second
	// settled is how long a listener must have lasted for its backoff to start over.
	settled = time.Minute
)

var backoff = loop.Backoff{First: 100 * time.Millisecond, Max: 5 * time.Second}

type phase string

const (
	opening   phase = "opening"   // nothing is known to listen
	listening phase = "listening" // connections reach Consul
	closing   phase = "closing"   // connections have grace to end, and nothing opens again
	closed    phase = "closed"
)

// Chart holds every move of a socket proxy.
var Chart = loop.Chart[phase]{
	opening:   {listening, closing},
	listening: {opening, closing},
	closing:   {closed},
}

// proxy keeps no record: a listener ends with the agent, and opening one that is
// there changes nothing.
type proxy struct {
	Order peer.SocketOrder
	Phase phase
	Since messages.Time // of the listener
	Fault effect.Fault
	Retry loop.Retry
}

func (p *proxy) Receive(c *loop.Context, m peer.Message) {
	switch m := m.(type) {
	case peer.Started:
		p.Phase = opening
	case peer.SocketOrder:
		p.Order = m
	case effect.Done:
		p.onDone(c, m.Fault)
	case effect.SocketClosed:
		if Chart.Move(&p.Phase, closed); m.Cut > 0 {
			p.warn(c, fmt.Sprintf("%d connections were still open after %s, and were cut", m.Cut, grace))
		}
	}
}

func (p *proxy) onDone(c *loop.Context, fault effect.Fault) {
	if p.Phase == opening && fault.OK() {
		Chart.Move(&p.Phase, listening)
		p.Since, p.Fault = c.Now(), effect.Fault{}
		return
	}
	if p.Phase == listening && c.Now().Sub(p.Since) > settled {
		p.Retry = loop.Retry{}
	}
	if fault != p.Fault && fault.Kind != effect.Fatal {
		p.warn(c, "listening again after a delay: "+fault.Text)
	}
	Chart.Move(&p.Phase, opening)
	p.Fault = fault
	p.Retry.Fail(c, backoff)
}

func (p *proxy) Settle(c *loop.Context) {
	socket := p.Order.Socket
	switch {
	case socket.Alloc == "":
		return
	case p.Phase == closing, p.Phase == closed:
	case p.Order.Close:
		// An OpenSocket in flight would overtake the close, so it ends first.
		if p.Phase == listening || !c.Busy(slot) {
			Chart.Move(&p.Phase, closing)
			c.Do(slot, effect.CloseSocket{Socket: socket, Grace: grace})
		}
	case p.Phase == listening && !c.Busy(slot):
		c.Do(slot, effect.WatchSocket{Socket: socket})
	case p.Phase == opening && p.Fault.Kind != effect.Fatal && p.Retry.Due(c, slot):
		c.Do(slot, effect.OpenSocket{Socket: socket})
	}
	c.Declare(c.Parent(), peer.SocketReport{Listening: p.Phase == listening, Closed: p.Phase == closed, Fault: p.Fault})
}

func (p *proxy) warn(c *loop.Context, text string) {
	c.Notify(p.Order.Placement.Event(c.Now(), messages.EventWarning, string(p.Order.Socket.Kind)+": "+text))
}
