package node

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/troupe/troupe/actors/alloc"
	"github.com/troupe/troupe/actors/job"
	"github.com/troupe/troupe/actors/task"
	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// LeftBehind is why an allocation has ended that was unfinished when its node was backed up.
const LeftBehind = "it stayed on the node that this one was restored from"

// Portable reports whether a record means anything on another node. Those of the shared actors do not: they
// name the tokens, leases and services of this one. Nor do those of the images on its machine.
func Portable(key string) bool {
	owner, name := loop.SplitKey(key)
	return !owner.Shared() && (owner != peer.NodeAddr || !strings.HasPrefix(name, imagesPrefix))
}

// Restored turns one node's records into those that another node starts from. An allocation never leaves its
// node, so each unfinished one ends, with nothing left to stop or release. The jobs then replace
// them as they do any that were stopped: under new ids, on new ports, with their sticky data and their claim to memory.
func Restored(records []effect.Record, now messages.Time) ([]effect.Record, error) {
	saved, done := map[string][]byte{}, map[messages.TaskRef]bool{}
	for _, r := range records {
		if !Portable(r.Key) {
			continue
		}
		saved[r.Key] = r.Value
		if owner, name := loop.SplitKey(r.Key); loop.IsKind(owner, task.Kind) {
			changed, isDone, err := task.Abandon(name, r.Value)
			if err != nil {
				return nil, damagedRecord(r.Key, err)
			}
			ref := messages.TaskRef{Alloc: messages.AllocID(loop.NameIn(owner, alloc.Kind)), Name: loop.NameOf(owner)}
			saved[r.Key], done[ref] = changed, done[ref] || isDone
		}
	}
	allocs, err := savedAllocs(records)
	if err != nil {
		return nil, err
	}
	for _, a := range allocs {
		if a.Ended() {
			continue
		}
		id := a.Assignment().ID
		workDone := a.spec.Type.Finite() && !slices.ContainsFunc(a.group.Tasks, func(t messages.Task) bool {
			return t.Hook == messages.Main && !done[messages.TaskRef{Alloc: id, Name: t.Name}]
		})
		owner, _ := loop.SplitKey(a.key)
		key := loop.RecordKey(loop.ChildAddr(owner, alloc.Kind, string(id)), alloc.RecordName)
		changed, end, cutShort, err := alloc.Abandon(saved[key], workDone, cmp.Or(a.Assignment().Stop, LeftBehind), now)
		if err != nil {
			return nil, damagedRecord(key, err)
		}
		saved[key], saved[a.key] = changed, a.End(end, cutShort)
	}
	var restored []effect.Record
	for _, key := range slices.Sorted(maps.Keys(saved)) {
		restored = append(restored, effect.Record{Key: key, Value: saved[key]})
	}
	return restored, nil
}

// Contents is what a node's records say that a backup must know.
type Contents struct {
	Jobs int
	// Sticky lists the allocations that may have the latest data of their replicas.
	Sticky []StickyAlloc
	// HostVolumes are those that the jobs' allocations use, sorted.
	HostVolumes []string
}

// StickyAlloc is an allocation with sticky data.
type StickyAlloc struct {
	messages.Assignment
	Job messages.JobKey
}

// Survey reads a node's records.
func Survey(records []effect.Record) (contents Contents, err error) {
	for _, r := range records {
		if owner, name := loop.SplitKey(r.Key); owner == peer.NodeAddr && strings.HasPrefix(name, jobPrefix) {
			contents.Jobs++
		}
	}
	allocs, err := savedAllocs(records)
	for _, a := range allocs {
		if a.KeepsData(a.group) {
			contents.Sticky = append(contents.Sticky, StickyAlloc{a.Assignment(), a.spec.Key})
		}
		for _, volume := range a.group.Volumes {
			contents.HostVolumes = append(contents.HostVolumes, volume.Source)
		}
	}
	slices.Sort(contents.HostVolumes)
	contents.HostVolumes = slices.Compact(contents.HostVolumes)
	return contents, err
}

type savedAlloc struct {
	*job.SavedAlloc
	key   string // of the job's record of it
	spec  *messages.Job
	group *messages.Group
}

func savedAllocs(records []effect.Record) (allocs []savedAlloc, err error) {
	saved, specs := map[string][]byte{}, map[messages.SpecID]*messages.Job{}
	for _, r := range records {
		saved[r.Key] = r.Value
	}
	for _, r := range records {
		owner, name := loop.SplitKey(r.Key)
		if !loop.IsKind(owner, job.Kind) {
			continue
		}
		a, err := job.ReadAlloc(name, r.Value)
		if err != nil {
			return nil, damagedRecord(r.Key, err)
		} else if a == nil {
			continue
		}
		id := a.Assignment().Spec
		if specs[id] == nil {
			specs[id] = new(messages.Job)
			if err := codec.Unmarshal(saved[loop.SpecKey(id)], specs[id]); err != nil {
				return nil, damagedRecord(loop.SpecKey(id), err)
			}
		}
		allocs = append(allocs, savedAlloc{a, r.Key, specs[id], cmp.Or(specs[id].Group(a.Assignment().Group), new(messages.Group))})
	}
	return allocs, nil
}

func damagedRecord(key string, err error) error {
	return fmt.Errorf("the record %.200q is damaged: %w", key, err)
}
