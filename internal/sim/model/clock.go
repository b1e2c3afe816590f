package model

import (
	"slices"
	"sort"
	"time"

	"github.com/troupe/troupe/messages"
)

// Now is the virtual time.
func (c *Cluster) Now() messages.Time { return c.now }

// event is a call that is due at a time.
type event struct {
	at   messages.Time
	call func()
}

// After schedules a call. Calls that are due together run in the order in which they were scheduled.
func (c *Cluster) After(d time.Duration, call func()) {
	at := c.now.Add(max(d, 0))
	later := sort.Search(len(c.events), func(i int) bool { return c.events[i].at > at })
	c.events = slices.Insert(c.events, later, event{at, call})
}

// Next returns the time of the next event, if there is one.
func (c *Cluster) Next() (messages.Time, bool) {
	if len(c.events) == 0 {
		return 0, false
	}
	return c.events[0].at, true
}

// Step moves the clock to Next, and runs that one event.
func (c *Cluster) Step() {
	next := c.events[0]
	c.events = c.events[1:]
	c.MoveTo(next.at)
	next.call()
}

// MoveTo moves the clock forward, to a time no later than Next.
func (c *Cluster) MoveTo(t messages.Time) { c.now = max(c.now, t) }
