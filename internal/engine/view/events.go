package view

import (
	"context"
	"fmt"

	"github.com/troupe/troupe/messages"
)

const (
	// KeptEvents is how many of the latest events are in memory.
	KeptEvents = 8192
	// pageSize is how many events a cursor takes from the archive at once.
	pageSize = 256
)

// ring holds the latest events. All readers share it, so a slow one costs nothing.
type ring struct {
	slots []messages.Event
	base  uint64 // the number of the last event before the view was made
	last  uint64 // the number of the last event
}

// before returns the number of the last event that is older than those in the ring.
func (r *ring) before() uint64 { return r.last - uint64(len(r.slots)) }

func (r *ring) at(seq uint64) *messages.Event { return &r.slots[(seq-1-r.base)%KeptEvents] }

// addEvent is called with the lock held.
func (v *View) addEvent(event messages.Event) {
	r := &v.events
	if r.last++; len(r.slots) < KeptEvents {
		r.slots = append(r.slots, event)
	} else {
		if m, ok := v.archive.(*memory); ok {
			m.add(Event{Event: *r.at(r.last), Seq: r.last - KeptEvents})
		}
		*r.at(r.last) = event
	}
	v.archive.Added()
}

// SetArchive gives a view that is not in use yet an archive, whose last event has the number last.
func (v *View) SetArchive(archive Archive, last uint64) {
	v.archive, v.events = archive, ring{base: last, last: last}
}

// Epoch names this opening of a node, if it is called at the opening. The index grows across restarts.
func (v *View) Epoch(node string) string { return fmt.Sprintf("%.8s-%x", node, v.Index()) }

// LastEvent returns the number of the latest event.
func (v *View) LastEvent() uint64 {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.events.last
}

// Unarchived returns the first few of the ring's events above after, for the archive to store.
func (v *View) Unarchived(after uint64) (events []Event) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	for seq := max(after, v.events.before()) + 1; seq <= v.events.last && len(events) < pageSize; seq++ {
		events = append(events, Event{Event: *v.events.at(seq), Seq: seq})
	}
	return events
}

// Event is an event with its position for one reader.
type Event struct {
	messages.Event
	Seq    uint64 // counts the node's events from 1
	Missed uint64 // events of any kind that were dropped before the reader came to them
}

// Cursor is one reader's position among the events.
type Cursor struct {
	view         *View
	match        func(Head) bool
	seen, missed uint64
	archived     uint64  // a backlog is what the archive has up to here, so it misses nothing there
	page         []Event // from the archive, and yet to be yielded
}

// Follow returns a cursor that yields up to backlog past events that match, and then all later ones that do.
func (v *View) Follow(backlog int, match func(Head) bool) *Cursor {
	v.mu.RLock()
	c := &Cursor{view: v, match: match, seen: v.events.last, archived: v.events.before()}
	for seq := c.seen; backlog > 0 && seq > c.archived; seq-- {
		if match(head(seq, v.events.at(seq))) {
			c.seen = seq - 1
			backlog--
		}
	}
	v.mu.RUnlock()
	for last, width := c.archived, uint64(pageSize); backlog > 0 && last > 0; width *= 4 {
		after := last - min(width, last)
		var found []uint64
		v.archive.Scan(after, last, func(h Head, _ func() (messages.Event, bool)) bool {
			if match(h) {
				found = append(found, h.Seq)
			}
			return true
		})
		if len(found) > 0 {
			c.seen = found[max(len(found)-backlog, 0)] - 1
		}
		last, backlog = after, backlog-len(found)
	}
	return c
}

// Resume returns a cursor that yields the events after the one numbered seq that match, or false if there has been no such event.
func (v *View) Resume(seq uint64, match func(Head) bool) (*Cursor, bool) {
	return &Cursor{view: v, match: match, seen: seq}, seq <= v.LastEvent()
}

// Next returns the next event that matches, once that is in the archive. It waits for one with until, which works like [View.Until].
func (c *Cursor) Next(ctx context.Context, until func(context.Context, func() (bool, error)) error) (Event, error) {
	if len(c.page) == 0 {
		if err := until(ctx, func() (bool, error) { return c.fill(), nil }); err != nil {
			return Event{}, err
		}
	}
	event := c.page[0]
	if c.page = c.page[1:]; len(c.page) == 0 {
		c.page = nil
	}
	c.view.archive.Await(event.Seq)
	return event, nil
}

// fill takes the next events that match, and reports whether there are any.
func (c *Cursor) fill() bool {
	for len(c.page) == 0 {
		before, behind := c.fromRing()
		if !behind {
			break
		}
		c.fromArchive(before)
	}
	return len(c.page) > 0
}

// fromRing takes one event, unless the cursor is behind the ring.
func (c *Cursor) fromRing() (before uint64, behind bool) {
	c.view.mu.RLock()
	defer c.view.mu.RUnlock()
	events := &c.view.events
	if c.seen < events.before() {
		return events.before(), true
	}
	for c.seen < events.last && len(c.page) == 0 {
		if c.seen++; c.match(head(c.seen, events.at(c.seen))) {
			c.take(*events.at(c.seen))
		}
	}
	return 0, false
}

func (c *Cursor) fromArchive(last uint64) {
	c.view.archive.Await(last)
	c.view.archive.Scan(c.seen, last, func(h Head, load func() (messages.Event, bool)) bool {
		if c.missUpTo(h.Seq - 1); !c.match(h) {
			c.seen = h.Seq
		} else if event, ok := load(); ok {
			c.seen = h.Seq
			c.take(event)
		}
		return len(c.page) < pageSize
	})
	if len(c.page) < pageSize {
		c.missUpTo(last)
	}
}

func (c *Cursor) missUpTo(seq uint64) {
	if from := max(c.seen, c.archived); seq > from {
		c.missed += seq - from
	}
	c.seen = max(c.seen, seq)
}

func (c *Cursor) take(event messages.Event) {
	c.page, c.missed = append(c.page, Event{Event: event, Seq: c.seen, Missed: c.missed}), 0
}
