package job

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/engine/codec"

	allocactor "github.com/troupe/troupe/actors/alloc"
	"github.com/troupe/troupe/actors/job/scheduler"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

const allocPrefix = "alloc/"

// alloc is one allocation, as its job knows it.
type alloc struct {
	Record  allocRecord
	Watch   peer.Watch
	Report  peer.AllocReport
	Changed bool // its record or its order is out of date
	Claimed bool // the node knows its id

	Cleaning   bool // its release or removal is under way
	AwaitsSave bool // its removal is asked for, once its end is on disk
	Retry      loop.Retry
}

type allocRecord struct {
	messages.Assignment
	scheduler.History

	// End is its last report. Broken is set when its actor has used up its restart
	// budget. The job then publishes its status, and releases it if it has no End yet.
	End      *peer.AllocReport
	Broken   bool
	Removing bool
	Purge    bool `json:",omitempty"` // it is removed as soon as it has ended

	// After is copied from the allocation that it replaces, since that is collected first.
	After *peer.Failure `json:",omitempty"`

	WasSticky bool `json:",omitempty"` // its data counts as sticky, whatever its version says
	Inherited bool `json:",omitempty"` // it has taken all the data of Inherits
	DataMoved bool `json:",omitempty"` // another has taken all of its own
}

// Unfinished returns the assignment in one of a job's saved records, if it is that of an allocation that may have a task running.
func Unfinished(name string, saved []byte) (messages.Assignment, bool) {
	var r allocRecord
	ok := strings.HasPrefix(name, allocPrefix) && codec.Unmarshal(saved, &r) == nil && r.End == nil && r.Refusal == ""
	return r.Assignment, ok
}

func (a *alloc) final() bool { return a.Report.State.Final() }

// group is the allocation's group in the version that it runs.
func (a *alloc) group(c *loop.Context) *messages.Group {
	return c.Spec(a.Record.Spec).Group(a.Record.Group)
}

// assign adds or changes an allocation, whether the job's own scheduler or an outside one has decided it.
func (j *job) assign(c *loop.Context, next messages.Assignment) *alloc {
	a := j.find(next.ID)
	if a == nil {
		return j.add(c, next)
	}
	r := &a.Record
	if next.Version != r.Version {
		r.WasSticky = r.WasSticky || a.group(c).StickyDisk
		j.allocEvent(c, a, messages.EventAlloc, fmt.Sprintf("updated in place to version %d", next.Version))
	}
	next.CreatedAt, next.Inherits, next.ServicePrefix = r.CreatedAt, r.Inherits, r.ServicePrefix
	r.Assignment, a.Changed = next, true
	return a
}

func (j *job) add(c *loop.Context, next messages.Assignment) *alloc {
	next.CreatedAt, next.ServicePrefix = c.Now(), messages.TroupeServicePrefix
	a := &alloc{Record: allocRecord{Assignment: next}, Changed: true}
	a.Report = peer.AllocReport{Version: next.Version, State: messages.AllocPending}
	text := fmt.Sprintf("placed, with version %d", next.Version)
	if next.Previous != "" {
		text += ", to replace " + next.Previous.Short()
	}
	if previous := j.find(next.Previous); previous != nil && previous.Record.Version == next.Version && previous.Report.Crash != nil {
		a.Record.After = &peer.Failure{Crash: previous.Report.Crash, Correction: previous.Report.Correction}
	}
	if sticky := a.group(c).StickyDisk; sticky && next.Canary {
		text += "; as a canary it starts with an empty disk, and the sticky data stays with the allocation that it stands beside"
	} else if sticky {
		j.chooseSource(c, a, j.find(next.Previous))
	}
	i, _ := j.position(next.ID)
	j.Allocs = slices.Insert(j.Allocs, i, a)
	j.allocEvent(c, a, messages.EventAlloc, text)
	return a
}

// stopAlloc stops an allocation that the scheduler did not decide to stop.
func (j *job) stopAlloc(a *alloc, reason string, options messages.StopOptions) {
	r := &a.Record
	r.Stop, r.StopOptions, a.Changed = cmp.Or(r.Stop, reason), r.StopOptions.Join(options), true
	j.track(a)
}

// orderAlloc saves an allocation's assignment, and sends it to its actor.
func (j *job) orderAlloc(c *loop.Context, a *alloc) {
	r := &a.Record
	a.Changed = false
	loop.Save(c, allocPrefix+string(r.ID), r)
	if !a.Claimed {
		a.Claimed = true
		c.Send(c.Parent(), peer.AllocClaim{Job: j.Record.Key, Alloc: r.ID})
	}
	if r.Broken {
		j.reportBroken(c, a)
		return
	}
	order := peer.AllocOrder{Assignment: r.Assignment, Watch: a.Watch, Purge: j.Record.Purge || r.Purge, After: r.After}
	for _, source := range j.sources(a) {
		order.InheritFrom = append(order.InheritFrom, source.Record.ID)
		order.InheritLater = order.InheritLater || source.Record.End == nil
	}
	c.Declare(c.Spawn(allocactor.Kind, string(r.ID)), order)
}

func (j *job) onReport(c *loop.Context, a *alloc, report peer.AllocReport) {
	j.setReport(c, a, report)
	ended := a.final() && a.Record.End == nil
	if j.followData(a, ended); ended {
		a.Record.End = &report
		j.orderAlloc(c, a)
	}
}

func (j *job) setReport(c *loop.Context, a *alloc, report peer.AllocReport) {
	a.Report = report
	j.Scheduler.Observe(c.Now(), a.Record.ID, report)
}

// reportBroken publishes the status of an allocation that has no actor to do so.
func (j *job) reportBroken(c *loop.Context, a *alloc) {
	r := &a.Record
	report := cmp.Or(r.End, &peer.AllocReport{Version: r.Version, State: messages.AllocRunning, Reason: "internal error: its actor failed too often"})
	j.setReport(c, a, *report)
	c.Notify(j.brokenStatus(c, a))
}

func (j *job) brokenStatus(c *loop.Context, a *alloc) messages.AllocStatus {
	r := &a.Record
	return messages.AllocStatus{
		Assignment: r.Assignment, Job: c.Spec(r.Spec), Placement: r.In(j.Record.Key),
		State: a.Report.State, HealthNow: messages.Unhealthy, Reason: a.Report.Reason, FinishedAt: a.Report.FinishedAt,
	}
}

// declareBroken tells the cluster actor of the allocations that have no actor to do so.
func (j *job) declareBroken(c *loop.Context) {
	if !c.Node().Joined() {
		return
	}
	var broken peer.AllocStates
	for _, a := range j.Allocs {
		if a.Record.Broken {
			broken.Allocs = append(broken.Allocs, j.brokenStatus(c, a))
		}
	}
	c.Declare(peer.ClusterAddr, broken)
}

func (j *job) allocEvent(c *loop.Context, a *alloc, eventType messages.EventType, text string) {
	c.Notify(a.Record.In(j.Record.Key).Event(c.Now(), eventType, text))
}

func (j *job) position(id messages.AllocID) (int, bool) {
	return slices.BinarySearchFunc(j.Allocs, id, func(a *alloc, id messages.AllocID) int { return cmp.Compare(a.Record.ID, id) })
}

func (j *job) find(id messages.AllocID) *alloc {
	if i, ok := j.position(id); ok {
		return j.Allocs[i]
	}
	return nil
}
