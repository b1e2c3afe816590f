package loop

import (
	"errors"
	"net/url"
	"path"
	"strings"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// Actor is a state machine. It is a pointer to a plain struct whose exported
// fields are its whole state, so that a snapshot can carry it.
type Actor interface {
	// Receive takes note of one message.
	Receive(c *Context, m peer.Message)
	// Settle acts on the state once no message is left: it asks for what is due,
	// saves, and reports. It may be called at any time, so it must be idempotent.
	Settle(c *Context)
}

// Kind is a kind of actor.
type Kind struct {
	Name string
	New  func() Actor
}

const (
	// maxRank is more than the depth of the tree.
	maxRank = 7
	// maxSettles turns two actors that never agree into a panic, instead of a hang.
	maxSettles = 10_000
)

var (
	errInjected = errors.New("injected panic")
	errLivelock = errors.New("the actor does not come to rest")
)

// cell is one address in the tree. It is the library's actor, and outlasts the
// incarnations of the Actor inside it.
type cell struct {
	loop    *Loop
	kind    Kind
	name    string
	addr    peer.Addr
	parent  *cell
	rank    int
	pid     *actor.PID
	mailbox *mailbox
	library actor.Context
	panics  []messages.Time
	broken  bool // its restart budget is used up
	erased  bool // its records go when it has stopped

	actor       Actor // nil between incarnations and after the last
	context     Context
	incarnation uint64
	slots       map[Slot]*request
	watching    map[peer.Addr]bool
	declaredTo  map[peer.Addr]bool
	published   effect.Notice
	started     bool // it has had Started and the messages declared to it, or has its state from a snapshot

	unsettled   bool
	settles     int
	settledStep uint64
}

// childAddr escapes the name, so that no name can pass for a path or a record key.
// ChildAddr returns the address of an actor's child.
func ChildAddr(parent peer.Addr, kind Kind, name string) peer.Addr {
	addr := kind.Name
	if name != "" {
		addr += ":" + url.PathEscape(name)
	}
	if parent == "" {
		return peer.Addr(addr)
	}
	return parent + "/" + peer.Addr(addr)
}

// NameOf returns the name under which the actor at addr was spawned.
func NameOf(addr peer.Addr) string {
	_, escaped, _ := strings.Cut(path.Base(string(addr)), ":")
	name, _ := url.PathUnescape(escaped)
	return name
}

// IsKind reports whether addr is that of a named actor of a kind.
func IsKind(addr peer.Addr, kind Kind) bool {
	return strings.HasPrefix(path.Base(string(addr)), kind.Name+":")
}

// NameIn returns the name of the actor of a kind that is at an address or above it, or "".
func NameIn(addr peer.Addr, kind Kind) string {
	for segment := range strings.SplitSeq(string(addr), "/") {
		if strings.HasPrefix(segment, kind.Name+":") {
			return NameOf(peer.Addr(segment))
		}
	}
	return ""
}

func (l *Loop) spawn(parent *cell, kind Kind, name string) *cell {
	c := &cell{loop: l, kind: kind, name: name, parent: parent, rank: 1, mailbox: &mailbox{loop: l}}
	c.slots, c.watching, c.declaredTo = map[Slot]*request{}, map[peer.Addr]bool{}, map[peer.Addr]bool{}
	c.context.cell = c
	options := []actor.PropsOption{
		actor.WithMailbox(func() actor.Mailbox { return c.mailbox }),
		actor.WithSupervisor(l.actorSystem),
		actor.WithOnInit(func(library actor.Context) { c.library = library }),
	}
	var spawner actor.SpawnerContext
	if parent == nil {
		c.addr, spawner = ChildAddr("", kind, name), l.actorSystem.system.Root
		options = append(options, actor.WithGuardian(l.actorSystem))
	} else {
		c.addr, spawner = ChildAddr(parent.addr, kind, name), parent.library
		c.rank = min(parent.rank+1, maxRank)
	}
	if c.addr.Shared() {
		c.rank = 0
	}
	pid, err := spawner.SpawnNamed(actor.PropsFromProducer(c.incarnate, options...), path.Base(string(c.addr)))
	if err != nil {
		panic(err)
	}
	c.pid = pid
	l.cells[c.addr] = c
	return c
}

// incarnate is the library's producer. It runs on a spawn and on each restart.
func (c *cell) incarnate() actor.Actor {
	c.actor = c.kind.New()
	c.incarnation = c.loop.nextID()
	return c
}

// Receive implements the library's actor. No Actor runs on the library's own
// messages, so nothing can panic while it is stopping one.
func (c *cell) Receive(library actor.Context) {
	switch m := library.Message().(type) {
	case *envelope:
		c.deliver(m)
	case *actor.Started:
		c.start()
	case *actor.Restarting, *actor.Stopping:
		c.endIncarnation()
	case *actor.Stopped:
		c.remove()
	case *actor.Terminated:
		if who := peer.Addr(m.Who.Id); c.watching[who] {
			delete(c.watching, who)
			c.tellGone(who)
		}
	}
}

func (c *cell) start() {
	if c.started {
		return
	}
	c.started = true
	q := &c.loop.queues
	q.started.push(&envelope{to: c, message: peer.Started{}, only: c.incarnation})
	for _, d := range c.loop.declarations.to(c.addr) {
		q.started.push(&envelope{to: c, from: d.from, message: d.message, only: c.incarnation})
	}
}

func (c *cell) deliver(e *envelope) {
	l := c.loop
	if l.injected.After > 0 {
		if l.injected.After--; l.injected.After == 0 {
			if !l.injected.Late {
				panic(errInjected)
			}
			defer func() { panic(errInjected) }()
		}
	}
	c.context.from, c.context.slot = e.from, e.slot
	if e.message == nil {
		c.settle()
		return
	}
	if l.options.Trace != nil {
		l.options.Trace(e.from, c.addr, e.message)
	}
	c.unsettle()
	c.actor.Receive(&c.context, e.message)
}

func (c *cell) unsettle() {
	if !c.unsettled {
		c.unsettled = true
		c.loop.queues.unsettled[c.rank].push(c)
	}
}

func (c *cell) settle() {
	if c.settledStep != c.loop.steps {
		c.settledStep, c.settles = c.loop.steps, 0
	}
	if c.settles++; c.settles > maxSettles {
		panic(errLivelock)
	}
	c.context.alarm = 0
	c.actor.Settle(&c.context)
	if c.context.alarm != 0 {
		c.context.At(alarmSlot, c.context.alarm)
	} else {
		c.context.Cancel(alarmSlot)
	}
}

// endIncarnation drops all that the incarnation was waiting for or had declared.
// Effects with a lane run to their end, ahead of whatever its successor asks for.
func (c *cell) endIncarnation() {
	l := c.loop
	for _, r := range c.slots {
		if l.forget(r) && r.Unordered {
			l.queues.cancelled = append(l.queues.cancelled, r.ID)
		}
	}
	for addr := range c.watching {
		if other := l.cells[addr]; other != nil {
			c.library.Unwatch(other.pid)
		}
	}
	for addr := range c.declaredTo {
		delete(l.declarations[addr], c.addr)
		if !addr.Shared() {
			delete(c.declaredTo, addr)
		}
	}
	clear(c.watching)
	c.actor, c.published, c.started = nil, nil, false
}

func (c *cell) remove() {
	l := c.loop
	delete(l.cells, c.addr)
	if !c.addr.Shared() {
		for from := range l.declarations[c.addr] {
			delete(l.cells[from].declaredTo, c.addr)
		}
		delete(l.declarations, c.addr)
	}
	if c.erased {
		l.ledger.erase(c.addr)
	}
	if c.broken && c.parent != nil {
		c.parent.tellGone(c.addr)
	}
}

func (c *cell) tellGone(who peer.Addr) {
	q := &c.loop.queues
	q.gone = append(q.gone, &envelope{to: c, from: who, message: peer.Gone{Who: who}})
}
