package loop

import (
	"container/heap"
	"strings"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// Slot is a name under which an actor waits for one result or one timer. A new
// request in a slot replaces the old one, whose answer the actor never sees.
type Slot string

// For returns the slot for one of many things, such as one service.
func (s Slot) For(key string) Slot { return s + " " + Slot(key) }

// request is an effect or a timer that an actor waits for.
type request struct {
	ID        uint64
	Slot      Slot
	Due       messages.Time `json:",omitempty"` // set for a timer
	Unordered bool          `json:",omitempty"` // an effect with no lane
	Held      bool          `json:",omitempty"` // an effect that waits for the disk

	owner *cell // nil for the ledger's timer
	index int   // in the heap
}

type requests struct {
	byID   map[uint64]*request
	timers timers
}

// NextTimer returns the input of the earliest timer. The caller passes it to Step
// once its At has come, if no other input has come first.
func (l *Loop) NextTimer() (Input, bool) {
	if len(l.requests.timers) == 0 {
		return Input{}, false
	}
	r := l.requests.timers[0]
	in := Input{At: r.Due, Request: r.ID, To: peer.NodeAddr, Message: peer.Timer{Slot: string(r.Slot)}}
	if r.owner != nil {
		in.To, in.Incarnation = r.owner.addr, r.owner.incarnation
	}
	return in, true
}

func (l *Loop) remember(r *request) {
	l.requests.byID[r.ID] = r
	if r.Due != 0 {
		heap.Push(&l.requests.timers, r)
	}
	if r.owner != nil {
		r.owner.slots[r.Slot] = r
	}
}

// forget drops a request, and reports whether the world is working on it.
func (l *Loop) forget(r *request) bool {
	delete(l.requests.byID, r.ID)
	if r.owner != nil {
		delete(r.owner.slots, r.Slot)
	}
	if r.Due != 0 {
		heap.Remove(&l.requests.timers, r.index)
	}
	return r.Due == 0 && !r.Held
}

// answer delivers a result, a Progress or a Timer to whoever still waits for it.
// Ids are never reused, so an earlier incarnation's answer finds nobody.
func (l *Loop) answer(in Input) {
	if result, ok := in.Message.(effect.Result); ok && in.Request == l.ledger.Request {
		l.committed(result.Failure())
		return
	}
	r := l.requests.byID[in.Request]
	if r == nil {
		return
	}
	if _, more := in.Message.(effect.Progress); !more {
		l.forget(r)
	}
	if r.owner == nil {
		l.ledger.BackingOff, l.ledger.Gathering = false, 0
		return
	}
	l.post(r.owner, envelope{slot: r.Slot, message: in.Message})
}

// Split undoes For.
func (s Slot) Split() (Slot, string) {
	name, key, _ := strings.Cut(string(s), " ")
	return Slot(name), key
}

// timers is a heap. Timers that are due together fire in the order they were set.
type timers []*request

func (t timers) Len() int { return len(t) }

func (t timers) Less(i, j int) bool {
	return t[i].Due < t[j].Due || t[i].Due == t[j].Due && t[i].ID < t[j].ID
}

func (t timers) Swap(i, j int) {
	t[i], t[j] = t[j], t[i]
	t[i].index, t[j].index = i, j
}

func (t *timers) Push(x any) {
	r, _ := x.(*request)
	r.index = len(*t)
	*t = append(*t, r)
}

func (t *timers) Pop() any {
	last := len(*t) - 1
	r := (*t)[last]
	(*t)[last] = nil
	*t = (*t)[:last]
	return r
}
