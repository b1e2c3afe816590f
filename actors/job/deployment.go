package job

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

// deployment returns the deployment of the current version, if it has one.
func (j *job) deployment() *messages.Deployment {
	if r := &j.Record; len(r.Deployments) > 0 && r.Deployments[0].Version == j.version() {
		return &r.Deployments[0]
	}
	return nil
}

// running returns the deployment that is under way, if there is one.
func (j *job) running() *messages.Deployment {
	if d := j.deployment(); d != nil && d.State == messages.DeploymentRunning {
		return d
	}
	return nil
}

// rollout returns a group's part in the running deployment, if it has one.
func (j *job) rollout(group string) *messages.GroupRollout {
	if d := j.running(); d != nil {
		if i := slices.IndexFunc(d.Groups, func(g messages.GroupRollout) bool { return g.Group == group }); i >= 0 {
			return &d.Groups[i]
		}
	}
	return nil
}

// holdsBack reports whether a group's earlier version must stay: the deployment has failed,
// or canaries have not been promoted. A group with none of its own waits for all the others'.
func (j *job) holdsBack(group string) bool {
	if d := j.deployment(); d != nil && d.State == messages.DeploymentFailed {
		return true
	}
	if g := j.rollout(group); g != nil && g.Canaries > 0 {
		return !g.Promoted
	}
	return j.beforePromotion()
}

// startDeployment leaves the canaries out for a version that is trusted.
func (j *job) startDeployment(c *loop.Context, trusted bool) {
	r, spec := &j.Record, j.spec(c)
	if spec.Type != messages.ServiceJob || r.Placed || launcher(spec) {
		return
	}
	d := messages.Deployment{Version: j.version(), State: messages.DeploymentRunning, Description: underWay}
	for _, group := range spec.Groups {
		if group.Update.MaxParallel == 0 || group.Count == 0 {
			continue
		}
		g := messages.GroupRollout{Group: group.Name, Desired: group.Count}
		if group.Update.Canary > 0 && !trusted && slices.ContainsFunc(j.Allocs, func(a *member) bool {
			return a.Record.Group == group.Name && a.holds() && !a.final() && NeedsCanary(c.Spec(a.Record.Spec), spec, group.Name)
		}) {
			g.Canaries = min(group.Update.Canary, group.Count)
		}
		d.Groups = append(d.Groups, g)
	}
	if len(d.Groups) > 0 {
		d.ID = c.UUID()
		r.Deployments = slices.Insert(r.Deployments[:min(len(r.Deployments), keptVersions-1)], 0, d)
		j.extendDeadlines(c)
	}
}

// extendDeadlines starts every deadline afresh. After a recovery that is only
// fair, since nobody was watching the allocations' health.
func (j *job) extendDeadlines(c *loop.Context) {
	if len(j.Record.Versions) == 0 || j.running() == nil {
		return
	}
	for i := range j.running().Groups {
		j.noteProgress(c, &j.running().Groups[i])
	}
	for _, a := range j.Allocs {
		if j.onTrial(a) {
			j.enrol(c, a)
		}
	}
}

func (j *job) noteProgress(c *loop.Context, g *messages.GroupRollout) {
	if deadline := j.spec(c).Group(g.Group).Update.ProgressDeadline; deadline > 0 {
		g.ProgressBy = c.Now().Add(deadline)
	}
}

// enrol puts an allocation of the current version on trial, if a deployment runs.
func (j *job) enrol(c *loop.Context, a *member) {
	r := &a.Record
	if r.Version == j.version() && j.rollout(r.Group) != nil {
		r.Deployment, r.Health, a.Changed = j.running().ID, "", true
		a.JudgeBy, a.PausedAt = c.Now().Add(j.spec(c).Group(r.Group).Update.HealthyDeadline), 0
	}
}

func (j *job) onTrial(a *member) bool {
	d := j.running()
	return d != nil && a.Record.Deployment == d.ID && a.Record.Health == "" && a.holds()
}

// judge gives verdicts on the allocations on trial, and then on the deployment.
func (j *job) judge(c *loop.Context) {
	d := j.running()
	if d == nil {
		return
	}
	spec, done, promote := j.spec(c), true, true
	for i := range d.Groups {
		g := &d.Groups[i]
		update := spec.Group(g.Group).Update
		if why := j.judgeGroup(c, g, update); why != "" {
			j.failDeployment(c, why)
			return
		}
		waiting := awaitsPromotion(*g)
		done = done && !waiting && g.Healthy >= g.Desired
		promote = promote && (!waiting || update.AutoPromote && j.healthyCanaries(g) >= g.Canaries)
	}
	if promote {
		j.promote(c, nil)
	}
	switch {
	case done:
		j.Record.Versions[0].Stable = true
		j.endDeployment(c, messages.DeploymentSuccessful, "every allocation is healthy")
	case j.beforePromotion():
		d.Description = "its canaries need promotion"
		j.note("the deployment waits for its canaries to be promoted")
	default:
		d.Description = underWay
	}
}

