package services

import (
	"slices"
	"time"

	"github.com/troupe/troupe/messages"
)

// For the first warmUp of a run, a check that keeps its service unready is tried every eagerInterval,
// so that a long interval does not keep traffic from a task that can serve.
const warmUp, eagerInterval = time.Minute, time.Second

// runs describes the tasks to which an endpoint's traffic may go.
type runs struct {
	// since is when the oldest of those that run has started, or 0 if none runs.
	since messages.Time
	// adopted says that all of them have run since before this actor.
	adopted bool
	// restarted says that one of them is not its task's first.
	restarted bool
}

func (s *services) runsBehind(group *messages.Group, e messages.Endpoint) (r runs) {
	r.adopted = true
	for i, spec := range group.Tasks {
		if spec.Name != e.Task && (e.Task != "" || !group.Serves(e.Service, spec.Name)) {
			continue
		}
		t := s.Order.Tasks[i]
		running := t.Phase == messages.TaskRunning
		r.restarted = r.restarted || t.Run > 1
		if r.adopted = r.adopted && running && t.StartedAt < s.Since; running && (r.since == 0 || t.StartedAt < r.since) {
			r.since = t.StartedAt
		}
	}
	return r
}

// gates reports whether a check decides if its service is ready. Consul decides that for its own.
func gates(e messages.Endpoint, p messages.Probe) bool {
	return !inConsul(e.Service) && p.Check.OnUpdate != messages.IgnoreCheck
}

// passedSince reports whether the check's result is good, and is not about an earlier run.
func (state *probe) passedSince(check messages.Check, start messages.Time) bool {
	return state.Status != "" && !check.Fails(state.Status) && state.StatusOf >= start
}

// nextCheck is when a check that Troupe runs is due.
func (s *services) nextCheck(group *messages.Group, e messages.Endpoint, p messages.Probe) messages.Time {
	state, since := s.Probes[p.ID], s.runsBehind(group, e).since
	switch {
	case !gates(e, p) || since == 0 || state.AskedAt >= since.Add(warmUp) || state.passedSince(p.Check, since):
		return state.NextAt
	case state.AskedAt < since:
		return since
	default:
		return min(state.NextAt, state.AskedAt.Add(eagerInterval))
	}
}

// markReady returns the wanted endpoints, with Unready set on the built-in ones that should get no traffic. One is ready
// while a task runs behind it and its checks pass. A check without a result changes nothing, so neither a restart of
// the agent nor a problem of the node takes traffic away.
func (s *services) markReady(group *messages.Group) []messages.Endpoint {
	endpoints, before := s.Wanted, s.Ready
	s.Ready = nil
	for i, e := range s.Wanted {
		if inConsul(e.Service) {
			continue
		}
		if s.Ready == nil {
			endpoints, s.Ready = slices.Clone(s.Wanted), map[string]bool{}
		}
		behind := s.runsBehind(group, e)
		was, known := before[e.ID]
		was = was || !known && behind.adopted
		ready := behind.since != 0 && !slices.ContainsFunc(e.Probes, func(p messages.Probe) bool {
			state := s.Probes[p.ID]
			return gates(e, p) && (p.Check.Fails(state.Status) || !was && !state.passedSince(p.Check, behind.since))
		})
		s.Ready[e.ID], endpoints[i].Unready = ready, !ready
	}
	return endpoints
}
