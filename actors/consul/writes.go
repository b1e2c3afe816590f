package consul

import (
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages/effect"
)

// writers is how many connections writes may use. No watch can take them.
const writers = 4

// Each service and each identity has one slot, for its write or for its backoff.
// So one that keeps failing holds no other up.
const (
	serviceSlot  loop.Slot = "service"
	identitySlot loop.Slot = "identity"
)

var writeBackoff = loop.Backoff{First: 200 * time.Millisecond, Max: 15 * time.Second}

// writes is the queue of services and tokens that may need a write. What to write is decided
// when their turn comes, so changes merge while they wait.
type writes struct {
	Queue    []queuedWrite
	Queued   map[loop.Slot]bool
	InFlight int
}

type queuedWrite struct {
	Slot loop.Slot
	Key  string
}

func (w *writes) add(slot loop.Slot, key string) {
	if !w.Queued[slot.For(key)] {
		w.Queued[slot.For(key)] = true
		w.Queue = append(w.Queue, queuedWrite{slot, key})
	}
}

func (a *consul) write(c *loop.Context) {
	for w := &a.Writes; w.InFlight < writers && len(w.Queue) > 0; {
		next := w.Queue[0]
		slot := next.Slot.For(next.Key)
		w.Queue = w.Queue[1:]
		delete(w.Queued, slot)
		if c.Busy(slot) { // it is queued again when its result or its timer comes
			continue
		}
		switch next.Slot {
		case serviceSlot:
			a.writeService(c, next.Key)
		case identitySlot:
			a.writeIdentity(c, next.Key)
		case lookupSlot:
			a.Lookups.ask(c)
		}
		if c.Doing(slot) {
			w.InFlight++
		}
	}
}

func (a *consul) onWritten(c *loop.Context, fault effect.Fault) {
	a.Writes.InFlight--
	slot, key := c.Slot()
	var failures int
	if slot == serviceSlot {
		failures = a.onServiceWritten(c, key, fault)
	} else {
		failures = a.onIdentityWritten(c, key, fault)
	}
	if failures > 0 {
		c.After(slot.For(key), c.Delay(writeBackoff, failures))
	} else {
		a.Writes.add(slot, key)
	}
}

// retryNow cancels the backoff of a service or a token, and queues it.
func (a *consul) retryNow(c *loop.Context, slot loop.Slot, key string) {
	if !c.Doing(slot.For(key)) {
		c.Cancel(slot.For(key))
		a.Writes.add(slot, key)
	}
}
