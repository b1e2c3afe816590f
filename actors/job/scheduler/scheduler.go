// Package scheduler decides which allocations a submitted job should have on its node:
// where the count or the version calls for new ones, how a deployment proceeds, which replica
// may be unavailable next, and when a failed allocation is replaced.
//
// It only decides. It is told what exists, and returns whole assignments, which the job actor
// saves and carries out just as it does those that an outside scheduler places.
package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

// Env is the scheduler's clock, random source and store of specs. A *loop.Context is one.
type Env interface {
	Now() messages.Time
	// Passed reports whether a time has come. If not, the scheduler must be run again then.
	Passed(messages.Time) bool
	Node() *messages.Node
	Spec(messages.SpecID) *messages.Job
	UUID() string
	UpTo(time.Duration) time.Duration
}

// Job is what the scheduler must know of its job, apart from the allocations.
type Job struct {
	Key      messages.JobKey
	Versions []messages.Version // the current one first
	// Idle says that nothing is to be scheduled: the job is stopped, or is placed from outside.
	Idle bool
	// HasData reports whether an allocation has left sticky data at an index.
	HasData func(group string, index int) bool
	// Others is what the node's other jobs hold, or nil if that is not known. See Decisions.WantsRoom.
	Others *peer.Usage
	// Dependencies answers the latest Decisions.WaitFor.
	Dependencies peer.HealthyState
	// DryRun says that the decisions are only counted.
	DryRun bool
}

// Assignment is all that the scheduler decides about one allocation.
type Assignment struct {
	messages.Assignment
	History History
	Watch   peer.Watch
}

// Decisions are the outcome of a Pass.
type Decisions struct {
	// Assignments has an entry for each change of an allocation, in order. An unknown id is a new allocation.
	Assignments []Assignment
	Events      []messages.Event
	// Stable says that the current version has been deployed successfully.
	Stable bool
	// Revert is a version to submit again, because the deployment has failed.
	Revert *messages.Version
	// NodeChecks must succeed before groups are updated further. See Scheduler.NodeChecked.
	NodeChecks []NodeCheck
	// WaitFor lists the services on whose health the decisions depend. It asks for another pass whenever that changes.
	WaitFor []string
	// WantsRoom says that the decisions depend on Job.Others. It asks for another pass once that is known, and whenever it changes.
	WantsRoom bool
	// Needs is as in peer.JobUsage.
	Needs []peer.Usage

	Notes      []string           // what the job is waiting for
	Recovering []messages.AllocID // as in messages.JobStatus
	Pending    bool               // an allocation is still to be placed
}

// Record is the scheduler's part of the job's saved record.
type Record struct {
	Deployments []messages.Deployment // the latest first
	Turns       []turn
}

// Scheduler is the state of one job's scheduler. The zero value is ready to use. Its
// fields are exported so that a snapshot of the actors includes them.
type Scheduler struct {
	Record Record
	Allocs []*alloc // sorted by id

	// Unfit says why groups of the spec FitChecked cannot run on the node at all, and
	// Short why it has no room for some allocations of the others.
	Unfit, Short map[string]string
	FitChecked   messages.SpecID
	FitReported  messages.Reported // what the node had then
	// Checks holds, for each group that waits for a NodeCheck, the latest answer.
	Checks map[string]checkAnswer
	// Awaited says what a successor would have to wait for, in the groups that the last Reconcile would have updated.
	Awaited map[string]string
}

// alloc is one allocation, as the scheduler knows it.
type alloc struct {
	Assignment
	Report peer.AllocReport
	Queue  queue

	HealthyBy messages.Time // when its deployment gives up on it
	PausedAt  messages.Time // since when that deadline has been paused
	// JudgedFor is what HealthyBy was set for, if an outside scheduler has placed it.
	JudgedFor string

	// SecretChanged says that a secret has changed since it failed, which only the other replicas can see.
	SecretChanged bool

	// InPlace says whether it can be updated in place to the spec ComparedWith.
	ComparedWith messages.SpecID
	InPlace      bool
	// Claim is that of its group in the spec ClaimFor.
	ClaimFor messages.SpecID
	Claim    peer.Usage
}

