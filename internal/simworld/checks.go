package simworld

import (
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/messages"
)

// firstProbe is how long a check keeps its initial status.
const firstProbe = 100 * time.Millisecond

// check is a check in Consul. The exported fields come from its registration.
type check struct {
	CheckID, Name string
	TTL           string
	Status        messages.CheckStatus

	updatedAt messages.Time
}

// SetCheck forces the outcome of the checks that have a name, or belong to a
// service of that name. An empty status lets them follow their tasks again.
func (w *World) SetCheck(name string, status messages.CheckStatus) { w.checks[name] = status }

func (w *World) findCheck(id string) (string, *Service, *check) {
	for serviceID, service := range w.Consul.Services {
		for _, c := range service.Checks {
			if c.CheckID == id {
				return serviceID, service, c
			}
		}
	}
	return "", nil, nil
}

func (w *World) listChecks(ids []string) messages.ChecksFound {
	found := map[string]messages.CheckStatus{}
	for _, id := range ids {
		serviceID, service, c := w.findCheck(id)
		switch {
		case c == nil:
		case c.TTL != "":
			found[id] = c.Status
			if ttl, _ := time.ParseDuration(c.TTL); w.now.Sub(c.updatedAt) > ttl {
				found[id] = messages.Critical
			}
		case w.now.Sub(service.registeredAt) < firstProbe:
			found[id] = c.Status
		default:
			found[id] = w.probe(c.Name, service.Name, func(p *Process) bool { return serves(p, serviceID) })
		}
	}
	return messages.ChecksFound{Checks: found}
}

// serves reports whether a service is that of a process's task, or of its group.
func serves(p *Process, serviceID string) bool {
	rest, ok := strings.CutPrefix(messages.TrimServicePrefix(serviceID), string(p.Run.Task.Alloc))
	return ok && (strings.HasPrefix(rest, "-group-") || strings.HasPrefix(rest, "-"+p.Run.Task.Name+"-"))
}

// probe passes if some process is there to answer, and none is unhealthy.
func (w *World) probe(check, service string, answers func(*Process) bool) messages.CheckStatus {
	for _, name := range []string{check, service} {
		if status := w.checks[name]; status != "" {
			return status
		}
	}
	status := messages.Critical
	for _, p := range w.processes {
		if p.Running() && answers(p) {
			if !p.Healthy() {
				return messages.Critical
			}
			status = messages.Passing
		}
	}
	return status
}

func (w *World) updateCheck(e messages.UpdateCheck) messages.Fault {
	_, _, c := w.findCheck(e.ID)
	if c == nil {
		return fault(messages.NotFound, "Consul has no such check")
	}
	c.Status, c.updatedAt = e.Status, w.now
	return messages.Fault{}
}

func (w *World) runCheck(e messages.RunCheck) messages.Checked {
	probe := e.Probe
	if probe.Check.Type == messages.ScriptCheck && !w.Process(e.Run).Running() {
		return messages.Checked{Fault: notRunning}
	}
	service := ""
	for _, endpoint := range w.endpoints[probe.Alloc] {
		if slices.ContainsFunc(endpoint.Probes, func(p messages.Probe) bool { return p.ID == probe.ID }) {
			service = endpoint.Service.Name
		}
	}
	return messages.Checked{Status: w.probe(probe.Check.Name, service, func(p *Process) bool {
		return p.Run.Task.Alloc == probe.Alloc && (probe.Check.Task == "" || probe.Check.Task == p.Run.Task.Name)
	})}
}
