package scheduler

import (
	"cmp"
	"slices"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

// replica is one index of a group, and the allocations that it has.
type replica struct {
	current *alloc
	canary  *alloc
	// stopping is set while an earlier allocation is still stopping. Its successor
	// waits, since it may need the same ports and files.
	stopping bool
	// last is the latest allocation that has stopped and has no successor.
	last *alloc
	turn *turn // nil unless it has one
	// shutOut says that it is empty, and that the node has no room for it.
	shutOut bool
}

// groupPass is the part of a pass that concerns one group.
type groupPass struct {
	*Pass
	group    *messages.Group
	replicas []replica // the wanted ones, and then any that stay until a promotion
	wanted   int
	check    checkAnswer

	budget *budget // nil until it is needed
	// contested says that a replica waits to be restarted or replaced, so the condition of all matters.
	contested bool
	// shortage is the first reason why the node has had no room.
	shortage string
}

// Reconcile moves the allocations one step towards what the job asks for.
func (p *Pass) Reconcile() {
	turns, checks := p.Record.Turns, p.Checks
	p.Record.Turns, p.Checks = nil, map[string]checkAnswer{}
	p.wasShort, p.Short = p.Short, map[string]string{}
	p.Awaited = map[string]string{}
	p.release(false)
	if p.job.Idle {
		p.Unfit, p.FitChecked = nil, ""
	} else {
		p.checkFit()
		for _, group := range p.stopUnwanted() {
			g := &groupPass{Pass: p, group: group, replicas: p.replicasOf(group.Name), wanted: p.spec.Wanted(group.Name), check: checks[group.Name]}
			for i, t := range turns {
				if t.Group == group.Name && t.Index < len(g.replicas) {
					g.replicas[t.Index].turn = &turns[i]
				}
			}
			g.reconcile()
		}
	}
	if p.release(true) && p.Pending {
		p.env.Passed(p.env.Now() + 1) // Another pass may find room now.
	}
	if p.Needs != nil && p.holdings().allocs > 0 { // What it has decides too.
		p.Needs = nil
	}
	for _, a := range p.Allocs {
		if !a.Current() {
			p.watch(a, peer.Watch{})
		} else if p.job.Idle {
			p.watch(a, peer.Watch{WatchHealth: p.judgePlaced(a)})
		}
	}
}

// stopUnwanted stops the allocations that the job has no index for, though not before its canaries
// are promoted. It returns the groups to reconcile: the job's, and those that stay until then.
func (p *Pass) stopUnwanted() (groups []*messages.Group) {
	if !p.spec.Launches() {
		for i := range p.spec.Groups {
			groups = append(groups, &p.spec.Groups[i])
		}
	}
	stay := p.awaitsPromotion()
	for _, a := range p.Allocs {
		switch {
		case !a.Current() || a.Index < p.spec.Wanted(a.Group):
		case !stay && (p.spec.Launches() || p.spec.Group(a.Group) == nil):
			p.stop(a, "the job no longer has its group")
		case !stay:
			p.stop(a, "the job's count is lower")
		case !slices.ContainsFunc(groups, func(g *messages.Group) bool { return g.Name == a.Group }):
			groups = append(groups, p.groupOf(a))
		}
	}
	return groups
}

// replicasOf sorts a group's allocations by index.
func (p *Pass) replicasOf(group string) []replica {
	count := p.spec.Wanted(group)
	for _, a := range p.Allocs {
		if a.Group == group && a.Current() {
			count = max(count, a.Index+1)
		}
	}
	replicas := make([]replica, count)
	for _, a := range p.Allocs {
		if a.Group != group || a.Index >= count {
			continue
		}
		switch r := &replicas[a.Index]; {
		case a.Current() && a.Canary:
			r.canary = a
		case a.Current():
			r.current = a
		case !a.final():
			r.stopping = true
		case a.Next == "" && !a.Canary && (r.last == nil || a.CreatedAt > r.last.CreatedAt):
			r.last = a
		}
	}
	return replicas
}

func (g *groupPass) reconcile() {
	name, count := g.group.Name, g.wanted
	g.markShutOut()
	g.releaseTurns()
	if g.Unfit[name] != "" { // what runs of an earlier version stays
		g.Pending = g.Pending || count > 0
		count = 0
	} else if !g.keepsOldVersion(name) {
		g.update()
	}
	canaries := 0
	if rollout := g.rollout(name); rollout != nil && !rollout.Promoted {
		canaries = rollout.Canaries
	}
	for index := range count {
		r := &g.replicas[index]
		if index < canaries && (r.canary == nil || g.replaceNow(r.canary, false)) && g.hasRoomForCanary(r.canary) {
			r.canary = g.place(messages.Assignment{Group: name, Index: index, Spec: g.spec.Spec, Version: g.version, Canary: true}, r.canary)
		}
		if r.current == nil || g.replaceNow(r.current, r.turn != nil) {
			g.fill(index)
		}
	}
	g.reportShortage()
	g.grantTurns()
	g.setWatches()
}

// fill gives an index a new allocation.
func (g *groupPass) fill(index int) {
	r := &g.replicas[index]
	if r.current == nil && r.stopping {
		g.Pending = true
		g.note("%s[%d] is placed once its last allocation has stopped", g.group.Name, index)
		return
	}
	previous := cmp.Or(r.current, r.last)
	next := g.versionFor(r)
	if !g.hasRoom(g.env.Spec(next.Spec), previous) {
		// The version that it had does better than none, and has its room.
		if g.shortage == "" || previous == nil || !g.holds(previous) || !g.hasRoom(g.env.Spec(previous.Spec), previous) {
			return
		}
		next.Spec, next.Version = previous.Spec, previous.Version
	}
	next.Group, next.Index = g.group.Name, index
	r.current, r.shutOut = g.place(next, previous), false
}

// versionFor returns the spec and the version of an index's next allocation.
func (g *groupPass) versionFor(r *replica) messages.Assignment {
	// A version that has failed, or has not been promoted, gets no more replicas than it has.
	// The index may have been empty for several versions, so its last allocation is the last choice.
	if g.keepsOldVersion(g.group.Name) {
		if old := cmp.Or(r.current, g.olderAlloc(), r.last); old != nil {
			return messages.Assignment{Spec: old.Spec, Version: old.Version}
		}
	}
	return messages.Assignment{Spec: g.spec.Spec, Version: g.version}
}

// olderAlloc returns a current allocation of an earlier version, if there is one.
func (g *groupPass) olderAlloc() *alloc {
	for _, r := range g.replicas[:g.wanted] {
		if r.current != nil && r.current.Version != g.version {
			return r.current
		}
	}
	return nil
}

// place adds an allocation. The previous one at its index, if any, has finished.
func (p *Pass) place(next messages.Assignment, previous *alloc) *alloc {
	next.ID, next.CreatedAt = messages.AllocID(p.env.UUID()), p.env.Now()
	p.Track(Assignment{Assignment: next})
	a := p.find(next.ID)
	a.Report = peer.AllocReport{Version: a.Version, State: messages.AllocPending}
	p.count(a, 1)
	if previous != nil {
		p.count(previous, -1)
		if previous.Current() { // it is being rescheduled
			a.History.Failures = previous.failuresWithOwn(p.groupOf(previous).Reschedule)
		}
		a.Previous, previous.Next = previous.ID, a.ID
		p.assign(previous)
	}
	p.addToDeployment(a)
	p.assign(a)
	return a
}
