package job

import (
	"fmt"
	"slices"

	"github.com/troupe/troupe/actors/alloc"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

const allocPrefix = "alloc/"

// member is one allocation, as its job knows it.
type member struct {
	Record  memberRecord
	Report  peer.AllocReport
	Changed bool // its record or its order is out of date
	Claimed bool // the node knows its id
	Retry   loop.Retry

	Cleaning   bool          // its release or removal is under way
	AwaitsSave bool          // its removal is asked for, once its end is on disk
	JudgeBy    messages.Time // when its deployment gives up on it
	PausedAt   messages.Time // since when JudgeBy has stood still
	Watch      peer.Watch
	Queue      queue
	// Corrected says that a secret has changed since it failed, which only the other replicas can see.
	Corrected bool

	// FitsInPlace says whether it can be updated in place to the spec ComparedWith.
	ComparedWith messages.SpecID
	FitsInPlace  bool
}

type memberRecord struct {
	messages.Assignment
	Failures failures

	// End is its last report. Broken is set when its actor has used up its restart
	// budget. The job then speaks for it, and releases it if it has no End yet.
	End      *peer.AllocReport
	Broken   bool
	Removing bool
	// RetryNow has it replaced at once, although it has failed.
	RetryNow bool `json:",omitempty"`

	WasSticky bool `json:",omitempty"` // its data counts as sticky, whatever its version says
	Inherited bool `json:",omitempty"` // it has taken all the data of Inherits
	DataMoved bool `json:",omitempty"` // another has taken all of its own
}

func (a *member) final() bool { return a.Report.State.Final() }

// holds reports whether the allocation is the one for its index, even if it has
// finished, or a canary that is meant to become that.
func (a *member) holds() bool { return a.Record.Stop == "" && a.Record.Next == "" }

func (a *member) stop(reason string, haste messages.StopOptions) {
	r := &a.Record
	if r.Stop == "" {
		r.Stop = reason
	}
	r.StopOptions.NoDelay = r.StopOptions.NoDelay || haste.NoDelay
	r.StopOptions.Force = r.StopOptions.Force || haste.Force
	a.Changed = true
}

func (a *member) placement(key messages.JobKey) messages.Placement {
	return messages.Placement{ID: a.Record.ID, Job: key, Group: a.Record.Group, Index: a.Record.Index}
}

// group is the allocation's group in the version that it runs.
func (a *member) group(c *loop.Context) *messages.Group {
	return c.Spec(a.Record.Spec).Group(a.Record.Group)
}

func (a *member) name() string { return fmt.Sprintf("%s[%d]", a.Record.Group, a.Record.Index) }

// add places an allocation. The previous one at its index, if any, has finished.
func (j *job) add(c *loop.Context, assignment messages.Assignment, previous *member) *member {
	assignment.CreatedAt, assignment.ServicePrefix = c.Now(), messages.TroupeServicePrefix
	a := &member{Record: memberRecord{Assignment: assignment}, Changed: true}
	a.Report = peer.AllocReport{Version: assignment.Version, State: messages.AllocPending}
	text := fmt.Sprintf("placed, with version %d", assignment.Version)
	if previous != nil {
		a.Record.Previous, previous.Record.Next, previous.Changed = previous.Record.ID, assignment.ID, true
		text += ", to replace " + previous.Record.ID.Short()
	}
	sticky := c.Spec(assignment.Spec).Group(assignment.Group).StickyDisk
	if sticky && assignment.Canary {
		text += "; as a canary it starts with an empty disk, and the sticky data stays with the allocation that it stands beside"
	} else if sticky {
		j.chooseSource(c, a, previous)
	}
	i, _ := j.position(assignment.ID)
	j.Allocs = slices.Insert(j.Allocs, i, a)
	c.Notify(a.placement(j.Record.Key).Event(c.Now(), messages.EventAlloc, text))
	return a
}

// orderAlloc saves what the job wants of an allocation, and tells it.
func (j *job) orderAlloc(c *loop.Context, a *member) {
	r := &a.Record
	a.Changed = false
	loop.Save(c, allocPrefix+string(r.ID), r)
	if !a.Claimed {
		a.Claimed = true
		c.Send(c.Parent(), peer.AllocClaim{Job: j.Record.Key, Alloc: r.ID})
	}
	if r.Broken {
		j.speakFor(c, a)
		return
	}
	order := peer.AllocOrder{Assignment: r.Assignment, Watch: a.Watch, Purge: j.Record.Purge}
	for _, source := range j.sources(a) {
		order.InheritFrom = append(order.InheritFrom, source.Record.ID)
		order.InheritLater = order.InheritLater || source.Record.End == nil
	}
	c.Declare(c.Spawn(alloc.Kind, string(r.ID)), order)
}

func (j *job) onReport(c *loop.Context, a *member, report peer.AllocReport) {
	a.Queue.follow(c.Now(), a.Report, report)
	if report.SecretChanges > a.Report.SecretChanges && a.Report.State != "" {
		for _, other := range j.Allocs {
			other.Corrected = other.Corrected || other.final() && other.Record.Group == a.Record.Group
		}
	}
	a.Report = report
	ended := a.final() && a.Record.End == nil
	if j.followData(a, ended); ended {
		a.Record.End = &report
		j.orderAlloc(c, a)
	}
}

func (j *job) onAllocBroken(c *loop.Context, id messages.AllocID) {
	if a := j.find(id); a != nil {
		a.Record.Broken = true
		j.orderAlloc(c, a)
	}
}

func (j *job) speakFor(c *loop.Context, a *member) {
	r := &a.Record
	a.Report = peer.AllocReport{Version: r.Version, State: messages.AllocRunning, Reason: "internal error: its actor failed too often"}
	if r.End != nil {
		a.Report = *r.End
	}
	c.Notify(messages.AllocStatus{
		Assignment: r.Assignment, Job: c.Spec(r.Spec), Placement: a.placement(j.Record.Key),
		State: a.Report.State, Reason: a.Report.Reason, FinishedAt: a.Report.FinishedAt,
	})
}
