package job

import (
	"fmt"
	"slices"

	"github.com/troupe/troupe/actors/alloc"
	"github.com/troupe/troupe/internal/loop"
	"github.com/troupe/troupe/messages"
)

const allocPrefix = "alloc/"

// member is one allocation, as its job knows it.
type member struct {
	Record  memberRecord
	Report  messages.AllocReport
	Changed bool // its record or its order is out of date
	Retry   loop.Retry

	Cleaning   bool          // its release or removal is under way
	AwaitsSave bool          // its removal is asked for, once its end is on disk
	QueuedAt   messages.Time // since when it has wanted a turn
	JudgeBy    messages.Time // when its deployment gives up on it

	// FitsInPlace says whether it can be updated in place to the spec ComparedWith.
	ComparedWith messages.SpecID
	FitsInPlace  bool
}

type memberRecord struct {
	messages.Assignment
	Failures failures

	// End is its last report. Broken is set when its actor has used up its restart
	// budget. The job then speaks for it, and releases it if it has no End yet.
	End      *messages.AllocReport
	Broken   bool
	Removing bool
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

func (a *member) name() string { return fmt.Sprintf("%s[%d]", a.Record.Group, a.Record.Index) }

// add places an allocation. The previous one at its index, if any, has finished.
func (j *job) add(c *loop.Context, assignment messages.Assignment, previous *member) *member {
	assignment.CreatedAt, assignment.ServicePrefix = c.Now(), messages.TroupeServicePrefix
	a := &member{Record: memberRecord{Assignment: assignment}, Changed: true}
	a.Report = messages.AllocReport{Version: assignment.Version, State: messages.AllocPending}
	text := fmt.Sprintf("placed, with version %d", assignment.Version)
	if previous != nil {
		a.Record.Previous, previous.Record.Next, previous.Changed = previous.Record.ID, assignment.ID, true
		if c.Spec(assignment.Spec).Group(assignment.Group).StickyDisk && !assignment.Canary {
			if a.Record.Inherits = previous.Record.ID; !previous.Report.Prepared && !previous.Record.Broken {
				a.Record.Inherits = previous.Record.Inherits // the data never got that far
			}
		}
		text += ", to replace " + previous.Record.ID.Short()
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
	if r.Broken {
		j.speakFor(c, a)
		return
	}
	hasTurn := j.hasTurn(a)
	c.Declare(c.Spawn(alloc.Kind, string(r.ID)), messages.AllocOrder{
		Assignment:  r.Assignment,
		Purge:       j.Record.Purge,
		Suspend:     j.Order.Suspend,
		WatchHealth: hasTurn || j.onTrial(a),
		NoTurn:      !hasTurn && j.takesTurns(c.Spec(r.Spec), r.Group),
	})
}

func (j *job) onReport(c *loop.Context, a *member, report messages.AllocReport) {
	if report.WantsTurn && !a.Report.WantsTurn {
		a.QueuedAt = c.Now()
	}
	if a.Report = report; a.final() && a.Record.End == nil {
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
	a.Report = messages.AllocReport{Version: r.Version, State: messages.AllocRunning, Reason: "internal error: its actor failed too often"}
	if r.End != nil {
		a.Report = *r.End
	}
	c.Notify(messages.AllocStatus{
		Assignment: r.Assignment, Job: c.Spec(r.Spec), Placement: a.placement(j.Record.Key),
		State: a.Report.State, Reason: a.Report.Reason, FinishedAt: a.Report.FinishedAt,
	})
}
