package scheduler

import (
	"slices"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

// canariesFor returns how many canaries the current version needs in a group.
func (p *Pass) canariesFor(group *messages.Group) int {
	if p.spec.Type == messages.ServiceJob && group.Update.Canary > 0 && slices.ContainsFunc(p.Allocs, func(a *alloc) bool {
		return a.Group == group.Name && a.Current() && !a.final() && Disturbs(p.env.Spec(a.Spec), p.spec, group.Name)
	}) {
		return min(group.Update.Canary, group.Count)
	}
	return 0
}

func (p *Pass) healthyCanaries(g *messages.GroupRollout) (n int) {
	for _, a := range p.Allocs {
		if a.Group == g.Group && a.Canary && a.Current() && !a.final() && a.Health == messages.Healthy {
			n++
		}
	}
	return n
}

// unpromoted lists the groups, of those named, whose canaries await promotion. No
// names means all.
func (p *Pass) unpromoted(names []string) (groups []*messages.GroupRollout) {
	d := p.running()
	for i := range d.Groups {
		if g := &d.Groups[i]; g.AwaitsPromotion() && (len(names) == 0 || slices.Contains(names, g.Group)) {
			groups = append(groups, g)
		}
	}
	return groups
}

// awaitsPromotion reports whether the current version has canaries that have not been promoted.
func (p *Pass) awaitsPromotion() bool {
	d := p.deployment()
	return d != nil && slices.ContainsFunc(d.Groups, messages.GroupRollout.AwaitsPromotion)
}

// Promote promotes the canaries of the running deployment, if they are healthy.
func (p *Pass) Promote(m command.Promote) effect.Fault {
	if fault := p.checkRunning(m.Deployment); !fault.OK() {
		return fault
	}
	groups := p.unpromoted(m.Groups)
	if len(groups) == 0 {
		return effect.Faultf(effect.Busy, "job %s has no such canaries to promote", p.job.Key)
	}
	for _, g := range groups {
		if healthy := p.healthyCanaries(g); healthy < g.Canaries {
			return effect.Faultf(effect.Busy, "only %d of the %d canaries of group %q are healthy", healthy, g.Canaries, g.Group)
		}
	}
	p.promote(m.Groups)
	return effect.Fault{}
}

// promote makes each canary the current allocation of its index, and stops the one that was. A canary
// cannot take over sticky data while it runs, so it makes way for an ordinary replacement.
func (p *Pass) promote(names []string) {
	for _, g := range p.unpromoted(names) {
		g.Promoted = true
		p.extendProgressDeadline(g)
		p.event(messages.EventDeployment, "the canaries of group %q are promoted", g.Group)
		group := p.spec.Group(g.Group)
		for index, r := range p.replicasOf(group.Name) {
			if r.canary == nil {
				continue
			}
			if group.StickyDisk && (r.current != nil || p.job.HasData(group.Name, index)) {
				p.stop(r.canary, "it is promoted, and an allocation with the sticky data takes its place")
				continue
			}
			r.canary.Canary = false
			p.assign(r.canary)
			if r.current != nil {
				r.current.Next = r.canary.ID
				p.stop(r.current, "a promoted canary replaces it")
			}
		}
	}
}
