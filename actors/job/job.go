// Package job is the actor of one job. It keeps the job's versions and the assignments of
// its allocations, runs an actor for each, hands sticky data on, and collects what is over.
//
// Assignments come from package scheduler for a job that was submitted, and from Place
// commands for one that an outside scheduler places.
package job

import (
	"cmp"
	"slices"

	"github.com/troupe/troupe/actors/job/scheduler"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// Kind makes job actors. One is named after its key; see Name.
var Kind = loop.Kind{Name: "job", New: func() loop.Actor { return new(job) }}

// Name returns the name of a job's actor.
func Name(key messages.JobKey) string { return key.Namespace + ":" + key.ID }

const (
	removeSlot  loop.Slot = "remove"  // RemoveAlloc, for each allocation
	releaseSlot loop.Slot = "release" // ReleaseAlloc, for each whose actor is broken
	checkSlot   loop.Slot = "check"   // CheckNode, for each group
	launchSlot  loop.Slot = "schedule"
)

// record is what outlives an incarnation. Each allocation has a record of its own
// beside it, so that a change to one costs the same in a job of thousands.
type record struct {
	Key       messages.JobKey
	CreatedAt messages.Time
	DeadAt    messages.Time
	End       outcome `json:",omitzero"` // of a dead child
	Placed    bool    // an outside scheduler makes its assignments
	// Generation is the highest that such a scheduler has given, and StopGeneration what that was at the job's last stop.
	Generation, StopGeneration uint64 `json:",omitempty"`

	Versions      []messages.Version // the current one first; none until a job is accepted
	Specs         []messages.SpecID  // all that it has stored
	LastLaunch    int64
	ScalingEvents []messages.ScalingEvent `json:",omitempty"` // the latest first
	// CheckedAt is saved before each CheckNode, to find out whether the store takes writes.
	CheckedAt messages.Time `json:",omitempty"`

	Stopped bool
	Purge   bool
}

// savedRecord is the job's record as it is stored.
type savedRecord struct {
	record
	scheduler.Record
}

type job struct {
	// Sources are those of the attributes that the spec SourcesOf refers to.
	Sources   []string
	SourcesOf messages.SpecID

	Record    record
	Scheduler scheduler.Scheduler
	Allocs    []*alloc // sorted by id
	// ShutdownStop is how the job has been stopped for a shutdown.
	ShutdownStop messages.StopOptions

	Room         room
	Dependencies peer.HealthyState
	Launches     launches
	Health       healthNews
	Runs         messages.RunHistory
	NodeChecks   map[string]loop.Retry // by group, while a rollout waits for one

	// What the last Settle has found.
	Notes      []string
	Recovering []messages.AllocID
	Pending    bool // an allocation is still to be placed
}

func (j *job) Receive(c *loop.Context, m peer.Message) {
	switch m := m.(type) {
	case peer.Started:
		j.recover(c)
	case peer.AllocReport:
		if a := j.find(messages.AllocID(loop.NameOf(c.From()))); a != nil {
			j.onReport(c, a, m)
		}
	case peer.NodeUsage:
		j.Room.Others = &m.Others
	case peer.HealthyState:
		j.Dependencies = m
	case peer.JobRuns:
		j.Runs = m.RunHistory
	case peer.Gone:
		if a := j.find(messages.AllocID(loop.NameOf(m.Who))); a != nil {
			a.Record.Broken = true
			j.orderAlloc(c, a)
		}
	case effect.Done:
		if slot, group := c.Slot(); slot == checkSlot {
			j.onNodeChecked(c, group, m.Fault)
		} else {
			j.onCleanedUp(c, m.Fault)
		}
	case effect.LaunchTimes:
		j.onLaunchTimes(c, m)
	case command.Command:
		j.onCommand(c, m)
		j.save(c)
	}
}

func (j *job) recover(c *loop.Context) {
	var saved savedRecord
	loop.Load(c, "job", &saved)
	j.Record, j.Scheduler.Record = saved.record, saved.Record
	for _, id := range c.Records(allocPrefix) {
		a := new(alloc)
		loop.Load(c, allocPrefix+id, &a.Record)
		a.Watch.AwaitTurn = true // until the whole group has reported
		j.Allocs = append(j.Allocs, a)
		j.track(a)
	}
	for _, a := range j.Allocs {
		j.orderAlloc(c, a)
	}
	if len(j.Record.Versions) > 0 {
		j.schedule(c, (*scheduler.Pass).RestartDeadlines)
		j.declareUsage(c, false) // before any job settles, and takes it for free
	}
}

func (j *job) Settle(c *loop.Context) {
	r := &j.Record
	if len(r.Versions) == 0 {
		c.Declare(c.Parent(), peer.JobReport{Empty: true})
		return
	}
	// An allocation that has not reported yet may be in any state.
	if slices.ContainsFunc(j.Allocs, func(a *alloc) bool { return a.Report.State == "" }) {
		return
	}
	switch shutdown := c.Shutdown(); {
	case shutdown.Mode == command.SuspendTasks: // the tasks that it stops have not failed, so nothing is replaced
		j.unconfirm()
		j.save(c)
		state := j.state(c)
		if state == messages.JobDead && r.DeadAt == 0 { // Whether anything is left to do is for the next agent to say.
			state = messages.JobPending
		}
		j.report(c, state)
		return
	case shutdown.Mode == command.StopTasks && r.DeadAt == 0 && (!r.Stopped || j.ShutdownStop != shutdown.StopOptions):
		j.ShutdownStop = shutdown.StopOptions
		j.stop(c, shutdown.StopOptions)
	}
	j.reconcile(c)
	j.planLaunch(c)
	j.tellHealth(c)

	state := j.state(c)
	if state != messages.JobDead {
		r.DeadAt, r.End = 0, outcome{}
	} else if r.DeadAt = cmp.Or(r.DeadAt, c.Now()); r.End.Outcome == "" && j.launched(c) {
		r.End = j.judge(c)
	}
	j.collect(c)
	if r.Purge && len(j.Allocs) == 0 {
		j.erase(c)
		return
	}
	j.save(c)
	j.report(c, state)
}

// save follows every change at once, so that the job's record never disagrees
// with those of its specs and allocations, even after a panic.
func (j *job) save(c *loop.Context) {
	for _, a := range j.Allocs {
		if a.Changed {
			j.orderAlloc(c, a)
		}
	}
	if len(j.Record.Versions) > 0 {
		loop.Save(c, "job", &savedRecord{j.Record, j.Scheduler.Record})
	}
}

func (j *job) spec(c *loop.Context) *messages.Job { return c.Spec(j.Record.Versions[0].Spec) }

func (j *job) version() int { return j.Record.Versions[0].Number }

func (j *job) state(c *loop.Context) messages.JobState {
	state := messages.JobDead
	for _, a := range j.Allocs {
		switch a.Report.State {
		case messages.AllocRunning:
			return messages.JobRunning
		case messages.AllocPending:
			state = messages.JobPending
		case messages.AllocComplete, messages.AllocFailed:
		}
	}
	switch {
	case j.Record.Stopped:
		return state
	case j.spec(c).Launches():
		return messages.JobRunning
	case j.Pending:
		return messages.JobPending
	default:
		return state
	}
}

// failed reports whether the job is dead because an allocation failed for good, or ran out of time.
func (j *job) failed() bool {
	return j.Record.DeadAt != 0 && slices.ContainsFunc(j.Allocs, func(a *alloc) bool {
		return a.Record.Current() && (a.Report.State == messages.AllocFailed || a.Report.TimedOut)
	})
}

func (j *job) report(c *loop.Context, state messages.JobState) {
	r, spec := &j.Record, j.spec(c)
	status := messages.JobStatus{
		Key: r.Key, Job: spec, State: state, Stopped: r.Stopped, Placed: r.Placed, CreatedAt: r.CreatedAt,
		Versions: distinctVersions(r.Versions), Unplaced: j.Scheduler.Unplaced(), Notes: j.Notes, NextLaunch: j.Launches.Next,
		Failed: j.failed(), Recovering: j.Recovering, ScalingEvents: r.ScalingEvents,
	}
	if spec.Launches() {
		status.RunHistory = j.Runs
	}
	for _, d := range j.Scheduler.Record.Deployments {
		d.Groups = slices.Clone(d.Groups)
		status.Deployments = append(status.Deployments, d)
	}
	c.Publish(status)
	j.declareBroken(c)
	if j.SourcesOf != spec.Spec {
		j.SourcesOf, j.Sources = spec.Spec, taskenv.Sources(spec)
	}
	c.Declare(c.Parent(), peer.JobReport{
		Key: r.Key, Parent: spec.Parent, DeadAt: r.DeadAt, Remaining: j.remaining(c), Sources: j.Sources, Run: j.run(c, state),
		Versions: status.Versions, Stopped: r.Stopped,
	})
}

// remaining counts the allocations that a shutdown waits for.
func (j *job) remaining(c *loop.Context) (count int) {
	mode := c.Shutdown().Mode
	if mode == "" {
		return 0
	}
	for _, a := range j.Allocs {
		if a.Report.Active || mode == command.StopTasks && !a.final() {
			count++
		}
	}
	return count
}

func (j *job) event(c *loop.Context, eventType messages.EventType, text string) {
	c.Notify(messages.Event{At: c.Now(), Type: eventType, Text: text, Job: j.Record.Key})
}
