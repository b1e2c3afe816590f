// Package view is a node's read model: the latest statuses that its actors have
// published, and their recent events. It changes one whole step at a time, so a
// reader never sees half of a decision.
package view

import (
	"cmp"
	"context"
	"sync"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

// Stamp says when something appeared and when it last changed.
type Stamp struct {
	CreateIndex, ModifyIndex uint64
	ModifiedAt               messages.Time
}

// Health is what the node's own actors report.
type Health struct {
	Consul  messages.ConsulStatus
	Vault   messages.VaultStatus
	Cluster messages.ClusterStatus
	Store   messages.StoreStatus
	Drivers messages.DriversStatus
}

// visible hides an allocation from readers until it has a status.
func (a *Alloc) visible() bool { return a != nil && a.Status.ID != "" }

// View is safe for concurrent use.
type View struct {
	mu sync.RWMutex
	statuses
	index   uint64
	events  ring
	archive Archive

	changed       chan struct{} // closed by the next change; nil while nobody waits
	reset, closed bool
}

type statuses struct {
	jobs     map[messages.JobKey]Job
	allocs   map[messages.AllocID]*Alloc
	byJob    map[messages.JobKey]map[messages.AllocID]*Alloc
	health   Health
	shutdown *command.ShutdownDone
}

func newStatuses() statuses {
	return statuses{
		jobs:   map[messages.JobKey]Job{},
		allocs: map[messages.AllocID]*Alloc{},
		byJob:  map[messages.JobKey]map[messages.AllocID]*Alloc{},
	}
}

// New returns an empty view whose first change has the number index+1.
func New(index uint64) *View {
	return &View{statuses: newStatuses(), index: index, archive: new(memory)}
}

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
			v.addEvent(event)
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
		v.jobs[n.Key] = Job{n, v.touched(v.jobs[n.Key].Stamp, at)}
	case messages.AllocStatus:
		a, key := v.touchAlloc(n.ID, at), n.Placement.Job
		a.Status = n
		if v.byJob[key] == nil {
			v.byJob[key] = map[messages.AllocID]*Alloc{}
		}
		v.byJob[key][n.ID] = a
	case messages.TaskStatus:
		v.touchAlloc(n.Task.Alloc, at).setTask(n)
	case messages.ServicesStatus:
		v.touchAlloc(n.Alloc, at).Services = n
	case messages.Removed:
		v.remove(n)
	case messages.ConsulStatus:
		v.health.Consul = n
	case messages.VaultStatus:
		v.health.Vault = n
	case messages.ClusterStatus:
		v.health.Cluster = n
	case messages.StoreStatus:
		v.health.Store = n
	case messages.DriversStatus:
		v.health.Drivers = n
	case messages.MetaChanges: // The backend holds the node.
	case command.ShutdownDone:
		v.shutdown = &n
	default:
		return false
	}
	return true
}

func (v *View) touched(old Stamp, at messages.Time) Stamp {
	return Stamp{CreateIndex: cmp.Or(old.CreateIndex, v.index+1), ModifyIndex: v.index + 1, ModifiedAt: at}
}

func (v *View) touchAlloc(id messages.AllocID, at messages.Time) *Alloc {
	a := v.allocs[id]
	if a == nil {
		a = &Alloc{}
		v.allocs[id] = a
	}
	a.Stamp = v.touched(a.Stamp, at)
	return a
}

func (a *Alloc) setTask(status messages.TaskStatus) {
	for i := range a.Tasks {
		if a.Tasks[i].Task == status.Task {
			a.Tasks[i] = status
			return
		}
	}
	a.Tasks = append(a.Tasks, status)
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
func (v *View) Touch() (index uint64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.index++
	v.wake()
	return v.index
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
			return command.ErrClosed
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
