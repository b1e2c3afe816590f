package view

import (
	"slices"
	"sort"
	"sync"

	"github.com/troupe/troupe/messages"
)

// Archive keeps events for longer than the view's ring does.
type Archive interface {
	// Added says that the ring has a new event. It must not block.
	Added()
	// Await returns once the events up to seq would outlive the process, or after a short time if they cannot be stored.
	Await(seq uint64)
	// Scan calls visit, in order and until it returns false, for the events that it has above after and up to last.
	// load is valid during that call, and returns false for an event that cannot be read.
	Scan(after, last uint64, visit func(h Head, load func() (messages.Event, bool)) bool)
}

// Head is what events are chosen by.
type Head struct {
	Seq   uint64
	At    messages.Time
	Job   messages.JobKey
	Alloc messages.AllocID
}

func head(seq uint64, e *messages.Event) Head { return Head{seq, e.At, e.Job, e.Alloc} }

// Amount measures events.
type Amount struct{ Events, Bytes int }

// Plus returns the sum.
func (a Amount) Plus(b Amount) Amount { return Amount{a.Events + b.Events, a.Bytes + b.Bytes} }

// Within reports whether a is no more than limit.
func (a Amount) Within(limit Amount) bool { return a.Events <= limit.Events && a.Bytes <= limit.Bytes }

// latest is what an archive keeps of the latest events, whichever their job.
func latest() Amount { return Amount{KeptEvents, 3 << 20} }

func trimmed() Amount { return latest().Plus(latest()) }

// Full is the amount above which an archive is trimmed.
func Full() Amount { return trimmed().Plus(latest()) }

// Most is the amount that an archive may grow to while it is being trimmed.
func Most() Amount { return Full().Plus(latest()) }

// keptOfEachJob is how many of a job's events are safe from the noise of other jobs.
const keptOfEachJob = 256

// Trim decides what a full archive keeps: the latest events, and as many again of the earlier ones, from
// the jobs that have few among those. Children count as their parent. The zero value is ready for use.
type Trim struct {
	kept  Amount
	byJob map[messages.JobKey]int
}

// Keeps is asked about each event, the newest first.
func (t *Trim) Keeps(job messages.JobKey, size int) bool {
	if t.byJob == nil {
		t.byJob = map[messages.JobKey]int{}
	}
	with, family := t.kept.Plus(Amount{1, size}), job.Family()
	if !with.Within(latest()) && (!with.Within(trimmed()) || t.byJob[family] >= keptOfEachJob) {
		return false
	}
	t.kept = with
	t.byJob[family]++
	return true
}

// memory is the archive of a view that has no other. It gets the events that leave the ring.
type memory struct {
	mu     sync.Mutex
	events []Event
}

func (*memory) Added()       {}
func (*memory) Await(uint64) {}

func (m *memory) add(event Event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.events = append(m.events, event); len(m.events)+KeptEvents <= Full().Events {
		return
	}
	var trim Trim
	trim.kept.Events = KeptEvents // those in the ring
	slices.Reverse(m.events)
	m.events = slices.DeleteFunc(m.events, func(e Event) bool { return !trim.Keeps(e.Job, 0) })
	slices.Reverse(m.events)
}

func (m *memory) Scan(after, last uint64, visit func(Head, func() (messages.Event, bool)) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range m.events[sort.Search(len(m.events), func(i int) bool { return m.events[i].Seq > after }):] {
		if e.Seq > last || !visit(head(e.Seq, &e.Event), func() (messages.Event, bool) { return e.Event, true }) {
			return
		}
	}
}