func (a *alloc) final() bool { return a.Report.State.Final() }

// Track tells the scheduler of an allocation that it did not decide on itself: one that was
// loaded from the store, placed from outside or stopped by a command.
func (s *Scheduler) Track(assignment Assignment) {
	i, known := s.position(assignment.ID)
	if !known {
		s.Allocs = slices.Insert(s.Allocs, i, new(alloc))
	}
	s.Allocs[i].Assignment, s.Allocs[i].ComparedWith = assignment, ""
}

// Observe tells the scheduler of an allocation's latest report.
func (s *Scheduler) Observe(now messages.Time, id messages.AllocID, report peer.AllocReport) {
	a := s.find(id)
	if a == nil {
		return
	}
	a.Queue.observe(now, a.Report, report)
	if report.SecretChanges > a.Report.SecretChanges && a.Report.State != "" {
		for _, other := range s.Allocs {
			other.SecretChanged = other.SecretChanged || other.final() && other.Group == a.Group
		}
	}
	a.Report = report
}

// Forget drops an allocation that is being removed.
func (s *Scheduler) Forget(id messages.AllocID) {
	if i, known := s.position(id); known {
		s.Allocs = slices.Delete(s.Allocs, i, i+1)
	}
}

func (s *Scheduler) position(id messages.AllocID) (int, bool) {
	return slices.BinarySearchFunc(s.Allocs, id, func(a *alloc, id messages.AllocID) int { return cmp.Compare(a.ID, id) })
}

func (s *Scheduler) find(id messages.AllocID) *alloc {
	if i, known := s.position(id); known {
		return s.Allocs[i]
	}
	return nil
}

// Pass is one run of the scheduler. Its methods add to its Decisions, all of which the
// caller must carry out: the scheduler takes them as done.
type Pass struct {
	*Scheduler
	Decisions
	env     Env
	job     Job
	spec    *messages.Job // of the current version
	version int
	held    *holdings // nil until it is needed
	// wasShort is Short as the last Reconcile left it.
	wasShort map[string]string
}

// Begin starts a pass over a job that has at least one version.
func (s *Scheduler) Begin(env Env, job Job) *Pass {
	current := job.Versions[0]
	return &Pass{Scheduler: s, env: env, job: job, spec: env.Spec(current.Spec), version: current.Number}
}

// groupOf returns an allocation's group in the version that it runs.
func (p *Pass) groupOf(a *alloc) *messages.Group { return p.env.Spec(a.Spec).Group(a.Group) }

// assign adds an allocation that has just been changed to the decisions.
func (p *Pass) assign(a *alloc) { p.Assignments = append(p.Assignments, a.Assignment) }

func (p *Pass) stop(a *alloc, reason string) {
	a.Stop = cmp.Or(a.Stop, reason)
	p.assign(a)
}

func (p *Pass) watch(a *alloc, w peer.Watch) {
	if a.Watch != w {
		a.Watch = w
		p.assign(a)
	}
}

func (p *Pass) event(eventType messages.EventType, format string, args ...any) {
	p.Events = append(p.Events, messages.Event{At: p.env.Now(), Type: eventType, Text: fmt.Sprintf(format, args...), Job: p.job.Key})
}

func (p *Pass) allocEvent(a *alloc, eventType messages.EventType, text string) {
	p.Events = append(p.Events, a.In(p.job.Key).Event(p.env.Now(), eventType, text))
}

// note adds to what the job says it is waiting for. A few notes tell enough.
func (p *Pass) note(format string, args ...any) {
	if len(p.Notes) < 5 {
		p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
	}
}

func (a *alloc) name() string { return fmt.Sprintf("%s[%d]", a.Group, a.Index) }
