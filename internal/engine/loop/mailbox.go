package loop

import (
	"cmp"
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// envelope is what the library carries to an actor. One without a message asks
// the actor to settle.
type envelope struct {
	to      *cell
	from    peer.Addr
	slot    Slot
	message peer.Message
	// only, if set, is the one incarnation that the envelope is for.
	only uint64
}

// fifo is a first-in, first-out queue that keeps its memory.
type fifo[T any] struct {
	items []T
	head  int
}

func (q *fifo[T]) push(item T) { q.items = append(q.items, item) }

func (q *fifo[T]) pop() (item T, ok bool) {
	if q.head == len(q.items) {
		return item, false
	}
	item = q.items[q.head]
	if q.head++; q.head == len(q.items) {
		clear(q.items)
		q.items, q.head = q.items[:0], 0
	}
	return item, true
}

// queues are shared by all mailboxes, in order of precedence. Because the
// library's own messages go first, a stop or a restart is complete before any
// actor runs again, and no mailbox ever has to be suspended.
type queues struct {
	system  fifo[func()]
	started fifo[*envelope]
	user    fifo[*envelope]
	// unsettled holds the actors that have had messages, by rank. The highest rank
	// settles first, so a parent decides on its children's latest reports.
	unsettled [maxRank + 1]fifo[*cell]

	// These pile up while the library stops actors, in an order that depends on
	// its own history. They are sorted, so that a restored tree behaves the same.
	gone      []*envelope
	cancelled []uint64
}

// mailbox implements actor.Mailbox on the loop's queues.
type mailbox struct {
	loop    *Loop
	invoker actor.MessageInvoker
}

func (m *mailbox) PostUserMessage(message any) {
	if e, ok := message.(*envelope); ok {
		m.loop.queues.user.push(e)
	}
}

func (m *mailbox) PostSystemMessage(message any) {
	switch message.(type) {
	case *actor.SuspendMailbox, *actor.ResumeMailbox:
	default:
		m.loop.queues.system.push(func() { m.invoker.InvokeSystemMessage(message) })
	}
}

func (m *mailbox) RegisterHandlers(invoker actor.MessageInvoker, _ actor.Dispatcher) {
	m.invoker = invoker
}

func (m *mailbox) Start()                {}
func (m *mailbox) UserMessageCount() int { return 0 }

func (l *Loop) post(to *cell, e envelope) {
	e.to = to
	l.actorSystem.system.Root.Send(to.pid, &e)
}

func (l *Loop) runUntilQuiet() {
	for {
		l.runSystemMessages()
		e, ok := l.queues.next()
		if !ok {
			return
		}
		if e.to.actor != nil && (e.only == 0 || e.only == e.to.incarnation) {
			l.invoke(e)
		}
	}
}

func (q *queues) next() (*envelope, bool) {
	if e, ok := q.started.pop(); ok {
		return e, true
	}
	if e, ok := q.user.pop(); ok {
		return e, true
	}
	for rank := maxRank; rank >= 0; rank-- {
		if c, ok := q.unsettled[rank].pop(); ok {
			c.unsettled = false
			return &envelope{to: c}, true
		}
	}
	return nil, false
}

func (l *Loop) runSystemMessages() {
	q := &l.queues
	for deliver, ok := q.system.pop(); ok; deliver, ok = q.system.pop() {
		deliver()
	}
	slices.SortFunc(q.gone, func(a, b *envelope) int {
		return cmp.Or(cmp.Compare(a.from, b.from), cmp.Compare(a.to.addr, b.to.addr))
	})
	for _, e := range q.gone {
		q.user.push(e)
	}
	slices.Sort(q.cancelled)
	for _, id := range q.cancelled {
		l.notify(peer.NodeAddr, effect.Cancel{Request: id})
	}
	q.gone, q.cancelled = nil, nil
}

// invoke hands one envelope to the library, and a panic to the actor's supervisor.
func (l *Loop) invoke(e *envelope) {
	invoker := e.to.mailbox.invoker
	defer func() {
		reason := recover()
		if reason == nil {
			return
		}
		var stack []byte
		if reason != errInjected { //nolint:errorlint // it is the very value that was thrown
			stack = debug.Stack()
		}
		text := fmt.Sprint(reason)
		if l.options.Panic != nil {
			l.options.Panic(e.to.addr, text, stack)
		}
		l.command.panicked = true
		l.notify(e.to.addr, messages.Event{At: l.now, Type: messages.EventPanic, Text: fmt.Sprintf("%s: %s", e.to.addr, text)})
		invoker.EscalateFailure(text, nil)
	}()
	invoker.InvokeUserMessage(e)
}
