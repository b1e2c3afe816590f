package scheduler

import (
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/job/waits"
	"github.com/troupe/troupe/messages"
)

// successorWouldWait keeps a rollout from stopping a replica while troupe_wait_for would hold up the new one.
func (g *groupPass) successorWouldWait() bool {
	name := g.group.Name
	if _, known := g.Awaited[name]; !known {
		if g.Awaited[name] = g.awaited(); g.Awaited[name] != "" {
			g.note("group %q keeps running as it is, since its new version would wait for %s", name, g.Awaited[name])
		}
	}
	return g.Awaited[name] != ""
}

func (g *groupPass) awaited() string {
	services := waits.OfGroup(g.spec, g.group)
	if services == nil {
		return ""
	}
	// A service that is healthy now may be stopped in this very pass, so its group goes first.
	for i := range g.spec.Groups {
		other := &g.spec.Groups[i]
		if other != g.group && waits.Offers(g.spec, other, services) && g.beingReplaced(other) {
			return fmt.Sprintf("group %q, which is being updated", other.Name)
		}
	}
	g.WaitFor = append(g.WaitFor, services...)
	return g.job.Dependencies.Missing(services)
}

func (p *Pass) beingReplaced(group *messages.Group) bool {
	return p.Unfit[group.Name] == "" && slices.ContainsFunc(p.Allocs, func(a *alloc) bool {
		return a.Group == group.Name && a.Version != p.version && !a.final() && (!a.Current() || !p.inPlace(a))
	})
}
