package node

import (
	"cmp"
	"maps"
	"slices"

	"github.com/troupe/troupe/actors/job"
	"github.com/troupe/troupe/internal/engine/codec"

	"github.com/troupe/troupe/actors/alloc"
	"github.com/troupe/troupe/actors/task"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Unknown is what a machine has and a store does not know of. An allocation or a run is
// saved before it is made, and forgotten only after it is gone, so no crash leaves any:
// the store has been lost or replaced, and the actors must not start from it.
type Unknown struct {
	Allocs []messages.AllocID
	Runs   []LaterRun // in allocations that the store knows
}

// LaterRun says that a task has had the run Latest, and the store knows none after Known.
type LaterRun struct {
	Task          messages.TaskRef
	Known, Latest int
}

// Any reports whether the store is older than the machine.
func (u Unknown) Any() bool { return len(u.Allocs)+len(u.Runs) > 0 }

// Has reports whether a run is among what is unknown.
func (u Unknown) Has(run effect.RunRef) bool {
	return slices.Contains(u.Allocs, run.Task.Alloc) ||
		slices.ContainsFunc(u.Runs, func(later LaterRun) bool { return later.Task == run.Task && run.Run > later.Known })
}

// Compare checks a store's records against the allocations that have a directory, and
// the latest run of each of their tasks. A record whose directory is gone is no
// sign of age: a purge does not wait for a failing disk.
func Compare(records []effect.Record, dirs []messages.AllocID, runs map[messages.TaskRef]int) (u Unknown) {
	allocs, known := map[messages.AllocID]bool{}, map[messages.TaskRef]int{}
	for _, r := range records {
		owner, name := loop.SplitKey(r.Key)
		id := messages.AllocID(loop.NameIn(owner, alloc.Kind))
		allocs[id] = true
		if ref := (messages.TaskRef{Alloc: id, Name: loop.NameIn(owner, task.Kind)}); ref.Name != "" {
			known[ref] = max(known[ref], task.LatestRun(name, r.Value))
		}
	}
	u.Allocs = slices.DeleteFunc(slices.Clone(dirs), func(id messages.AllocID) bool { return allocs[id] })
	for _, ref := range slices.SortedFunc(maps.Keys(runs), func(a, b messages.TaskRef) int {
		return cmp.Or(cmp.Compare(a.Alloc, b.Alloc), cmp.Compare(a.Name, b.Name))
	}) {
		if allocs[ref.Alloc] && runs[ref] > known[ref] {
			u.Runs = append(u.Runs, LaterRun{ref, known[ref], runs[ref]})
		}
	}
	return u
}

// Stranded is a task that has not finished, and whose driver the node lacks.
type Stranded struct {
	messages.TaskRef
	Job    messages.JobKey
	Driver string
}

// WithoutDriver lists the tasks in a store's records that may be running under a driver that is not among these.
func WithoutDriver(records []effect.Record, drivers map[string]messages.DriverTraits) (stranded []Stranded) {
	saved, specs := map[string][]byte{}, map[messages.SpecID]*messages.Job{}
	for _, r := range records {
		saved[r.Key] = r.Value
	}
	for _, r := range records {
		owner, name := loop.SplitKey(r.Key)
		if loop.NameIn(owner, job.Kind) == "" {
			continue
		}
		a, ok := job.Unfinished(name, r.Value)
		if !ok {
			continue
		}
		if specs[a.Spec] == nil {
			specs[a.Spec] = new(messages.Job)
			_ = codec.Unmarshal(saved[loop.SpecKey(a.Spec)], specs[a.Spec]) // A damaged spec has no tasks.
		}
		for _, t := range cmp.Or(specs[a.Spec].Group(a.Group), new(messages.Group)).Tasks {
			if _, known := drivers[t.Driver]; !known {
				stranded = append(stranded, Stranded{messages.TaskRef{Alloc: a.ID, Name: t.Name}, specs[a.Spec].Key, t.Driver})
			}
		}
	}
	if len(stranded) == 0 {
		return nil
	}
	finished := map[messages.TaskRef]bool{}
	for _, r := range records {
		if owner, name := loop.SplitKey(r.Key); task.Finished(name, r.Value) {
			finished[messages.TaskRef{Alloc: messages.AllocID(loop.NameIn(owner, alloc.Kind)), Name: loop.NameIn(owner, task.Kind)}] = true
		}
	}
	return slices.DeleteFunc(stranded, func(s Stranded) bool { return finished[s.TaskRef] })
}