// judgeGroup counts a group's allocations, and returns why the deployment fails.
func (j *job) judgeGroup(c *loop.Context, g *messages.GroupRollout, update messages.Update) (failure string) {
	g.Placed, g.Healthy, g.Unhealthy = 0, 0, 0
	id := j.running().ID
	for _, a := range j.Allocs {
		if a.Record.Deployment != id || a.Record.Group != g.Group {
			continue
		}
		if a.Record.Health == "" && a.holds() {
			j.try(c, a, g, update)
		}
		g.Placed++
		switch health := a.Record.Health; {
		case health == messages.Healthy && a.holds():
			g.Healthy++
		case health == messages.Unhealthy:
			g.Unhealthy++
			// With no replacement to come, waiting for the progress deadline is pointless.
			if _, replaced := j.replaceAt(c, a); update.ProgressDeadline == 0 || a.holds() && !replaced {
				failure = cmp.Or(failure, fmt.Sprintf("%s is unhealthy: %s", a.name(), cmp.Or(a.Report.Reason, "it did not become healthy in time")))
			}
		}
	}
	// No deadline runs while the group waits for a promotion, or for the node.
	resting := g.Healthy >= g.Desired || j.holdsBack(g.Group) && j.healthyCanaries(g) >= g.Canaries || j.NodeChecks[g.Group] != nil
	if resting {
		g.ProgressBy = 0
	} else if g.ProgressBy == 0 {
		j.noteProgress(c, g)
	}
	if g.ProgressBy != 0 && c.Passed(g.ProgressBy) {
		return cmp.Or(failure, fmt.Sprintf("no allocation of group %q became healthy within its progress_deadline of %s", g.Group, update.ProgressDeadline))
	}
	return failure
}

func (j *job) try(c *loop.Context, a *member, g *messages.GroupRollout, update messages.Update) {
	// Waiting for the others is no fault of its own, so its clock stands still meanwhile.
	if a.PausedAt != 0 {
		a.JudgeBy = a.JudgeBy.Add(c.Now().Sub(a.PausedAt))
	}
	if a.PausedAt = 0; a.Report.WantsTurn {
		a.PausedAt = c.Now()
	}
	switch {
	case a.final():
		j.setHealth(c, a, g, messages.Unhealthy)
	case update.Health == messages.HealthByHand:
	case a.Report.Steady && a.Report.Version == a.Record.Version:
		j.setHealth(c, a, g, messages.Healthy)
	case a.PausedAt != 0:
	case update.HealthyDeadline > 0 && c.Passed(a.JudgeBy):
		j.setHealth(c, a, g, messages.Unhealthy)
	}
}

func (j *job) setHealth(c *loop.Context, a *member, g *messages.GroupRollout, health messages.Health) {
	a.Record.Health, a.Changed = health, true
	if health == messages.Healthy {
		j.noteProgress(c, g)
	}
	c.Notify(a.placement(j.Record.Key).Event(c.Now(), messages.EventDeployment, string(health)))
}

func (j *job) endDeployment(c *loop.Context, state messages.DeploymentState, why string) {
	d := j.running()
	if d == nil {
		return
	}
	for _, a := range j.Allocs {
		if a.Record.Deployment == d.ID && a.Record.Health == "" {
			a.Changed = true // its health need no longer be watched
		}
		if a.Record.Canary && a.holds() {
			a.stop("its deployment ended before it was promoted", messages.StopOptions{})
		}
	}
	d.State, d.Description = state, why
	j.event(c, messages.EventDeployment, fmt.Sprintf("version %d: %s: %s", d.Version, state, why))
}

func (j *job) failDeployment(c *loop.Context, why string) {
	r, spec := &j.Record, j.spec(c)
	revert := slices.ContainsFunc(j.running().Groups, func(g messages.GroupRollout) bool { return spec.Group(g.Group).Update.AutoRevert })
	// Reverting to the very spec that has failed would go round for ever.
	i := slices.IndexFunc(r.Versions, func(v messages.Version) bool { return v.Stable })
	if !revert || i < 0 || r.Versions[i].Spec == spec.Spec {
		j.endDeployment(c, messages.DeploymentFailed, why)
		return
	}
	stable := r.Versions[i]
	j.endDeployment(c, messages.DeploymentFailed, fmt.Sprintf("%s; rolling back to job version %d", why, stable.Number))
	j.newVersion(c, c.Spec(stable.Spec), fmt.Sprintf("reverts to version %d", stable.Number), true)
}

// needRollout refuses the command unless a deployment is running, and has the id if one is given.
func (j *job) needRollout(c *loop.Context, id string) bool {
	r := &j.Record
	i := slices.IndexFunc(r.Deployments, func(d messages.Deployment) bool { return d.ID == id })
	switch d := j.running(); {
	case d != nil && (id == "" || id == d.ID):
		return true
	case id == "":
		c.Refuse(effect.Busy, fmt.Sprintf("job %s has no running deployment", r.Key))
	case i < 0:
		c.Refuse(effect.NotFound, fmt.Sprintf("job %s has no deployment %q", r.Key, id))
	default:
		c.Refuse(effect.Busy, fmt.Sprintf("deployment %q of job %q has ended as %s", id, r.Key, r.Deployments[i].State))
	}
	return false
}

func (j *job) onSetHealth(c *loop.Context, m command.SetHealth) {
	if !j.needRollout(c, m.Deployment) {
		return
	}
	for _, id := range slices.Concat(m.Healthy, m.Unhealthy) {
		if a := j.find(id); a == nil || a.Record.Deployment != j.running().ID {
			c.Refuse(effect.NotFound, fmt.Sprintf("the running deployment of job %s has no allocation %s", j.Record.Key, id))
			return
		}
	}
	for _, id := range m.Healthy {
		j.setHealth(c, j.find(id), j.rollout(j.find(id).Record.Group), messages.Healthy)
	}
	for _, id := range m.Unhealthy {
		j.setHealth(c, j.find(id), j.rollout(j.find(id).Record.Group), messages.Unhealthy)
	}
	j.acknowledge(c, false)
}

const underWay = "it waits for its allocations to be healthy"
