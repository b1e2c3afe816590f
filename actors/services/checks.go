package services

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

const checkSlot loop.Slot = "check" // for each probe that Troupe runs itself

// probe is the state of one check of an advertised service.
type probe struct {
	// For a check that Troupe runs:
	Run    int
	NextAt messages.Time
	Status messages.CheckStatus
	// AskedAt is when the latest check began, and StatusOf when the one that gave Status did.
	AskedAt, StatusOf messages.Time

	FailingSince messages.Time
	FailedAt     messages.Time // when it was last known not to pass
	Report       probeReport
}

func ownCheck(e messages.Endpoint, p messages.Probe) bool {
	return p.Check.Type == messages.ScriptCheck || p.OfGateway() || !inConsul(e.Service)
}

func (s *services) runChecks(c *loop.Context, group *messages.Group) {
	old := s.Probes
	s.Probes = map[string]*probe{}
	for _, e := range s.Wanted {
		for _, p := range e.Probes {
			if s.Probes[p.ID] = old[p.ID]; s.Probes[p.ID] == nil {
				s.Probes[p.ID] = new(probe)
			}
			if ownCheck(e, p) {
				s.runCheck(c, group, e, p)
			}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(old)) {
		if s.Probes[id] == nil {
			c.Cancel(checkSlot.For(id))
			c.Cancel(outputSlot.For(id))
		}
	}
}

func (s *services) runCheck(c *loop.Context, group *messages.Group, e messages.Endpoint, p messages.Probe) {
	state, slot, eff := s.Probes[p.ID], checkSlot.For(p.ID), effect.RunCheck{Probe: p}
	if p.Check.Type == messages.ScriptCheck {
		t := s.task(group, p.Check.Task)
		if t.Phase != messages.TaskRunning {
			// A group service outlasts its task's run, and must not go on passing.
			c.Cancel(slot)
			if state.Run != 0 && state.Status != messages.Critical {
				s.setStatus(c, p.ID, messages.Critical)
			}
			return
		}
		if state.Run != t.Run {
			state.Run, state.NextAt = t.Run, 0
		}
		eff.Run = effect.RunRef{Task: messages.TaskRef{Alloc: p.Alloc, Name: p.Check.Task}, Run: t.Run, Driver: group.Task(p.Check.Task).Driver}
	}
	if !c.Busy(slot) && c.Passed(s.nextCheck(group, e, p)) {
		state.AskedAt, state.NextAt = c.Now(), c.Now().Add(p.Check.Interval)
		c.Do(slot, eff)
	}
}

func (s *services) onChecked(c *loop.Context, m effect.Checked) {
	_, id := c.Slot()
	if m.OK() {
		s.setStatus(c, id, m.Status)
	} else if m.Kind != effect.NotFound {
		// A problem of the node says nothing of the task. Consul is told all the
		// same, or it would take the silence for a failure.
		s.setStatus(c, id, "")
	}
}

func (s *services) setStatus(c *loop.Context, id string, status messages.CheckStatus) {
	state := s.Probes[id]
	state.Status, state.StatusOf = status, state.AskedAt
	for _, e := range s.Wanted {
		if inConsul(e.Service) && slices.ContainsFunc(e.Probes, func(p messages.Probe) bool { return p.ID == id && !p.OfGateway() }) {
			c.Send(peer.ConsulAddr, peer.ScriptChecked{Service: e.ID, Check: id, Status: status})
		}
	}
}

// lastStatus is a check's status as last read. That is good enough to show.
func (s *services) lastStatus(e messages.Endpoint, p messages.Probe) messages.CheckStatus {
	if ownCheck(e, p) {
		return s.Probes[p.ID].Status
	}
	return s.Consul.Checks[p.ID]
}

// status is a check's status, if that is fresh enough to decide on.
func (s *services) status(e messages.Endpoint, p messages.Probe) messages.CheckStatus {
	if !ownCheck(e, p) && !s.Consul.Watched {
		return ""
	}
	return s.lastStatus(e, p)
}

// checkedTasks returns the positions of the running tasks that a check applies to, and
// when the last of them started.
func (s *services) checkedTasks(group *messages.Group, check messages.Check) (tasks []int, startedAt messages.Time) {
	for i, spec := range group.Tasks {
		if t := s.Order.Tasks[i]; t.Phase == messages.TaskRunning && (spec.Name == check.Task || check.Task == "" && spec.Hook == messages.Main) {
			tasks, startedAt = append(tasks, i), max(startedAt, t.StartedAt)
		}
	}
	return tasks, startedAt
}

// unhealthy says which service is not registered, or which check that counts does not pass. It is empty if there is none.
func (s *services) unhealthy(c *loop.Context, group *messages.Group) (why string) {
	if !s.Order.Advertise {
		why = "its services are not advertised"
	}
	for _, e := range s.Wanted {
		if !s.registered(c, e) {
			return strings.TrimSuffix(fmt.Sprintf("service %s is not registered: %s", e.Service.Name, s.Trouble), ": ")
		}
		for _, p := range e.Probes {
			switch status := s.status(e, p); {
			case p.Check.OnUpdate == messages.IgnoreCheck:
			case p.Check.Fails(status):
				return describe(e, p, status, s.Probes[p.ID].Report.Output)
			case why == "" && (status == "" || s.mayPredateRun(c, group, e, p)):
				why = fmt.Sprintf("%s, whose interval is %s, has no result yet", messages.NameCheck(p.Check.Name, e.Service.Name), p.Check.Interval)
			}
		}
	}
	return why
}

// mayPredateRun is for a group's check. That stays registered through a restart, so for a while it may still describe the run before.
func (s *services) mayPredateRun(c *loop.Context, group *messages.Group, e messages.Endpoint, p messages.Probe) bool {
	tasks, startedAt := s.checkedTasks(group, p.Check)
	restarted := slices.ContainsFunc(tasks, func(i int) bool { return s.Order.Tasks[i].Run > 1 })
	return e.Task == "" && restarted && !c.Passed(startedAt.Add(p.Check.Interval+p.Check.Timeout+peer.CheckPoll))
}

// applyCheckRestart applies check_restart. Grace counts from each start of the task,
// and a state that is not known, as when Consul is down, is no failure.
func (s *services) applyCheckRestart(c *loop.Context, group *messages.Group, reports []peer.TaskServices) {
	for _, e := range s.Wanted {
		for _, p := range e.Probes {
			policy, state, status := p.Check.Restart, s.Probes[p.ID], s.status(e, p)
			if policy == nil {
				continue
			}
			tasks, startedAt := s.checkedTasks(group, p.Check)
			if len(tasks) == 0 || status != messages.Critical && (status != messages.Warning || policy.IgnoreWarnings) {
				state.FailingSince = 0
				continue
			}
			if state.FailingSince == 0 {
				state.FailingSince = c.Now()
			}
			// Before one interval has passed, the check may not have seen this run.
			since := max(state.FailingSince, startedAt.Add(max(policy.Grace, p.Check.Interval)))
			if !c.Passed(since.Add(time.Duration(policy.Limit-1) * p.Check.Interval)) {
				continue
			}
			for _, i := range tasks {
				reports[i].FailedRun = s.Order.Tasks[i].Run
				reports[i].FailedWhy = describe(e, p, status, state.Report.Output)
			}
		}
	}
}
