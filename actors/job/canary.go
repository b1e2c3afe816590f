package job

import (
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

func (j *job) healthyCanaries(g *messages.GroupRollout) (n int) {
	for _, a := range j.Allocs {
		if a.Record.Group == g.Group && a.Record.Canary && a.holds() && !a.final() && a.Record.Health == messages.Healthy {
			n++
		}
	}
	return n
}

// unpromoted lists the groups, of those named, whose canaries await promotion. No
// names means all.
func (j *job) unpromoted(names []string) (groups []*messages.GroupRollout) {
	d := j.running()
	for i := range d.Groups {
		if g := &d.Groups[i]; awaitsPromotion(*g) && (len(names) == 0 || slices.Contains(names, g.Group)) {
			groups = append(groups, g)
		}
	}
	return groups
}

func awaitsPromotion(g messages.GroupRollout) bool { return g.Canaries > 0 && !g.Promoted }

// beforePromotion reports whether the current version has canaries that have not been promoted.
func (j *job) beforePromotion() bool {
	d := j.deployment()
	return d != nil && slices.ContainsFunc(d.Groups, awaitsPromotion)
}

func (j *job) onPromote(c *loop.Context, m command.Promote) {
	if !j.needRollout(c, m.Deployment) {
		return
	}
	groups := j.unpromoted(m.Groups)
	if len(groups) == 0 {
		c.Refuse(effect.Busy, fmt.Sprintf("job %s has no such canaries to promote", j.Record.Key))
		return
	}
	for _, g := range groups {
		if healthy := j.healthyCanaries(g); healthy < g.Canaries {
			c.Refuse(effect.Busy, fmt.Sprintf("only %d of the %d canaries of group %q are healthy", healthy, g.Canaries, g.Group))
			return
		}
	}
	j.promote(c, m.Groups)
	j.acknowledge(c, false)
}

// promote makes each canary the holder of its index, and stops the one that was. A canary
// cannot take over sticky data while it runs, so it makes way for an ordinary replacement.
func (j *job) promote(c *loop.Context, names []string) {
	for _, g := range j.unpromoted(names) {
		g.Promoted = true
		j.noteProgress(c, g)
		j.event(c, messages.EventDeployment, fmt.Sprintf("the canaries of group %q are promoted", g.Group))
		group := j.spec(c).Group(g.Group)
		for index, s := range j.seats(group.Name, group.Count) {
			if s.canary == nil {
				continue
			}
			if group.StickyDisk && (s.holder != nil || j.dataAt(c, group.Name, index) != nil) {
				s.canary.stop("it is promoted, and an allocation with the sticky data takes its place", messages.StopOptions{})
				continue
			}
			s.canary.Record.Canary, s.canary.Changed = false, true
			if s.holder != nil {
				s.holder.stop("a promoted canary replaces it", messages.StopOptions{})
				s.holder.Record.Next = s.canary.Record.ID
			}
		}
	}
}
