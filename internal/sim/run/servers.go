package run

import (
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/actors/job/scheduler"
	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// maxPlacements is how often the servers place one replica of one version, so that a run comes to rest.
const maxPlacements = 3

// servers is the scheduler of a joined node's servers. It is rash: it updates all replicas at once,
// so that the node meets more of what can happen.
type servers struct {
	*run
	d          rng
	jobs       []*serverJob
	placed     int
	evaluating bool
	// elsewhere holds when each allocation on another node ends.
	elsewhere map[messages.AllocID]messages.Time
}

type serverJob struct {
	job             *messages.Job
	specs           map[string]*messages.Job // by group
	version         int
	refusal         string
	promoted        bool
	stopped, purged bool
	purging         bool // the purge has yet to reach the log
	stopAfter       time.Duration
	disconnect      bool
	seats           []*seat
}

// seat is one index of a group.
type seat struct {
	group           string
	index           int
	current, canary messages.AllocID
	placements      int  // in this version
	done, evicted   bool // its batch work; its allocation, by an operator
}

func newServers(r *run, d rng) *servers {
	s := &servers{run: r, d: d, elsewhere: map[messages.AllocID]messages.Time{}}
	r.node.World.Nomad.Changed = s.wake
	return s
}

func (s *servers) job(key messages.JobKey) *serverJob {
	i := slices.IndexFunc(s.jobs, func(j *serverJob) bool { return j.job.Key == key })
	if i < 0 {
		return nil
	}
	return s.jobs[i]
}

// command carries out what an operator asks of the servers, and ignores what they have no part in.
func (s *servers) command(cmd command.Command) {
	defer s.wake()
	j := s.job(cmd.Target())
	if m, ok := cmd.(command.Submit); ok {
		s.submit(j, m.Job)
	}
	if j == nil {
		return
	}
	switch m := cmd.(type) {
	case command.StopJob:
		j.stopped, j.purged, j.purging = true, j.purged || m.Purge, j.purging || m.Purge
	case command.Promote:
		j.promoted = true
	case command.StopAlloc:
		for _, seat := range j.seats {
			seat.evicted = seat.evicted || seat.current == m.Alloc
		}
	}
}

func (s *servers) submit(j *serverJob, job *messages.Job) {
	switch {
	case j == nil:
		j = &serverJob{version: -1, stopAfter: s.d.millis(0, 0, 0, 1500, 12000), disconnect: s.d.oneIn(3)}
		s.jobs = append(s.jobs, j)
	case j.job == job && !j.stopped:
		return
	case j.purged:
		j.version = -1
	}
	j.job, j.specs, j.version = job, map[string]*messages.Job{}, j.version+1
	if j.promoted, j.stopped, j.purged, j.refusal = false, false, false, ""; s.d.oneIn(12) {
		j.refusal = "it needs a consent that the node has not given"
	}
	for _, seat := range j.seats {
		seat.placements, seat.done = 0, false
	}
	for _, group := range job.Groups {
		j.specs[group.Name] = decidedSpec(job, group.Name)
		for index := range group.Count {
			if !slices.ContainsFunc(j.seats, func(seat *seat) bool { return seat.group == group.Name && seat.index == index }) {
				j.seats = append(j.seats, &seat{group: group.Name, index: index})
			}
		}
	}
}

// decidedSpec returns a job as the link compiles it: one group, with nothing that is the servers' to decide.
func decidedSpec(job *messages.Job, group string) *messages.Job {
	spec := codec.Clone(job)
	spec.Groups, spec.Constraints, spec.Periodic, spec.Parameterized = []messages.Group{*spec.Group(group)}, nil, nil, nil
	if update := &spec.Groups[0].Update; update.MaxParallel == 0 {
		*update = messages.Update{Health: messages.HealthByChecks, MinHealthyTime: 200 * time.Millisecond, HealthyDeadline: 3 * time.Second}
	}
	return withSpecID(spec)
}

// updatable reports whether Nomad would make a change in place, which it does with more than a node's own scheduler.
func updatable(from, to *messages.Job, group string) bool {
	to = codec.Clone(to)
	for _, old := range from.Group(group).Tasks {
		if task := to.Group(group).Task(old.Name); task != nil {
			task.Logs, task.Leader, task.Hook, task.Sidecar = old.Logs, old.Leader, old.Hook, old.Sidecar
		}
	}
	return scheduler.InPlace(from, to, group)
}

func (s *servers) wake() {
	if !s.evaluating {
		s.evaluating = true
		s.node.World.After(s.d.upTo(4*s.latency), s.evaluate)
	}
}

func (s *servers) evaluate() {
	w := s.node.World
	if s.evaluating = false; w.Nomad.Leader() == nil {
		return
	}
	for _, j := range s.jobs {
		if j.purging {
			j.purging = false
			w.PurgeJob(j.job.Key)
		}
		var plan []model.ServerAlloc
		for _, seat := range j.seats {
			plan = append(plan, s.fill(j, seat)...)
		}
		for _, a := range plan {
			s.node.Note("the servers plan %s", describeAssigned(a))
		}
		if w.Assign(plan...); j.purged {
			s.collect(func(a model.ServerAlloc) bool { return a.Job.Key == j.job.Key })
		}
	}
	for _, a := range w.Nomad.State.Sorted() {
		if a.Remote && !a.Over() && w.Now() >= s.elsewhere[a.ID] {
			s.node.Note("%s ends on another node", a.ID)
			a.State = messages.AllocComplete
			w.Assign(a)
		}
	}
}

func describeAssigned(a model.ServerAlloc) string {
	if a.Stop != "" {
		return fmt.Sprintf("to stop %s: %s", a.ID, a.Stop)
	}
	return fmt.Sprintf("%s in version %d, deployment %q, canary %t, after %v", a.ID, a.Version, a.Deployment, a.Canary, a.After)
}

// collect deletes some of the allocations that have ended, as far as the servers know.
func (s *servers) collect(chosen func(model.ServerAlloc) bool) {
	var ids []messages.AllocID
	for _, a := range s.node.World.Nomad.State.Sorted() {
		if a.Over() && chosen(a) {
			ids = append(ids, a.ID)
		}
	}
	if len(ids) > 0 && s.node.World.Nomad.Leader() != nil {
		s.node.Note("the servers collect %v", ids)
		s.node.World.Collect(ids...)
	}
}

// fill returns the changes that bring a seat one step closer to its job.
func (s *servers) fill(j *serverJob, seat *seat) (plan []model.ServerAlloc) {
	state, spec := s.node.World.Nomad.State, j.specs[seat.group]
	current, canary := state.Allocs[seat.current], state.Allocs[seat.canary]
	stop := func(a model.ServerAlloc, why string) {
		if a.ID != "" && a.Stop == "" {
			a.Stop, a.StopOptions.NoDelay, a.Drained = why, s.d.oneIn(6), s.d.oneIn(8)
			plan = append(plan, a)
		}
	}
	if j.stopped || spec == nil || seat.index >= spec.Groups[0].Count {
		stop(current, "it is not needed")
		stop(canary, "it is not needed")
		return plan
	}
	if seat.evicted {
		seat.evicted = false
		stop(current, "an operator has stopped it")
		return plan
	}
	update, latest := spec.Groups[0].Update, func(a model.ServerAlloc) bool { return a.Version == j.version && a.Job.Spec == spec.Spec }
	seat.done = seat.done || spec.Type.Finite() && current.State == messages.AllocComplete && current.Stop == "" && latest(current)
	j.promoted = j.promoted || canary.Wanted() && latest(canary) && (canary.Health == messages.Healthy && update.AutoPromote || s.healed)
	switch {
	case canary.ID != "" && (!canary.Wanted() || !latest(canary)):
		seat.canary = ""
		stop(canary, "its deployment is over")
	case canary.ID != "" && j.promoted:
		stop(current, "a canary takes its place")
		seat.current, seat.canary, canary.Canary = canary.ID, "", false
		plan = append(plan, canary)
	case canary.ID != "" || seat.done || current.Wanted() && latest(current) || state.Node.Status != model.NodeReady:
	case current.Wanted() && updatable(current.Job, spec, seat.group):
		plan = append(plan, j.inVersion(current, seat))
	case seat.placements == maxPlacements:
	case current.Wanted() && update.Canary > 0 && !j.promoted:
		if seat.index == 0 {
			canary = s.newAlloc(j, seat)
			seat.canary, canary.Canary = canary.ID, true
			plan = append(plan, canary)
		}
	default:
		stop(current, "it is replaced")
		plan = append(plan, s.replace(j, seat)...)
	}
	return plan
}

// replace returns a seat's next allocation, and any on another node that this follows.
func (s *servers) replace(j *serverJob, seat *seat) (plan []model.ServerAlloc) {
	w, previous := s.node.World, seat.current
	if s.d.oneIn(6) {
		remote, lasts := s.newAlloc(j, seat), s.d.millis(1, 300, 2500)
		remote.Remote, remote.State, remote.Stop = true, messages.AllocRunning, "it moves"
		plan, previous, s.elsewhere[remote.ID] = append(plan, remote), remote.ID, w.Now().Add(lasts)
		seat.placements--
		w.After(lasts, s.wake)
	}
	next := s.newAlloc(j, seat)
	if seat.current, next.Previous = next.ID, previous; previous != "" {
		next.After = append(next.After, previous)
	}
	if evicted := pick(s.d, w.Nomad.State.Sorted()...); evicted.Stop != "" && evicted.ID != previous {
		next.After = append(next.After, evicted.ID)
	}
	return append(plan, next)
}

func (s *servers) newAlloc(j *serverJob, seat *seat) model.ServerAlloc {
	s.placed++
	seat.placements++
	a := model.ServerAlloc{Disconnect: j.disconnect}
	// The order of the ids says nothing, as with UUIDs.
	a.ID, a.Group, a.Index, a.StopAfter = messages.AllocID(fmt.Sprintf("%c%02d", 'b'+s.d.IntN(8), s.placed)), seat.group, seat.index, j.stopAfter
	a.ChosenPorts = map[string]int{}
	for i, port := range j.specs[seat.group].Groups[0].Network.Ports {
		if port.Static == 0 {
			a.ChosenPorts[port.Label] = 21000 + 4*s.placed + i
		}
	}
	return j.inVersion(a, seat)
}

func (j *serverJob) inVersion(a model.ServerAlloc, seat *seat) model.ServerAlloc {
	a.Job, a.Version, a.Refusal = j.specs[seat.group], j.version, j.refusal
	if a.Job.Groups[0].Update.MaxParallel > 0 {
		a.Deployment = fmt.Sprintf("%.4s-%d", j.job.Spec, j.version)
	}
	return a
}
