package check

import (
	"slices"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// placed is what the checker knows of an allocation of any outside scheduler.
type placed struct {
	// generation is the highest that the node has acknowledged.
	generation uint64
	mustGo     bool   // it has acknowledged its purge
	placedBy   uint64 // the request that has used its id again
	// heldAt is the time of the reboot or the suspension after which it has yet to be confirmed, or 0.
	heldAt messages.Time

	// verdicts are those that it has had, by deployment, and deployedAt is when it first was in each.
	verdicts      map[string][]messages.Health
	deployedAt    map[string]messages.Time
	updateRefused bool
}

// outdated reports whether the node has acknowledged a command that comes after this one.
func (c *Checker) outdated(m command.Place) bool {
	generation := m.Alloc.Generation
	return generation != 0 && (generation < c.alloc(m.Alloc.ID).generation || generation <= c.job(m.Job.Key).stopGeneration)
}

// onPlacingReply is for a command that has succeeded.
func (c *Checker) onPlacingReply(request uint64, cmd command.Command) {
	switch m := cmd.(type) {
	case command.Place:
		if c.late[request] {
			c.Fail("generations", "generation %d of allocation %s is accepted after a later one", m.Alloc.Generation, m.Alloc.ID)
		}
		if a := c.alloc(m.Alloc.ID); !a.removed {
			a.generation = max(a.generation, m.Alloc.Generation)
		}
	case command.StopJob:
		if j := c.job(m.Job); !j.purged && j.removedBy < request {
			j.stopGeneration = max(j.stopGeneration, m.Generation)
		}
	case command.StopAlloc:
		a := c.alloc(m.Alloc)
		a.mustGo = a.mustGo || m.Purge && a.placedBy < request
	}
}

// hold is called after a reboot, or after a suspension that the next agent must know of.
func (c *Checker) hold(a *alloc) {
	if a.status.HoldAfterReboot || c.joined() {
		held, known := c.world.Nomad.State.Allocs[a.id]
		a.heldAt, a.withdrawnAtHold = c.world.Now(), c.joined() && (!known || held.Stop != "")
	}
}

// checkConfirmed is called when a task is about to start.
func (c *Checker) checkConfirmed(t *task) {
	if t.alloc.heldAt != 0 && t.spec().Hook != messages.Poststop {
		c.Fail("confirmed", "%s starts after a reboot or a suspension, and its scheduler has not said that it is still wanted", t.ref)
	}
}

// checkVerdict checks the health of a placed allocation, when that is new for its deployment.
func (c *Checker) checkVerdict(a *alloc) {
	s, update, now := &a.status, a.group().Update, c.world.Now()
	if !c.job(a.key()).status.Placed {
		return
	}
	if a.verdicts == nil {
		a.verdicts, a.deployedAt = map[string][]messages.Health{}, map[string]messages.Time{}
	}
	if a.deployedAt[s.Deployment] == 0 {
		a.deployedAt[s.Deployment] = now
	}
	if s.Health == "" || slices.Contains(a.verdicts[s.Deployment], s.Health) {
		return
	}
	a.verdicts[s.Deployment] = append(a.verdicts[s.Deployment], s.Health)
	if update.Health == messages.HealthByHand || a.judgedByUser {
		return
	}
	if s.Health == messages.Unhealthy {
		if waited := now.Sub(a.deployedAt[s.Deployment]); waited < update.HealthyDeadline && !c.ending(a) && !a.updateRefused {
			c.Fail("verdict", "allocation %s is found unhealthy after %s, and its healthy_deadline is %s", a.id, waited, update.HealthyDeadline)
		}
		return
	}
	for _, spec := range a.group().Tasks {
		t := c.task(messages.TaskRef{Alloc: a.id, Name: spec.Name})
		if r := t.latest(); spec.Hook == messages.Main && (r == nil || !c.lasted(r, update.MinHealthyTime)) {
			c.Fail("verdict", "allocation %s is found healthy, and %s has not run for %s", a.id, spec.Name, update.MinHealthyTime)
		}
	}
}

func (c *Checker) unsettledPlacement(a *alloc) *Violation {
	s, update := &a.status, a.group().Update
	switch {
	case !a.current || !c.job(a.key()).status.Placed:
	case a.mustGo:
		return c.violation("nothing leaked", "allocation %s has been purged, and is still there", a.id)
	case a.live() && s.Unconfirmed(&c.world.Node):
		return c.violation("converges", "allocation %s has not been confirmed", a.id)
	case a.live() && s.Current() && s.Health == "" && !s.Job.Type.Finite() && update.HealthyDeadline > 0 && update.Health != messages.HealthByHand:
		return c.violation("verdict", "allocation %s has no verdict", a.id)
	}
	return nil
}
