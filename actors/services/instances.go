package services

import (
	"slices"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

// declareInstances tells the dependencies actor what others can count on. That is more than being ready for
// traffic, which outlasts a doubt: each check must be known to pass, and each task behind the service to run.
func (s *services) declareInstances(c *loop.Context, group *messages.Group, endpoints []messages.Endpoint) {
	var instances peer.Instances
	for _, e := range endpoints {
		behind := s.runsBehind(group, e)
		passes := !slices.ContainsFunc(e.Probes, func(p messages.Probe) bool { return !s.passesNow(c, e, p, behind) })
		instance := peer.Instance{
			Service: e.Service.Name,
			Healthy: !e.Unready && passes && s.registered(c, e) && !slices.Contains(s.Consul.Maintenance, e.ID) && (e.Task != "" || s.served(group, e.Service)),
		}
		if !inConsul(e.Service) {
			instance.Namespace = e.Placement.Job.Namespace
		}
		instances.List = append(instances.List, instance)
		if connect := e.Service.Connect; connect != nil && connect.Sidecar != nil {
			instance.Service += taskenv.SidecarSuffix
			instances.List = append(instances.List, instance)
		}
	}
	c.Declare(peer.DependenciesAddr, instances)
}

// passesNow reports whether a check passes for the present runs. A registration can outlast a run, and Consul a
// reboot, so after one a pass counts only if it has followed a failure, or the check has had the time to run again.
func (s *services) passesNow(c *loop.Context, e messages.Endpoint, p messages.Probe, behind runs) bool {
	state, status := s.Probes[p.ID], s.lastStatus(e, p)
	switch {
	case status == "":
		return false
	case p.Check.Fails(status):
		state.FailedAt = c.Now()
		return false
	case ownCheck(e, p):
		return state.passedSince(p.Check, behind.since)
	default:
		return !behind.restarted || state.FailedAt >= behind.since || c.Passed(behind.since.Add(p.Check.Interval+p.Check.Timeout+peer.IdleCheckPoll))
	}
}

// served reports whether the tasks behind a group service run. It is registered before they start, and may have no check.
func (s *services) served(group *messages.Group, service messages.Service) (running bool) {
	for i, spec := range group.Tasks {
		if t := s.Order.Tasks[i]; !t.Done && group.Serves(service, spec.Name) {
			if running = t.Phase == messages.TaskRunning; !running {
				return false
			}
		}
	}
	return running
}
