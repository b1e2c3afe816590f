package model

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// firstProbe is how long a check keeps its initial status.
const firstProbe = 100 * time.Millisecond

// check is a check in Consul. The exported fields come from its registration.
type check struct {
	CheckID, Name string
	TTL, Interval string
	Status        messages.CheckStatus

	updatedAt, firstRun messages.Time
	// oldOutput says that it was registered again, which saved its output. After
	// a restart, nothing then shows that it has yet to run.
	oldOutput bool
	ofProxy   bool // it probes the service's sidecar
}

func (c *check) lapsed(now messages.Time) bool {
	ttl, _ := time.ParseDuration(c.TTL)
	return c.TTL != "" && now.Sub(c.updatedAt) > ttl
}

// reloadChecks makes Consul's own checks critical until their first runs, which are spread over an interval.
func (m *Machine) reloadChecks(down time.Duration) {
	for _, id := range slices.Sorted(maps.Keys(m.Consul.Services)) {
		for _, check := range m.Consul.Services[id].Checks {
			if interval, _ := time.ParseDuration(check.Interval); interval > 0 {
				check.Status, check.firstRun = messages.Critical, m.now.Add(down+time.Duration(m.random.Int64N(int64(interval))))
			}
		}
	}
}

// HasRun reports whether a check's status in Consul comes from a run of Consul's own.
func (m *Machine) HasRun(id string) bool {
	_, _, check := m.findCheck(id)
	return check != nil && check.TTL == "" && m.now >= check.firstRun
}

// HasScriptChecks reports whether Consul has a check that the node must report on.
func (m *Machine) HasScriptChecks() bool {
	return m.serviceWith(func(k *check) bool { return k.TTL != "" }) != ""
}

// ServiceWithExpiredTTL returns a service with a check that was not critical until its TTL ran out, if there is one.
func (m *Machine) ServiceWithExpiredTTL() string {
	return m.serviceWith(func(k *check) bool { return k.Status != messages.Critical && k.lapsed(m.now) })
}

func (m *Machine) serviceWith(match func(*check) bool) string {
	for _, id := range slices.Sorted(maps.Keys(m.Consul.Services)) {
		if slices.ContainsFunc(m.Consul.Services[id].Checks, match) {
			return id
		}
	}
	return ""
}

// SetCheck forces the outcome of the checks that have a name, or belong to a
// service of that name. An empty status lets them follow their tasks again.
func (m *Machine) SetCheck(name string, status messages.CheckStatus) { m.checks[name] = status }

func (m *Machine) findCheck(id string) (string, *Service, *check) {
	for serviceID, service := range m.Consul.Services {
		for _, k := range service.Checks {
			if k.CheckID == id {
				return serviceID, service, k
			}
		}
	}
	return "", nil, nil
}

// CheckStatus returns a check's status in Consul.
func (m *Machine) CheckStatus(id string) messages.CheckStatus {
	return m.listChecks([]string{id}).Checks[id]
}

func (m *Machine) listChecks(ids []string) effect.ChecksFound {
	found := effect.ChecksFound{Checks: map[string]messages.CheckStatus{}, Reconnects: int64(m.Consul.recovery.count + 1)}
	for _, id := range ids {
		serviceID, service, c := m.findCheck(id)
		if c == nil {
			continue
		}
		status, hasRun := c.Status, m.HasRun(id)
		if c.lapsed(m.now) {
			status = messages.Critical
		} else if hasRun {
			status = m.probe(c.Name, service.Name, func(p *Process) bool { return serves(p, serviceID) && (!c.ofProxy || p.Loaded[BootstrapFile] != nil) })
		}
		found.Checks[id] = status
		if hasOutput := (hasRun || c.oldOutput) && !m.Consul.DiscardOutput; status != messages.Passing && c.TTL == "" && !hasOutput {
			found.MaybeUnchecked = append(found.MaybeUnchecked, id)
		}
	}
	return found
}

// serves reports whether a service is that of a process's task, or of its group.
func serves(p *Process, serviceID string) bool {
	rest, ok := strings.CutPrefix(messages.TrimServicePrefix(serviceID), string(p.Run.Task.Alloc))
	return ok && (strings.HasPrefix(rest, "-group-") || strings.HasPrefix(rest, "-"+p.Run.Task.Name+"-"))
}

// probe passes if some process is there to answer, and none is unhealthy.
func (m *Machine) probe(check, service string, answers func(*Process) bool) messages.CheckStatus {
	for _, name := range []string{check, service} {
		if status := m.checks[name]; status != "" {
			return status
		}
	}
	status := messages.Critical
	for _, p := range m.processes {
		if p.Running() && answers(p) {
			if !p.Healthy() {
				return messages.Critical
			}
			status = messages.Passing
		}
	}
	return status
}

func (m *Machine) updateCheck(e effect.UpdateCheck) effect.Fault {
	_, _, check := m.findCheck(e.ID)
	if check == nil {
		return fault(effect.NotFound, "Consul has no such check")
	}
	if check.lapsed(m.now) {
		check.Status = messages.Critical
	}
	check.Status, check.updatedAt = cmp.Or(e.Status, check.Status), m.now
	return effect.Fault{}
}

func (m *Machine) runCheck(e effect.RunCheck) effect.Checked {
	probe := e.Probe
	if probe.Check.Type == messages.ScriptCheck && !m.Process(e.Run).Running() {
		return effect.Checked{Fault: notRunning}
	}
	service := ""
	for _, endpoint := range m.endpoints[probe.Alloc] {
		if slices.ContainsFunc(endpoint.Probes, func(p messages.Probe) bool { return p.ID == probe.ID }) {
			service = endpoint.Service.Name
		}
	}
	return effect.Checked{Status: m.probe(probe.Check.Name, service, func(p *Process) bool {
		return p.Run.Task.Alloc == probe.Alloc && (probe.Check.Task == "" || probe.Check.Task == p.Run.Task.Name)
	})}
}
