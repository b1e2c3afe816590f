package troupe

import (
	"cmp"
	"context"

	"github.com/troupe/troupe/messages"
)

// Check is the latest outcome of a check.
type Check struct {
	ID, Name, Service string
	Task              string // empty for a check of a group's service
	// Status is empty until the check has run, and while Consul does not answer.
	Status messages.CheckStatus
	// Output is redacted. Of a check that Consul runs, it is known only while that does not pass.
	Output string
	// Ignored says that it is failing, and that its on_update lets a rollout go on all the same.
	Ignored bool `json:",omitempty"`
}

// Failing reports whether the check is known not to pass.
func (c Check) Failing() bool { return c.Status != "" && c.Status != messages.Passing }

// Checks lists the checks of the allocation's running services. Only the failing ones have an Output, which is cut short.
func (a Alloc) Checks() (checks []Check) {
	for _, endpoint := range a.Services.Endpoints {
		for _, probe := range endpoint.Probes {
			check := Check{
				ID: probe.ID, Name: probe.Check.Name, Service: endpoint.Service.Name, Task: endpoint.Task,
				Status: a.Services.Checks[probe.ID], Output: a.Services.Outputs[probe.ID],
			}
			check.Ignored = check.Failing() && (probe.Check.OnUpdate == messages.IgnoreCheck || !probe.Check.Fails(check.Status))
			checks = append(checks, check)
		}
	}
	return checks
}

// Checks is [Alloc.Checks], with whole outputs, and also with those of the passing checks that the node runs
// itself: scripts, and those of built-in services.
func (n *Node) Checks(ctx context.Context, id AllocID) ([]Check, error) {
	alloc, err := n.Alloc(ctx, id)
	checks := alloc.Checks()
	if n.live != nil {
		for i, check := range checks {
			checks[i].Output = cmp.Or(n.live.CheckOutput(id, check.ID), check.Output)
		}
	}
	return checks, err
}

// Running reports whether the allocation's main tasks and proxies have their processes, apart from those that have done their work.
// Its State is no such promise: that stays running while a task waits to start or to restart.
func (a Alloc) Running() (running bool) {
	for _, task := range a.Tasks {
		if task.Essential && (task.Phase != messages.TaskDead || task.Failed) {
			if running = task.Phase.Alive(); !running {
				break
			}
		}
	}
	return running
}

// Healthy reports whether the allocation is known to serve now.
func (a Alloc) Healthy() bool { return a.HealthNow == messages.Healthy }
