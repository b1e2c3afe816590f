package loop

import (
	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// Context is all that an actor can reach. It is valid during one call.
type Context struct {
	cell *cell
	from peer.Addr
	slot Slot
	// alarm is the earliest time that the current Settle has asked about.
	alarm messages.Time
}

// Now is the time of the current input.
func (c *Context) Now() messages.Time { return c.cell.loop.now }

// Node describes the machine. It must not be changed.
func (c *Context) Node() *messages.Node { return &c.cell.loop.node }

// SetNode replaces the description of the machine, and lets every actor settle on it.
func (c *Context) SetNode(node messages.Node) {
	c.cell.loop.node = node
	c.cell.loop.unsettleAll()
}

// Shutdown returns the shutdown that is under way. Its Mode is empty if there is none.
func (c *Context) Shutdown() command.Shutdown { return c.cell.loop.shutdown }

// SetShutdown begins or hastens a shutdown, and lets every actor settle on it. The loop
// holds it, so that no panic calls it off.
func (c *Context) SetShutdown(shutdown command.Shutdown) {
	c.cell.loop.shutdown = shutdown
	c.cell.loop.unsettleAll()
}

// Name is the name under which the actor was spawned.
func (c *Context) Name() string { return c.cell.name }

// Parent is the address of the actor's parent.
func (c *Context) Parent() peer.Addr { return c.cell.parent.addr }

// From is the sender of the current message, if that is an actor.
func (c *Context) From() peer.Addr { return c.from }

// By names the sender of the command that began this step, if one did. The step's events get it by themselves.
func (c *Context) By() string { return c.cell.loop.command.by }

// Child returns the address that a child has, or would have.
func (c *Context) Child(kind Kind, name string) peer.Addr {
	return ChildAddr(c.cell.addr, kind, name)
}

// Alive reports whether there is an actor at an address.
func (c *Context) Alive(addr peer.Addr) bool { return c.cell.loop.cells[addr] != nil }

// Spawn starts a child unless it is there already, and returns its address. A
// child takes no arguments: it reads its own records, and is told the rest.
func (c *Context) Spawn(kind Kind, name string) peer.Addr {
	addr := c.Child(kind, name)
	if !c.Alive(addr) {
		c.cell.loop.spawn(c.cell, kind, name)
	}
	return addr
}

// Stop stops a child and all below it. Their records stay.
func (c *Context) Stop(child peer.Addr) {
	if other := c.cell.loop.cells[child]; other != nil {
		c.cell.library.Stop(other.pid)
	}
}

// Erase stops a child and all below it, and deletes their records.
func (c *Context) Erase(child peer.Addr) {
	if other := c.cell.loop.cells[child]; other != nil {
		other.erased = true
		c.cell.library.Stop(other.pid)
	} else {
		c.cell.loop.ledger.erase(child)
	}
}

// Watch asks for a Gone when the other actor stops. Its restart is no stop. If it
// has stopped already, Watch returns false.
func (c *Context) Watch(addr peer.Addr) bool {
	other := c.cell.loop.cells[addr]
	if other != nil && !c.cell.watching[addr] {
		c.cell.watching[addr] = true
		c.cell.library.Watch(other.pid)
	}
	return other != nil
}

// Send sends a message once. It is lost if the receiver is not there, or panics.
func (c *Context) Send(to peer.Addr, m peer.Message) {
	if other := c.cell.loop.cells[to]; other != nil {
		c.cell.loop.post(other, envelope{from: c.cell.addr, message: m})
	}
}

// Declare sends a message that stays in force until the sender declares another of its
// type, or ends. A repeat is not sent, and each new incarnation of the receiver
// gets it again. Orders and reports travel this way, so no panic can lose one.
func (c *Context) Declare(to peer.Addr, m peer.Message) {
	l := c.cell.loop
	other := l.cells[to]
	if other == nil && !to.Shared() {
		return
	}
	c.cell.declaredTo[to] = true
	if l.declarations.declare(c.cell.addr, to, m) && other != nil && other.started {
		l.post(other, envelope{from: c.cell.addr, message: m})
	}
}

// HasDeclared reports whether the actor, in any incarnation, has declared something to a
// shared actor. That one holds on to what it last heard, so an actor that declares only
// on need must go on after a panic.
func (c *Context) HasDeclared(to peer.Addr) bool { return c.cell.declaredTo[to] }

// Notify sends the world a notice.
func (c *Context) Notify(n effect.Notice) { c.cell.loop.notify(c.cell.addr, n) }

// Publish sends the world the actor's status, if it differs from the last.
func (c *Context) Publish(status effect.Notice) {
	if !codec.Equal(c.cell.published, status) {
		c.cell.published = status
		c.Notify(status)
	}
}

// Reply answers the command that began this step, if one did and it has no answer
// yet. A success leaves the loop once all that the step saved is on disk.
func (c *Context) Reply(r command.Reply) {
	if command := &c.cell.loop.command; command.reply == nil {
		command.reply = &r
	}
}

// ReplyNow is a success for a command that leaves nothing to store.
func (c *Context) ReplyNow() {
	c.cell.loop.command.volatile = true
	c.Reply(command.Reply{})
}

// Refuse answers the command with a fault.
func (c *Context) Refuse(kind effect.FaultKind, text string) {
	c.Reply(command.Reply{Fault: effect.Fault{Kind: kind, Text: text}})
}
