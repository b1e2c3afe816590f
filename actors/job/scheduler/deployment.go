package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

// KeptVersions is how many versions, and deployments, a job remembers.
const KeptVersions = 6

const underWay = "it waits for its allocations to be healthy"

// deployment returns the deployment of the current version, if it has one.
func (p *Pass) deployment() *messages.Deployment {
	if r := &p.Record; len(r.Deployments) > 0 && r.Deployments[0].Version == p.version {
		return &r.Deployments[0]
	}
	return nil
}

// running returns the deployment that is under way, if there is one.
func (p *Pass) running() *messages.Deployment {
	if d := p.deployment(); d != nil && d.State == messages.DeploymentRunning {
		return d
	}
	return nil
}

// rollout returns a group's part in the running deployment, if it has one.
func (p *Pass) rollout(group string) *messages.GroupRollout {
	if d := p.running(); d != nil {
		if i := slices.IndexFunc(d.Groups, func(g messages.GroupRollout) bool { return g.Group == group }); i >= 0 {
			return &d.Groups[i]
		}
	}
	return nil
}

// keepsOldVersion reports whether a group's earlier version must stay: the deployment has failed,
// or canaries have not been promoted. A group with none of its own waits for all the others'.
func (p *Pass) keepsOldVersion(group string) bool {
	if d := p.deployment(); d != nil && d.State == messages.DeploymentFailed {
		return true
	}
	if g := p.rollout(group); g != nil && g.Canaries > 0 {
		return !g.Promoted
	}
	return p.awaitsPromotion()
}

// deploys reports whether a group's new versions are rolled out by a deployment.
func (p *Pass) deploys(group *messages.Group) bool {
	rolls := p.spec.Type == messages.ServiceJob || p.spec.Type == messages.SystemJob && group.Update.Explicit
	return rolls && !p.job.Idle && group.Update.MaxParallel > 0 && p.spec.Wanted(group.Name) > 0
}

// StartDeployment begins the rollout of the current version. One that has been stable before may skip its canaries.
func (p *Pass) StartDeployment(skipCanaries bool) {
	d := messages.Deployment{Version: p.version, State: messages.DeploymentRunning, Description: underWay}
	for i := range p.spec.Groups {
		if group := &p.spec.Groups[i]; p.deploys(group) {
			g := messages.GroupRollout{Group: group.Name, Desired: group.Count}
			if !skipCanaries {
				g.Canaries = p.canariesFor(group)
			}
			d.Groups = append(d.Groups, g)
		}
	}
	if r := &p.Record; len(d.Groups) > 0 {
		d.ID = p.env.UUID()
		r.Deployments = slices.Insert(r.Deployments[:min(len(r.Deployments), KeptVersions-1)], 0, d)
		p.RestartDeadlines()
	}
}

// RestartDeadlines starts every deadline afresh. After a recovery that is only
// fair, since nobody was watching the allocations' health.
func (p *Pass) RestartDeadlines() {
	if p.running() == nil {
		return
	}
	for i := range p.running().Groups {
		p.extendProgressDeadline(&p.running().Groups[i])
	}
	for _, a := range p.Allocs {
		if p.awaitsHealth(a) {
			p.addToDeployment(a)
		}
	}
}

func (p *Pass) extendProgressDeadline(g *messages.GroupRollout) {
	if deadline := p.spec.Group(g.Group).Update.ProgressDeadline; deadline > 0 {
		g.ProgressBy = p.env.Now().Add(deadline)
	}
}

// addToDeployment has the running deployment, if there is one, wait for an allocation of its version to be healthy.
func (p *Pass) addToDeployment(a *alloc) {
	if a.Version == p.version && p.rollout(a.Group) != nil {
		a.Deployment, a.Health, a.WhyUnhealthy = p.running().ID, "", ""
		a.HealthyBy, a.PausedAt = p.env.Now().Add(p.spec.Group(a.Group).Update.HealthyDeadline), 0
	}
}

func (p *Pass) awaitsHealth(a *alloc) bool {
	d := p.running()
	return d != nil && a.Deployment == d.ID && a.Health == "" && a.Current()
}

