package model

import (
	"container/heap"
	"time"

	"github.com/troupe/troupe/messages"
)

// Now is the virtual time.
func (w *World) Now() messages.Time { return w.now }

// After arranges a call. Calls that are due together run in the order they were arranged.
func (w *World) After(d time.Duration, call func()) {
	w.agenda.added++
	heap.Push(&w.agenda, &appointment{at: w.now.Add(max(d, 0)), order: w.agenda.added, call: call})
}

// Next returns when something happens next in the world, if anything will.
func (w *World) Next() (messages.Time, bool) {
	if len(w.agenda.due) == 0 {
		return 0, false
	}
	return w.agenda.due[0].at, true
}

// Step moves the clock to Next, and lets that one thing happen.
func (w *World) Step() {
	a, _ := heap.Pop(&w.agenda).(*appointment)
	w.MoveTo(a.at)
	a.call()
}

// MoveTo moves the clock forward, to a time no later than Next.
func (w *World) MoveTo(t messages.Time) { w.now = max(w.now, t) }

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
