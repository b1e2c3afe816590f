package check

import (
	"slices"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/messages"
)

// checkHealthShown runs after a step, for each allocation that has published something.
func (c *Checker) checkHealthShown(outputs []loop.Output) {
	for _, out := range outputs {
		switch v := out.Value.(type) {
		case messages.AllocStatus:
			c.checkHealthNow(v.ID)
		case messages.TaskStatus:
			c.checkHealthNow(v.Task.Alloc)
			c.checkReady(v.Task.Alloc)
		case messages.ServicesStatus:
			c.checkHealthNow(v.Alloc)
			c.checkReady(v.Alloc)
		case messages.Event:
			c.checkCauses(v)
		}
	}
}

// checkHealthNow holds an allocation that is shown as healthy to all else that is shown of it.
func (c *Checker) checkHealthNow(id messages.AllocID) {
	if c.alloc(id).status.HealthNow != messages.Healthy {
		return
	}
	a, _ := c.view.Alloc(id)
	for _, t := range a.Tasks {
		if done := t.Phase == messages.TaskDead && !t.Failed; t.Essential && !done && (t.Phase != messages.TaskRunning || t.Unknown != "") {
			c.Fail("true health", "%s is shown as healthy while its task is %s %s", t.Task, t.Phase, t.Unknown)
		}
	}
	for _, e := range a.Services.Endpoints {
		for _, p := range e.Probes {
			if status := a.Services.Checks[p.ID]; status == "" || status == messages.Critical {
				c.Fail("true health", "%s is shown as healthy while its check %q has the status %q", id, p.Check.Name, status)
			}
		}
	}
}

// checkReady holds the readiness of built-in services to the tasks and checks that are shown.
func (c *Checker) checkReady(id messages.AllocID) {
	a, _ := c.view.Alloc(id)
	for _, e := range a.Services.Endpoints {
		if runs, failing, _ := readiness(a, e); e.Service.Provider == messages.BuiltinProvider && !e.Unready && (!runs || failing) {
			c.Fail("ready services", "%s is listed, though its task runs: %t, and a check fails: %t", e.ID, runs, failing)
		}
	}
}

// unlisted names a built-in service that can serve, and gets no traffic.
func (c *Checker) unlisted(id messages.AllocID) *Violation {
	a, _ := c.view.Alloc(id)
	for _, e := range a.Services.Endpoints {
		if runs, failing, unknown := readiness(a, e); e.Unready && runs && !failing && !unknown {
			return c.violation("ready services", "%s is not listed, though its task runs and its checks pass", e.ID)
		}
	}
	return nil
}

func readiness(a view.Alloc, e messages.Endpoint) (runs, failing, unknown bool) {
	group := a.Status.Job.Group(a.Status.Group)
	for _, t := range a.Tasks {
		serves := t.Task.Name == e.Task || e.Task == "" && group.Serves(e.Service, t.Task.Name)
		runs = runs || serves && t.Phase == messages.TaskRunning
	}
	for _, p := range e.Probes {
		if status := a.Services.Checks[p.ID]; p.Check.OnUpdate != messages.IgnoreCheck {
			failing, unknown = failing || p.Check.Fails(status), unknown || status == ""
		}
	}
	return runs, failing, unknown
}

// checkCauses requires an explanation of every start but an allocation's first.
func (c *Checker) checkCauses(e messages.Event) {
	const longest = 32
	if len(e.Causes) > longest {
		c.Fail("explained", "the chain of causes of %s/%s has grown to %d steps", e.Alloc, e.Task, len(e.Causes))
	}
	if e.Type != messages.EventStarted {
		return
	}
	if t := c.task(messages.TaskRef{Alloc: e.Alloc, Name: e.Task}); t.status.Restarts > 0 && len(e.Causes) == 0 {
		c.Fail("explained", "%s/%s has restarted, and its event names no cause", e.Alloc, e.Task)
	}
}

// staleCheck names a check that Consul runs, and whose status the node does not show.
func (c *Checker) staleCheck(id messages.AllocID) *Violation {
	a, _ := c.view.Alloc(id)
	// A sidecar that has started with a bad value can keep check_restart going for ever, and each restart registers the check anew.
	looping := slices.ContainsFunc(a.Tasks, func(t messages.TaskStatus) bool { return t.Restarts > 100 })
	for _, e := range a.Services.Endpoints {
		for _, p := range e.Probes {
			if shown := a.Services.Checks[p.ID]; c.world.HasRun(p.ID) && (shown != "" || !looping) && shown != c.world.CheckStatus(p.ID) {
				return c.violation("true health", "check %q of %s is shown as %q, and is %s", p.Check.Name, id, shown, c.world.CheckStatus(p.ID))
			}
		}
	}
	return nil
}