// EvaluateDeployment marks the running deployment's allocations as healthy or unhealthy, and
// then promotes, completes or fails it if that is due.
func (p *Pass) EvaluateDeployment() {
	d := p.running()
	if d == nil {
		return
	}
	done, promote := true, true
	for i := range d.Groups {
		g := &d.Groups[i]
		update := p.spec.Group(g.Group).Update
		if why := p.evaluateGroup(g, update); why != "" {
			p.failDeployment(why)
			return
		}
		waiting := g.AwaitsPromotion()
		done = done && !waiting && g.Healthy >= g.Desired
		promote = promote && (!waiting || update.AutoPromote && p.healthyCanaries(g) >= g.Canaries)
	}
	if promote {
		p.promote(nil)
	}
	switch {
	case done:
		p.Stable = true
		p.EndDeployment(messages.DeploymentSuccessful, "every allocation is healthy")
	case p.awaitsPromotion():
		d.Description = "its canaries need promotion"
		if slices.ContainsFunc(p.Allocs, func(a *alloc) bool { return a.Canary && a.Current() }) || len(p.Unplaced()) == 0 {
			p.note("the deployment waits for its canaries to be promoted")
		}
	default:
		d.Description = underWay
	}
}

// evaluateGroup counts a group's allocations, and returns why the deployment fails.
func (p *Pass) evaluateGroup(g *messages.GroupRollout, update messages.Update) (failure string) {
	g.Placed, g.Healthy, g.Unhealthy = 0, 0, 0
	id, holdUp := p.running().ID, ""
	_, awaitsNode := p.Checks[g.Group]
	for _, a := range p.Allocs {
		if a.Deployment != id || a.Group != g.Group {
			continue
		}
		if a.Health == "" && a.Current() {
			p.evaluateHealth(a, g, update)
			awaitsNode = awaitsNode || a.Report.Unknown
		}
		g.Placed++
		if why := cmp.Or(a.WhyUnhealthy, a.Report.NotPassing); why != "" && a.Health != messages.Healthy && (holdUp == "" || a.Health == messages.Unhealthy) {
			holdUp = "; " + a.name() + ": " + why
		}
		switch health := a.Health; {
		case health == messages.Healthy && a.Current():
			g.Healthy++
		case health == messages.Unhealthy:
			g.Unhealthy++
			// With no replacement to come, waiting for the progress deadline is pointless.
			if _, replaced := p.replaceAt(a); update.ProgressDeadline == 0 || a.Current() && !replaced {
				failure = cmp.Or(failure, fmt.Sprintf("%s is unhealthy: %s", a.name(), cmp.Or(a.Report.Reason, a.WhyUnhealthy, "it did not become healthy in time")))
			}
		}
	}
	if holdUp == "" && p.Awaited[g.Group] != "" {
		holdUp = "; its new version would wait for " + p.Awaited[g.Group]
	}
	// No deadline runs while the group waits for a promotion, or for the node.
	paused := g.Healthy >= g.Desired || p.keepsOldVersion(g.Group) && p.healthyCanaries(g) >= g.Canaries || awaitsNode
	if paused {
		g.ProgressBy = 0
	} else if g.ProgressBy == 0 {
		p.extendProgressDeadline(g)
	}
	if g.ProgressBy != 0 && p.env.Passed(g.ProgressBy) {
		return cmp.Or(failure, fmt.Sprintf("no allocation of group %q became healthy within its progress_deadline of %s%s", g.Group, update.ProgressDeadline, holdUp))
	}
	return failure
}

func (p *Pass) evaluateHealth(a *alloc, g *messages.GroupRollout, update messages.Update) {
	// Waiting for the others, for a service or for its driver is no fault of its own, so its deadline is paused meanwhile.
	if a.PausedAt != 0 {
		a.HealthyBy = a.HealthyBy.Add(p.env.Now().Sub(a.PausedAt))
	}
	if a.PausedAt = 0; a.Report.WantsTurn || a.Report.Awaits || a.Report.Unknown {
		a.PausedAt = p.env.Now()
	}
	switch {
	case a.final():
		p.setHealth(a, g, messages.Unhealthy, a.Report.Reason)
	case update.Health == messages.HealthByHand:
	case a.Report.Healthy && a.Report.Version == a.Version:
		p.setHealth(a, g, messages.Healthy, "")
	case a.PausedAt != 0:
	case update.HealthyDeadline > 0 && p.env.Passed(a.HealthyBy):
		p.setHealth(a, g, messages.Unhealthy, a.tooLate(update))
	}
}

