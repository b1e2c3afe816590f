package job

import (
	"cmp"
	"slices"

	allocactor "github.com/troupe/troupe/actors/alloc"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// collect removes what has been over for Node.KeepFor, and the replaced
// allocations beyond Node.KeepAllocs. The last allocation of an index stays as long as its job,
// since it is the proof that its work is done. Sticky data, and so its job, stays
// until a purge; the collection of a launched child is one.
func (j *job) collect(c *loop.Context) {
	r, node := &j.Record, c.Node()
	// A service with a count of 0, or one that has failed, is still wanted.
	if over := r.DeadAt != 0 && (j.idle() || j.spec(c).Type.Finite()); over && !r.Purge {
		if j.spec(c).Parent == "" && slices.ContainsFunc(j.Allocs, func(a *alloc) bool { return a.keepsData(c) }) {
			j.Notes = append(j.Notes, "it has sticky data, and is kept until it is purged")
		} else if c.Passed(r.DeadAt.Add(node.KeepFor)) {
			r.Stopped, r.Purge = true, true
		}
	}
	var replaced []*alloc
	for _, a := range j.Allocs {
		switch {
		case a.Record.Removing || !a.final():
		case r.Purge, a.Record.Purge:
			j.remove(a)
		case a.Record.Current() && !j.idle(), a.keepsData(c):
		case c.Passed(a.Report.FinishedAt.Add(node.KeepFor)):
			j.remove(a)
		case a.Record.Next != "" || r.Placed:
			replaced = append(replaced, a)
		}
	}
	if excess := len(replaced) - node.KeepAllocs; excess > 0 {
		slices.SortStableFunc(replaced, func(a, b *alloc) int { return cmp.Compare(a.Report.FinishedAt, b.Report.FinishedAt) })
		for _, a := range replaced[:excess] {
			j.remove(a)
		}
	}
	for _, a := range j.Allocs {
		switch id := a.Record.ID; {
		case a.Cleaning && (!a.AwaitsSave || !r.Purge) || !c.Passed(a.Retry.At):
		case a.Record.Removing && !r.Purge: // or a crash could bring it back without its files
			a.Cleaning, a.AwaitsSave = true, true
			c.DoOnceSaved(removeSlot.For(string(id)), effect.RemoveAlloc{Alloc: id})
		case a.Record.Removing: // A purge is how an operator frees a full disk.
			a.Cleaning, a.AwaitsSave = true, false
			c.DoEvenIfUnsaved(removeSlot.For(string(id)), effect.RemoveAlloc{Alloc: id})
		case a.Record.Broken && a.Record.End == nil:
			a.Cleaning = true
			c.DoEvenIfUnsaved(releaseSlot.For(string(id)), effect.ReleaseAlloc{Alloc: id})
		}
	}
}

func (j *job) remove(a *alloc) {
	a.Record.Removing, a.Retry = true, loop.Retry{}
	j.stopAlloc(a, "it is being removed", messages.StopOptions{})
	j.Scheduler.Forget(a.Record.ID)
}

// onCleanedUp forgets an allocation only once its files are gone, so none is orphaned.
func (j *job) onCleanedUp(c *loop.Context, fault effect.Fault) {
	slot, key := c.Slot()
	i, _ := j.position(messages.AllocID(key))
	a := j.Allocs[i]
	switch a.Cleaning = false; {
	case !fault.OK():
		if a.Retry.Fail(c, loop.DefaultBackoff); a.Retry.Failures == 1 {
			j.allocEvent(c, a, messages.EventWarning, "cannot be cleaned up yet: "+fault.Text)
		}
	case slot == releaseSlot:
		j.onReport(c, a, peer.AllocReport{Version: a.Record.Version, State: messages.AllocFailed, Reason: a.Report.Reason, FinishedAt: c.Now()})
	default:
		j.Allocs = slices.Delete(j.Allocs, i, i+1)
		c.Delete(allocPrefix + key)
		c.Send(c.Parent(), peer.AllocClaim{Alloc: a.Record.ID, Released: true})
		c.Send(peer.ClusterAddr, peer.AllocClaim{Alloc: a.Record.ID, Released: true})
		if a.Record.Purge && len(j.Allocs) == 0 { // The job goes with its last allocation.
			j.Record.Stopped, j.Record.Purge = true, true
		}
		c.Erase(c.Child(allocactor.Kind, key))
		c.Notify(messages.Removed{Job: j.Record.Key, Alloc: a.Record.ID})
		j.dropSpecs(c)
		j.save(c)
	}
}

func (j *job) dropSpecs(c *loop.Context) {
	r := &j.Record
	r.Specs = slices.DeleteFunc(r.Specs, func(id messages.SpecID) bool {
		used := slices.ContainsFunc(r.Versions, func(v messages.Version) bool { return v.Spec == id }) ||
			slices.ContainsFunc(j.Allocs, func(a *alloc) bool { return a.Record.Spec == id })
		if !used {
			c.DropSpec(id)
		}
		return !used
	})
}

// erase leaves nothing of a purged job, and asks the node to erase its actor.
func (j *job) erase(c *loop.Context) {
	c.Notify(messages.Removed{Job: j.Record.Key})
	j.Record.Versions = nil
	j.dropSpecs(c)
	c.Delete("job")
	*j = job{}
	c.Declare(c.Parent(), peer.JobReport{Empty: true})
}
