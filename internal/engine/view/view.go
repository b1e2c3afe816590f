// Package view is a node's read model: the latest statuses that its actors have
// published, and their recent events. It changes one whole step at a time, so a
// reader never sees half of a decision.
package view

import (
	"context"
	"errors"
	"sync"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

// ErrClosed ends a wait on a view that will not change any more.
var ErrClosed = errors.New("the node is closed")

// Stamp says when something appeared and when it last changed.
type Stamp struct {
	CreateIndex, ModifyIndex uint64
	ModifiedAt               messages.Time
}

// Health is what the node's own actors report.
type Health struct {
	Consul messages.ConsulStatus
	Vault  messages.VaultStatus
	Store  messages.StoreStatus
}

// allocEntry is hidden from readers until it has a status.
type allocEntry struct {
	status   messages.AllocStatus
	tasks    []messages.TaskStatus
	services messages.ServicesStatus
	stamp    Stamp
}

func (a *allocEntry) visible() bool { return a != nil && a.status.ID != "" }

// View is safe for concurrent use.
type View struct {
	mu sync.RWMutex
	statuses
	index  uint64
	events ring

	changed       chan struct{} // closed by the next change; nil while nobody waits
	reset, closed bool
}

type statuses struct {
	jobs     map[messages.JobKey]Job
	allocs   map[messages.AllocID]*allocEntry
	byJob    map[messages.JobKey]map[messages.AllocID]*allocEntry
	health   Health
	shutdown *command.ShutdownDone
}

func newStatuses() statuses {
	return statuses{
		jobs:   map[messages.JobKey]Job{},
		allocs: map[messages.AllocID]*allocEntry{},
		byJob:  map[messages.JobKey]map[messages.AllocID]*allocEntry{},
	}
}

// New returns an empty view whose first change has the number index+1.
func New(index uint64) *View { return &View{statuses: newStatuses(), index: index} }

// Reset makes the next Apply replace all statuses, for a simulated agent that restarts. The
// index and the events carry on.
func (v *View) Reset() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.reset = true
}

// Apply records the statuses and events among the notices of one step.
func (v *View) Apply(at messages.Time, notices []effect.Notice) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.reset {
		v.statuses, v.reset = newStatuses(), false
	}
	changed := false
	for _, notice := range notices {
		if event, ok := notice.(messages.Event); ok {
			v.events.add(event)
			v.wake()
		} else if v.apply(at, notice) {
			changed = true
		}
	}
	if changed {
		v.index++
		v.wake()
	}
}

func (v *View) apply(at messages.Time, notice effect.Notice) bool {
	switch n := notice.(type) {
	case messages.JobStatus:
		job := Job{n, v.jobs[n.Key].Stamp}
		v.touch(&job.Stamp, at)
		v.jobs[n.Key] = job
	case messages.AllocStatus:
		a, key := v.touchAlloc(n.ID, at), JobKey(n)
		a.status = n
		if v.byJob[key] == nil {
			v.byJob[key] = map[messages.AllocID]*allocEntry{}
		}
		v.byJob[key][n.ID] = a
	case messages.TaskStatus:
		v.touchAlloc(n.Task.Alloc, at).setTask(n)
	case messages.ServicesStatus:
		v.touchAlloc(n.Alloc, at).services = n
	case messages.Removed:
		v.remove(n)
	case messages.ConsulStatus:
		v.health.Consul = n
	case messages.VaultStatus:
		v.health.Vault = n
	case messages.StoreStatus:
		v.health.Store = n
	case command.ShutdownDone:
		v.shutdown = &n
	default:
		return false
	}
	return true
}

// JobKey returns the key of an allocation's job.
func JobKey(status messages.AllocStatus) messages.JobKey {
	if status.Job != nil {
		return status.Job.Key
	}
	return status.Placement.Job
}

func (v *View) touch(s *Stamp, at messages.Time) {
	s.ModifyIndex, s.ModifiedAt = v.index+1, at
	if s.CreateIndex == 0 {
		s.CreateIndex = s.ModifyIndex
	}
}

func (v *View) touchAlloc(id messages.AllocID, at messages.Time) *allocEntry {
	a := v.allocs[id]
	if a == nil {
		a = &allocEntry{}
		v.allocs[id] = a
	}
	v.touch(&a.stamp, at)
	return a
}

func (a *allocEntry) setTask(status messages.TaskStatus) {
	for i := range a.tasks {
		if a.tasks[i].Task == status.Task {
			a.tasks[i] = status
			return
		}
	}
	a.tasks = append(a.tasks, status)
}

func (v *View) remove(gone messages.Removed) {
	if gone.Alloc == "" {
		for id := range v.byJob[gone.Job] {
			delete(v.allocs, id)
		}
		delete(v.byJob, gone.Job)
		delete(v.jobs, gone.Job)
		return
	}
	delete(v.allocs, gone.Alloc)
	delete(v.byJob[gone.Job], gone.Alloc)
	if len(v.byJob[gone.Job]) == 0 {
		delete(v.byJob, gone.Job)
	}
}

// Touch advances the index for a change that the view does not hold, such as a variable's.
func (v *View) Touch() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.index++
	v.wake()
}

// Close ends every wait. What the view holds can still be read.
func (v *View) Close() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.closed = true
	v.wake()
}

// Index returns the number of the latest change.
func (v *View) Index() uint64 {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.index
}

// Until calls done now and after every change or event, until it returns true or an error.
func (v *View) Until(ctx context.Context, done func() (bool, error)) error {
	for {
		v.mu.Lock()
		if v.changed == nil {
			v.changed = make(chan struct{})
		}
		changed, closed := v.changed, v.closed
		v.mu.Unlock()

		if ok, err := done(); ok || err != nil {
			return err
		}
		if closed {
			return ErrClosed
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// wake wakes every Until. The caller holds the lock.
func (v *View) wake() {
	if v.changed != nil {
		close(v.changed)
		v.changed = nil
	}
}
