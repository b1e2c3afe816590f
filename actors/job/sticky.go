package job

import (
	"slices"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
)

// Sticky data belongs to an index of a group, and passes from each allocation to the
// next. A move can be cut short at any point, so every allocation that may have a part
// of it is kept, and is named to the next, until one reports that it has taken it all.

// keepsData reports whether the allocation may have the latest data of its index.
// A canary's is its own, and is not kept.
func (a *alloc) keepsData(c *loop.Context) bool { return a.Record.keepsData(a.group(c)) }

func (r *allocRecord) keepsData(group *messages.Group) bool {
	return (r.WasSticky || group.StickyDisk) && !r.Canary && !r.DataMoved && !r.Removing
}

// empty reports whether the allocation has neither run nor been given data, so that older data goes before its own.
func (a *alloc) empty() bool { return a.Report.NeverRan && a.Record.Inherits == "" }

// dataAt returns the allocation that has left an index with its data, and has no successor yet.
func (j *job) dataAt(c *loop.Context, group string, index int) (latest *alloc) {
	var found []*alloc
	claimed := map[messages.AllocID]bool{}
	for _, a := range j.Allocs {
		if r := &a.Record; r.Group == group && r.Index == index {
			claimed[r.Inherits] = claimed[r.Inherits] || !r.Inherited
			if a.keepsData(c) && (a.final() || !a.Record.Current()) {
				found = append(found, a)
			}
		}
	}
	found = slices.DeleteFunc(found, func(a *alloc) bool { return claimed[a.Record.ID] })
	for _, a := range found {
		switch {
		case latest == nil, latest.empty() && !a.empty():
			latest = a
		case a.empty() == latest.empty() && a.Record.CreatedAt > latest.Record.CreatedAt:
			latest = a
		}
	}
	return latest
}

// chooseSource gives a new allocation of a sticky group its predecessor's data or, if
// that had no sticky disk, the data of the last that had.
func (j *job) chooseSource(c *loop.Context, a, previous *alloc) {
	source := previous
	// A scheduler that knows other nodes may have moved the data away and back.
	if !a.Record.Decided && (previous == nil || !previous.keepsData(c) || previous.empty()) {
		if kept := j.dataAt(c, a.Record.Group, a.Record.Index); kept != nil {
			source = kept
		}
	}
	if source != nil {
		a.Record.Inherits, source.Record.WasSticky, source.Changed = source.Record.ID, true, true
	}
}

// sources lists, the latest first, the allocations whose data one has yet to take.
func (j *job) sources(a *alloc) (sources []*alloc) {
	for !a.Record.Inherited {
		if a = j.find(a.Record.Inherits); a == nil || a.Record.Removing || slices.Contains(sources, a) {
			break
		}
		sources = append(sources, a)
	}
	return sources
}

// followData takes note of an allocation that has taken its data, or can now give it up.
func (j *job) followData(a *alloc, ended bool) {
	if r := &a.Record; a.Report.Prepared && r.Inherits != "" && !r.Inherited {
		for _, source := range j.sources(a) {
			source.Record.DataMoved, source.Changed = true, true
		}
		r.Inherited, a.Changed = true, true
	}
	if ended && a.Record.WasSticky {
		for _, next := range j.Allocs {
			next.Changed = next.Changed || next.Record.Inherits != "" && !next.Record.Inherited
		}
	}
}
