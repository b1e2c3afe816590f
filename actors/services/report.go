package services

import (
	"cmp"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

const outputSlot loop.Slot = "output" // for each failing check

// A failing check's output is read again after outputRefresh. While it stays the same, that wait
// doubles up to maxOutputRefresh, so that a long outage does not push its own beginning out of the journal.
const outputRefresh, maxOutputRefresh = 5 * time.Second, time.Minute

// probeReport is what people have been told of a check.
type probeReport struct {
	Told   messages.CheckStatus // by the latest event
	Output string               // while it does not pass
	// Read is the status for which the output was last asked for. That was at ReadAt.
	Read    messages.CheckStatus
	ReadAt  messages.Time
	Refresh time.Duration
}

// reportChecks keeps the outputs of failing checks up to date, and has an event for each change of status.
func (s *services) reportChecks(c *loop.Context, group *messages.Group) {
	// The world cannot redact what it does not know to be a secret.
	mayRead := !slices.ContainsFunc(s.Order.Tasks, func(t peer.TaskReport) bool { return t.SecretsUnknown })
	for _, e := range s.Wanted {
		for _, p := range e.Probes {
			r, status, slot := &s.Probes[p.ID].Report, s.lastStatus(e, p), outputSlot.For(p.ID)
			switch {
			case status == "" || status == messages.Passing:
				c.Cancel(slot)
				r.Output, r.Read = "", ""
			case !mayRead:
				c.Cancel(slot)
				r.Output, r.Read = "its output is left out, since this agent has not read the task's secrets", ""
			case p.Check.Type == messages.ScriptCheck && s.task(group, p.Check.Task).Phase != messages.TaskRunning:
				c.Cancel(slot)
				r.Output, r.Read = "its task is not running", ""
			case r.Read != status || !c.Busy(slot) && c.Passed(r.ReadAt.Add(r.Refresh)):
				r.Read, r.ReadAt = status, c.Now()
				c.Do(slot, effect.ReadCheckOutput{ID: p.ID, Alloc: p.Alloc})
			}
			if status != "" && status != r.Told && !c.Busy(slot) && (status == messages.Passing || r.Told != "" || s.failureIsNews(c, group, p)) {
				r.Told = status
				event := s.Order.Placement.Event(c.Now(), messages.EventCheck, describe(e, p, status, r.Output))
				event.Task, event.Check = e.Task, status
				c.Notify(event)
			}
		}
	}
}

// failureIsNews is for a check's first status. Nobody expects it to pass before it has seen its tasks
// run for an interval, and a new agent needs a moment to learn what to redact.
func (s *services) failureIsNews(c *loop.Context, group *messages.Group, p messages.Probe) bool {
	tasks, startedAt := s.checkedTasks(group, p.Check)
	return len(tasks) > 0 && c.Passed(max(startedAt.Add(p.Check.Interval), s.Since.Add(time.Second)))
}

// healthNow counts every check, since Consul sends no traffic past a critical one whatever on_update says.
func (s *services) healthNow() messages.Health {
	if len(s.Consul.Maintenance) > 0 {
		return messages.Unhealthy
	}
	known := s.Trouble == ""
	for _, e := range s.Wanted {
		for _, p := range e.Probes {
			status := s.lastStatus(e, p)
			if p.Check.Fails(status) {
				return messages.Unhealthy
			}
			known = known && status != ""
		}
	}
	if !known {
		return ""
	}
	return messages.Healthy
}

func (s *services) onOutput(c *loop.Context, m effect.CheckOutput) {
	_, id := c.Slot()
	r := &s.Probes[id].Report
	if r.Output != m.Output {
		r.Output, r.Refresh = m.Output, 0
	}
	r.Refresh = min(max(2*r.Refresh, outputRefresh), maxOutputRefresh)
}

func describe(e messages.Endpoint, p messages.Probe, status messages.CheckStatus, output string) string {
	return messages.DescribeCheck(p.Check.Name, e.Service.Name, status, output)
}

func (s *services) publish(c *loop.Context, endpoints []messages.Endpoint, withheld string) {
	p := s.Order.Placement
	if trouble := cmp.Or(withheld, s.Consul.Trouble); trouble != s.Trouble {
		switch s.Trouble = trouble; {
		case withheld != "":
			c.Notify(p.Event(c.Now(), messages.EventService, "its services cannot be updated in Consul until the job is corrected: "+withheld))
		case trouble != "":
			c.Notify(p.Event(c.Now(), messages.EventService, "its services could not be updated in Consul, and are tried again: "+trouble))
		case len(s.Wanted) > 0:
			c.Notify(p.Event(c.Now(), messages.EventService, "its services are up to date in Consul again"))
		case !s.hasUnwantedServices(c):
			c.Notify(p.Event(c.Now(), messages.EventService, "Consul holds none of its services"))
		}
	}
	published := messages.ServicesStatus{Alloc: p.ID, Endpoints: endpoints, Trouble: s.Trouble, Maintenance: s.Consul.Maintenance}
	for _, e := range s.Wanted {
		for _, probe := range e.Probes {
			putUnlessEmpty(&published.Checks, probe.ID, s.lastStatus(e, probe))
			putUnlessEmpty(&published.Outputs, probe.ID, s.Probes[probe.ID].Report.Output)
		}
	}
	c.Publish(published)
}

func putUnlessEmpty[V ~string](m *map[string]V, key string, value V) {
	if value == "" {
		return
	}
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}
