package allocdir

import (
	"archive/tar"
	"maps"
	"math"
	"slices"

	"github.com/troupe/troupe/messages"
)

// PackData adds the sticky data of an allocation, whose tasks may be running, to an archive. The names are
// those of a snapshot, behind a prefix. A rollout may move the data on at any time, so
// heirs lists the allocations that may have taken it by now, the oldest first.
func (a Alloc) PackData(archive *tar.Writer, prefix string, heirs func() []messages.AllocID) error {
	// holders visits each allocation once. The data only moves on to later ones, so it cannot slip past.
	holders := func(yield func(Alloc) bool) {
		seen := map[messages.AllocID]bool{}
		for next := []messages.AllocID{messages.AllocID(a.id)}; len(next) > 0; {
			for _, id := range next {
				if seen[id] = true; !yield(a.dir.Alloc(id)) {
					return
				}
			}
			next = slices.DeleteFunc(heirs(), func(id messages.AllocID) bool { return seen[id] })
		}
	}
	trees := map[string]string{shared: "data"}
	for holder := range holders {
		tasks, err := holder.taskNames()
		if IgnoreNotExist(err) != nil {
			return err
		}
		for _, task := range tasks {
			trees[task] = "local"
		}
	}
	for _, parent := range slices.Sorted(maps.Keys(trees)) {
		for holder := range holders {
			if found, err := (packer{holder, archive, prefix}).addTree(parent, trees[parent]); err != nil {
				return err
			} else if found {
				break
			}
		}
	}
	return nil
}

// UnpackData makes the directory of a finished allocation from what [Alloc.PackData] has written, without the prefix. It does not sync.
func (a Alloc) UnpackData(entries Entries) error {
	if err := a.Prepare(); err != nil {
		return err
	}
	u := unpacker{staging: a.Path(), room: math.MaxInt64, wants: func(task string) bool { return a.Task(task).check() == nil }}
	return u.unpack(entries)
}
