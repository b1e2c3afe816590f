package view

import (
	"context"

	"github.com/troupe/troupe/messages"
)

// KeptEvents is how far a reader may fall behind before it misses events.
const KeptEvents = 8192

// ring holds the latest events. All readers share it, so a slow one costs nothing.
type ring struct {
	slots []messages.Event
	total uint64 // of all events ever
}

func (r *ring) add(event messages.Event) {
	if len(r.slots) < KeptEvents {
		r.slots = append(r.slots, event)
	} else {
		r.slots[r.total%KeptEvents] = event
	}
	r.total++
}

func (r *ring) oldest() uint64 { return r.total - uint64(len(r.slots)) }

func (r *ring) at(position uint64) *messages.Event { return &r.slots[position%KeptEvents] }

// Event is an event with its position for one reader.
type Event struct {
	messages.Event
	Seq    uint64 // counts the node's events from 1
	Missed uint64 // events of any kind that were dropped before the reader came to them
}

// Cursor is one reader's position among the events.
type Cursor struct {
	view         *View
	match        func(*messages.Event) bool
	next, missed uint64
}

// Follow returns a cursor that yields up to backlog past events that match, and then all later ones that do.
func (v *View) Follow(backlog int, match func(*messages.Event) bool) *Cursor {
	v.mu.RLock()
	defer v.mu.RUnlock()
	c := &Cursor{view: v, match: match, next: v.events.total}
	for position := c.next; backlog > 0 && position > v.events.oldest(); position-- {
		if match(v.events.at(position - 1)) {
			c.next = position - 1
			backlog--
		}
	}
	return c
}

// Resume returns a cursor that yields the events after the one numbered seq that match, or false if there has been no such event.
func (v *View) Resume(seq uint64, match func(*messages.Event) bool) (*Cursor, bool) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return &Cursor{view: v, match: match, next: seq}, seq <= v.events.total
}

// Next returns the next event that matches. It waits for one with until, which works like [View.Until].
func (c *Cursor) Next(ctx context.Context, until func(context.Context, func() (bool, error)) error) (event Event, err error) {
	err = until(ctx, func() (bool, error) {
		c.view.mu.RLock()
		defer c.view.mu.RUnlock()
		events := &c.view.events
		if oldest := events.oldest(); c.next < oldest {
			c.missed += oldest - c.next
			c.next = oldest
		}
		for c.next < events.total {
			found := events.at(c.next)
			c.next++
			if c.match(found) {
				event = Event{Event: *found, Seq: c.next, Missed: c.missed}
				c.missed = 0
				return true, nil
			}
		}
		return false, nil
	})
	return event, err
}
