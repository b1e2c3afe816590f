package job

import (
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// update brings the holders of earlier versions up to date. What can break a task, a
// replacement, new template text or a restart for Connect, takes a turn and goes as fast as
// the deployment allows.
func (g *replicas) update(c *loop.Context) {
	var outdated []int
	for i, s := range g.seats {
		switch a := s.holder; {
		case a == nil || a.Record.Version == g.version():
		case g.inPlace(c, a) && !a.final() && !g.needsTurn(a.group(c)):
			g.updateInPlace(c, a)
		default:
			outdated = append(outdated, i)
		}
	}
	if len(outdated) == 0 {
		return
	}
	g.contested = true
	allowed := len(outdated)
	if g.rollout(g.group.Name) != nil {
		allowed = g.group.Update.MaxParallel
		for _, s := range g.seats {
			if s.holder == nil || s.holder.Record.Version == g.version() && s.holder.Record.Health != messages.Healthy {
				allowed--
			}
		}
	}
	reason := fmt.Sprintf("version %d of the job replaces it", g.version())
	for _, i := range outdated {
		s := &g.seats[i]
		a := s.holder
		if a.final() { // it serves nobody
			a.stop(reason, messages.StopOptions{})
			s.holder, s.last = nil, a
			continue
		}
		down := g.downAnyway(c, s, g.Record.Versions[0].SubmittedAt)
		if !down && (allowed <= 0 || s.turn == nil && !g.canSpare(c, s)) {
			continue
		}
		inPlace := g.inPlace(c, a)
		if !inPlace && a.Report.State == messages.AllocRunning && !g.nodeCanStart(c) {
			continue
		}
		allowed--
		if g.takesTurns(c, a) {
			g.takeTurn(c, i, down)
		}
		if inPlace {
			g.updateInPlace(c, a)
			a.Report.Fit, a.Report.Steady = false, false // they spoke of the version before
		} else {
			a.stop(reason, messages.StopOptions{})
			s.holder, s.leaving = nil, true
		}
	}
}

// needsTurn reports whether a change in place is made one replica after another. Without an
// update block all get new template text at once, and it is their restarts that take turns.
func (g *replicas) needsTurn(from *messages.Group) bool {
	return disturbs(from, g.group) && (g.group.Update.Explicit || taskenv.Rewires(from, g.group))
}

// nodeCheck keeps a rollout from stopping a replica whose successor the node could not start.
type nodeCheck struct {
	Passed bool // just now; it holds for one settling
	Retry  loop.Retry
	Fault  string
}

func (g *replicas) nodeCanStart(c *loop.Context) bool {
	name := g.group.Name
	if g.check == nil {
		g.check = new(nodeCheck)
	}
	if g.check.Passed || g.NodeChecks[name] != nil {
		return g.check.Passed
	}
	if g.NodeChecks == nil {
		g.NodeChecks = map[string]*nodeCheck{}
	}
	g.NodeChecks[name] = g.check
	if g.check.Fault != "" {
		g.note("group %q keeps running as it is, since the node could not start its new version: %s", name, g.check.Fault)
	}
	if slot := checkSlot.For(name); g.check.Retry.Due(c, slot) {
		var drivers []string
		for _, task := range g.group.Tasks {
			drivers = append(drivers, task.Driver)
		}
		slices.Sort(drivers)
		g.Record.CheckedAt = c.Now()
		c.DoOnceSaved(slot, effect.CheckNode{Drivers: slices.Compact(drivers), Tasks: g.extraTasks(c)})
	}
	return false
}

func (n *nodeCheck) onChecked(c *loop.Context, fault effect.Fault) {
	if n.Passed, n.Fault = fault.OK(), fault.Text; !n.Passed {
		n.Retry.Fail(c, backoff)
	}
}