func (p *Pass) setHealth(a *alloc, g *messages.GroupRollout, health messages.Health, why string) {
	p.judge(a, health, why)
	if health == messages.Healthy {
		p.extendProgressDeadline(g)
	}
}

func (p *Pass) judge(a *alloc, health messages.Health, why string) {
	a.Health, a.WhyUnhealthy = health, why
	p.assign(a)
	p.allocEvent(a, messages.EventDeployment, strings.TrimSuffix(string(health)+": "+why, ": "))
}

// tooLate says what an allocation still lacks at its healthy_deadline.
func (a *alloc) tooLate(update messages.Update) string {
	lacks := cmp.Or(a.Report.NotPassing, fmt.Sprintf("it had not passed for its min_healthy_time of %s", update.MinHealthyTime))
	return fmt.Sprintf("at its healthy_deadline of %s, %s", update.HealthyDeadline, lacks)
}

// EndDeployment ends the running deployment, if there is one, and stops its canaries.
func (p *Pass) EndDeployment(state messages.DeploymentState, why string) {
	d := p.running()
	if d == nil {
		return
	}
	for _, a := range p.Allocs {
		if a.Canary && a.Current() {
			p.stop(a, "its deployment ended before it was promoted")
		}
	}
	d.State, d.Description = state, why
	p.event(messages.EventDeployment, "version %d: %s: %s", d.Version, state, why)
}

func (p *Pass) failDeployment(why string) {
	versions, spec := p.job.Versions, p.spec
	revert := slices.ContainsFunc(p.running().Groups, func(g messages.GroupRollout) bool { return spec.Group(g.Group).Update.AutoRevert })
	// Reverting to the very spec that has failed would go round for ever.
	i := slices.IndexFunc(versions, func(v messages.Version) bool { return v.Stable })
	if !revert || i < 0 || versions[i].Spec == spec.Spec {
		p.EndDeployment(messages.DeploymentFailed, why)
		return
	}
	p.Revert = new(versions[i])
	p.EndDeployment(messages.DeploymentFailed, fmt.Sprintf("%s; rolling back to job version %d", why, p.Revert.Number))
}

// FailDeployment fails the running deployment, as an unhealthy allocation would.
func (p *Pass) FailDeployment(m command.FailDeployment) effect.Fault {
	fault := p.checkRunning(m.Deployment)
	if fault.OK() {
		p.failDeployment("it was marked as failed")
	}
	return fault
}

// checkRunning refuses a command unless a deployment is running, and has the id if one is given.
func (p *Pass) checkRunning(id string) effect.Fault {
	r := &p.Record
	i := slices.IndexFunc(r.Deployments, func(d messages.Deployment) bool { return d.ID == id })
	switch d := p.running(); {
	case d != nil && (id == "" || id == d.ID):
		return effect.Fault{}
	case id == "":
		return effect.Faultf(effect.Busy, "job %s has no running deployment", p.job.Key)
	case i < 0:
		return effect.Faultf(effect.NotFound, "job %s has no deployment %q", p.job.Key, id)
	default:
		return effect.Faultf(effect.Busy, "deployment %q of job %q has ended as %s", id, p.job.Key, r.Deployments[i].State)
	}
}

// SetHealth marks allocations of the running deployment as healthy or unhealthy.
func (p *Pass) SetHealth(m command.SetHealth) effect.Fault {
	if fault := p.checkRunning(m.Deployment); !fault.OK() {
		return fault
	}
	for _, id := range slices.Concat(m.Healthy, m.Unhealthy) {
		if a := p.find(id); a == nil || a.Deployment != p.running().ID {
			return effect.Faultf(effect.NotFound, "the running deployment of job %s has no allocation %s", p.job.Key, id)
		}
	}
	for _, id := range m.Healthy {
		p.setHealth(p.find(id), p.rollout(p.find(id).Group), messages.Healthy, "")
	}
	for _, id := range m.Unhealthy {
		p.setHealth(p.find(id), p.rollout(p.find(id).Group), messages.Unhealthy, "it was marked so")
	}
	return effect.Fault{}
}
