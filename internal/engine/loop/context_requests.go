package loop

import (
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Slot returns the slot of the request that the current result or timer answers, and its
// key if it was made with For.
func (c *Context) Slot() (name Slot, key string) { return c.slot.Split() }

// Busy reports whether the actor waits for a result or a timer in a slot.
func (c *Context) Busy(slot Slot) bool { return c.cell.slots[slot] != nil }

// Doing reports whether what the actor waits for in a slot is a result.
func (c *Context) Doing(slot Slot) bool {
	r := c.cell.slots[slot]
	return r != nil && r.Due == 0
}

// Do asks for an effect.
func (c *Context) Do(slot Slot, e effect.Effect) {
	l := c.cell.loop
	l.outputs = append(l.outputs, c.request(slot, e, false))
}

// DoOnceSaved asks for an effect once all that this step saves is on disk. It is
// for effects that make something which the next agent must know about.
func (c *Context) DoOnceSaved(slot Slot, e effect.Effect) {
	c.cell.loop.ledger.hold(held{Output: c.request(slot, e, true), untilStored: true})
}

// DoEvenIfUnsaved waits for one attempt to save, and goes ahead even if that fails. It is for
// effects that end something.
func (c *Context) DoEvenIfUnsaved(slot Slot, e effect.Effect) {
	c.cell.loop.ledger.hold(held{Output: c.request(slot, e, true)})
}

func (c *Context) request(slot Slot, e effect.Effect, hold bool) Output {
	c.Cancel(slot)
	l := c.cell.loop
	r := &request{ID: l.nextID(), Slot: slot, Unordered: e.Route().Lane == "", Held: hold, owner: c.cell}
	l.remember(r)
	return Output{From: c.cell.addr, Incarnation: c.cell.incarnation, Request: r.ID, Value: e}
}

// After asks for a Timer when d has passed.
func (c *Context) After(slot Slot, d time.Duration) { c.At(slot, c.Now().Add(max(d, 0))) }

// At asks for a Timer at a time. Asking for the same again changes nothing.
func (c *Context) At(slot Slot, due messages.Time) {
	due = max(due, 1)
	if r := c.cell.slots[slot]; r != nil && r.Due == due {
		return
	}
	c.Cancel(slot)
	c.cell.loop.remember(&request{ID: c.cell.loop.nextID(), Slot: slot, Due: due, owner: c.cell})
}

// alarmSlot holds the timer behind Passed.
const alarmSlot Slot = "alarm"

// Passed reports whether a time has come. If it has not, the actor settles again
// then, so a deadline is just a field of its state. Only Settle may call it.
func (c *Context) Passed(t messages.Time) bool {
	if t > c.Now() && (c.alarm == 0 || t < c.alarm) {
		c.alarm = t
	}
	return t <= c.Now()
}

// Cancel empties a slot. An effect that has started may still happen.
func (c *Context) Cancel(slot Slot) {
	if r := c.cell.slots[slot]; r != nil && c.cell.loop.forget(r) {
		c.Notify(effect.Cancel{Request: r.ID})
	}
}
