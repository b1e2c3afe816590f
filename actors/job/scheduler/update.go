package scheduler

import (
	"fmt"

	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
)

// update brings allocations of earlier versions up to date. A change that can break a task (a
// replacement, new template text or a restart for Connect) takes a turn, and goes as fast as
// the deployment allows.
func (g *groupPass) update() {
	var outdated []int
	for i, r := range g.replicas {
		switch a := r.current; {
		case a == nil || a.Version == g.version:
		case g.inPlace(a) && !a.final() && !g.needsTurn(g.groupOf(a)):
			if g.hasRoom(g.spec, a) {
				g.updateInPlace(a)
			}
		case !g.hasRoom(g.spec, a):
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
		for _, r := range g.replicas {
			if r.current == nil && !r.shutOut || r.current != nil && r.current.Version == g.version && r.current.Health != messages.Healthy {
				allowed--
			}
		}
	}
	reason := fmt.Sprintf("version %d of the job replaces it", g.version)
	for _, i := range outdated {
		r := &g.replicas[i]
		a := r.current
		if !g.hasRoom(g.spec, a) { // an earlier one has taken it
			continue
		}
		if a.final() { // it serves nobody
			g.reserve(a)
			g.stop(a, reason)
			r.current, r.last = nil, a
			continue
		}
		down := g.downAnyway(r, g.job.Versions[0].SubmittedAt)
		if !down && (allowed <= 0 || r.turn == nil && !g.canSpare(r)) {
			continue
		}
		inPlace := g.inPlace(a)
		if !inPlace && a.Report.State == messages.AllocRunning && (g.successorWouldWait() || !g.nodeCanStart(a)) {
			continue
		}
		allowed--
		if g.takesTurns(a) {
			g.takeTurn(i, down)
		}
		if inPlace {
			g.updateInPlace(a)
			a.Report.Passing, a.Report.Healthy = false, false // they described the version before
		} else {
			g.reserve(a)
			g.stop(a, reason)
			r.current, r.stopping = nil, true
		}
	}
}

// needsTurn reports whether a change in place is made one replica after another. Without an
// update block all get new template text at once, and it is their restarts that take turns.
func (g *groupPass) needsTurn(from *messages.Group) bool {
	return disturbsInPlace(from, g.group) && (g.group.Update.Explicit || taskenv.RestartsConnectTask(from, g.group))
}

// inPlace caches its answer, which is asked for at every step of a rollout.
func (p *Pass) inPlace(a *alloc) bool {
	if a.ComparedWith != p.spec.Spec {
		a.ComparedWith, a.InPlace = p.spec.Spec, InPlace(p.env.Spec(a.Spec), p.spec, a.Group)
	}
	return a.InPlace
}

func (p *Pass) updateInPlace(a *alloc) {
	p.count(a, -1)
	a.Spec, a.Version, a.ComparedWith = p.spec.Spec, p.version, ""
	p.count(a, 1)
	p.addToDeployment(a)
	p.assign(a)
}
