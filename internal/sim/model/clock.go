package model

import (
	"container/heap"
	"time"

	"github.com/troupe/troupe/messages"
)

// Now is the virtual time.
func (c *Cluster) Now() messages.Time { return c.now }

// After arranges a call. Calls that are due together run in the order they were arranged.
func (c *Cluster) After(d time.Duration, call func()) {
	c.agenda.added++
	heap.Push(&c.agenda, &appointment{at: c.now.Add(max(d, 0)), order: c.agenda.added, call: call})
}

// Next returns when something happens next in the world, if anything will.
func (c *Cluster) Next() (messages.Time, bool) {
	if len(c.agenda.due) == 0 {
		return 0, false
	}
	return c.agenda.due[0].at, true
}

// Step moves the clock to Next, and lets that one thing happen.
func (c *Cluster) Step() {
	a, _ := heap.Pop(&c.agenda).(*appointment)
	c.MoveTo(a.at)
	a.call()
}

// MoveTo moves the clock forward, to a time no later than Next.
func (c *Cluster) MoveTo(t messages.Time) { c.now = max(c.now, t) }

type appointment struct {
	at    messages.Time
	order uint64
	call  func()
}

// agenda is a heap.
type agenda struct {
	due   []*appointment
	added uint64
}

func (a *agenda) Len() int      { return len(a.due) }
func (a *agenda) Swap(i, j int) { a.due[i], a.due[j] = a.due[j], a.due[i] }

func (a *agenda) Less(i, j int) bool {
	x, y := a.due[i], a.due[j]
	return x.at < y.at || x.at == y.at && x.order < y.order
}

func (a *agenda) Push(x any) {
	added, _ := x.(*appointment)
	a.due = append(a.due, added)
}

func (a *agenda) Pop() any {
	last := len(a.due) - 1
	x := a.due[last]
	a.due[last] = nil
	a.due = a.due[:last]
	return x
}
