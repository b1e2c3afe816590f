package scheduler

import (
	"cmp"
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

// An allocation is placed only where there is room for its claim, and is stopped for a new
// version only once there is room for that. It holds its claim until it has finished and, if it is to
// be replaced, until its replacement has taken it over. So no other job can take it in between.

// holdings is what the job's allocations hold.
type holdings struct {
	peer.Usage
	allocs  int
	byGroup map[string]int
}

// holds reports whether an allocation has room on the node.
func (p *Pass) holds(a *alloc) bool {
	if p.job.DryRun && !a.Current() { // it would have stopped in the end
		return a.History.Reserved != nil
	}
	return !a.final() || !a.History.Released && a.Next == ""
}

// claimOf returns what an allocation holds, or would hold.
func (p *Pass) claimOf(a *alloc) peer.Usage {
	if a.ClaimFor != a.Spec {
		a.ClaimFor, a.Claim = a.Spec, Claim(p.env.Node(), p.groupOf(a))
	}
	if reserved := a.History.Reserved; reserved != nil {
		if p.job.DryRun { // it would have been replaced in the end
			return *reserved
		}
		return a.Claim.Max(*reserved)
	}
	return a.Claim
}

func (p *Pass) holdings() *holdings {
	if p.held == nil {
		p.held = &holdings{byGroup: map[string]int{}}
		for _, a := range p.Allocs {
			p.count(a, 1)
		}
	}
	return p.held
}

// count adds an allocation to the holdings, or with -1 takes it out. Do both around a change of its claim.
func (p *Pass) count(a *alloc, sign int) {
	if h := p.held; h != nil && a != nil && p.holds(a) {
		h.allocs, h.byGroup[a.Group] = h.allocs+sign, h.byGroup[a.Group]+sign
		if sign > 0 {
			h.Usage = h.Plus(p.claimOf(a))
		} else {
			h.Usage = h.Minus(p.claimOf(a))
		}
	}
}

// Usage returns what the job holds on its node.
func (p *Pass) Usage() peer.Usage { return p.holdings().Usage }

// lacksRoom says why the node has no room for an allocation of a group, in place of one that
// may be nil. Known is false if that depends on the other jobs, and Job.Others is not set.
func (p *Pass) lacksRoom(spec *messages.Job, name string, replaces *alloc) (why string, known bool) {
	h, node, group := p.holdings(), p.env.Node(), spec.Group(name)
	held, old := peer.Usage{}, new(messages.Group)
	if replaces != nil && p.holds(replaces) {
		held, old = p.claimOf(replaces), p.groupOf(replaces)
		p.count(replaces, -1)
		defer p.count(replaces, 1)
	}
	var rest peer.Usage
	if !held.Covers(Claim(node, group)) {
		if p.WantsRoom = true; p.job.Others == nil {
			return "", false
		}
		rest = h.Plus(*p.job.Others)
	}
	return cmp.Or(
		checkDistinct(spec, spec.Constraints, h.allocs, "job"),
		checkDistinct(spec, group.Constraints, h.byGroup[name], "group"),
		checkMemory(node, group, old, held.MemoryMB, rest.MemoryMB),
		checkVolumes(node, group, rest),
	), true
}

// CheckRoom says why the node has no room for an allocation that an outside scheduler
// places or updates in place, or returns "".
func (s *Scheduler) CheckRoom(env Env, spec *messages.Job, next messages.Assignment, others *peer.Usage) string {
	p := &Pass{Scheduler: s, env: env, job: Job{Others: others}}
	why, known := p.lacksRoom(spec, next.Group, s.find(next.ID))
	if !known {
		return "what the other jobs hold is not known; try again"
	}
	return why
}

// hasRoom is lacksRoom for an allocation that the job wants now. If there is none, the job waits for it.
func (g *groupPass) hasRoom(spec *messages.Job, replaces *alloc) bool {
	why, known := g.lacksRoom(spec, g.group.Name, replaces)
	if known && why == "" {
		return true
	}
	g.Pending, g.shortage = true, cmp.Or(g.shortage, why)
	if node, group := g.env.Node(), spec.Group(g.group.Name); known && checkMemory(node, group, new(messages.Group), 0, 0) == "" { // it can fit
		if claim := Claim(node, group); !slices.ContainsFunc(g.Needs, func(need peer.Usage) bool { return codec.Equal(need, claim) }) {
			g.Needs = append(g.Needs, claim)
		}
	}
	return false
}

// hasRoomForCanary is hasRoom for a canary, which replaces none but an earlier canary.
func (g *groupPass) hasRoomForCanary(failed *alloc) bool {
	before := g.shortage
	ok := g.hasRoom(g.spec, failed)
	if g.shortage != before {
		g.shortage = besideTheOld + g.shortage
	}
	return ok
}

const besideTheOld = "a canary runs beside the old allocations: "

// reserve keeps room for the present version in the name of an allocation that it is about to replace.
func (g *groupPass) reserve(a *alloc) {
	g.count(a, -1)
	a.History.Reserved = new(Claim(g.env.Node(), g.group))
	g.count(a, 1)
}

// markShutOut finds the empty indexes that there is no room for. The others do not wait for them.
func (g *groupPass) markShutOut() {
	for i := range g.replicas[:g.wanted] {
		if r := &g.replicas[i]; r.current == nil && !r.stopping {
			why, _ := g.lacksRoom(g.env.Spec(g.versionFor(r).Spec), g.group.Name, r.last)
			r.shutOut = why != ""
		}
	}
}

// reportShortage says why the group has not got all that it wants.
func (g *groupPass) reportShortage() {
	switch name := g.group.Name; {
	case g.shortage == "":
	case g.fitsOnceUpdated():
		g.note("group %q waits for larger allocations of an earlier version to be replaced", name)
	case g.wasShort[name] == "" && !g.job.DryRun && slices.ContainsFunc(g.Allocs, func(a *alloc) bool { return !a.Current() && !a.final() }):
		g.note("group %q waits for allocations that are stopping: %s", name, g.shortage)
	default:
		if g.Short[name] = g.shortage; g.wasShort[name] == "" {
			g.event(messages.EventWarning, "group %q does not fit this node: %s", name, g.shortage)
		}
	}
}

// fitsOnceUpdated reports whether the group lacks only memory that the rollout is about to free.
func (g *groupPass) fitsOnceUpdated() bool {
	node := g.env.Node()
	shrinks := func(a *alloc) bool {
		next := g.spec.Group(a.Group)
		return next != nil && g.holds(a) && g.Unfit[a.Group] == "" && !g.keepsOldVersion(a.Group) && g.claimOf(a).MemoryMB > Claim(node, next).MemoryMB
	}
	if g.job.Others == nil || !slices.ContainsFunc(g.Allocs, shrinks) {
		return false
	}
	rest, allocs := *g.job.Others, 0
	for i := range g.spec.Groups {
		group := &g.spec.Groups[i]
		claim, count := Claim(node, group), g.spec.Wanted(group.Name)
		if group.Name == g.group.Name {
			count--
		}
		for range count {
			rest, allocs = rest.Plus(claim), allocs+1
		}
	}
	return cmp.Or(
		checkDistinct(g.spec, g.spec.Constraints, allocs, "job"),
		checkDistinct(g.spec, g.group.Constraints, g.wanted-1, "group"),
		checkMemory(node, g.group, new(messages.Group), 0, rest.MemoryMB),
		checkVolumes(node, g.group, rest),
	) == ""
}

// release frees the room of the allocations that have finished, unless they await their
// replacement, and reports whether there were any. One that was stopped waits for just one pass.
func (p *Pass) release(afterPass bool) (freed bool) {
	for _, a := range p.Allocs {
		if !a.final() || !p.holds(a) {
			continue
		}
		_, awaits := p.replaceAt(a)
		if !a.Current() {
			// Without Job.Others the pass could not decide, and is repeated at once.
			awaits = !a.Canary && a.Index < p.spec.Wanted(a.Group) && (!afterPass || p.WantsRoom && p.job.Others == nil)
		}
		if !awaits || p.job.Idle {
			p.count(a, -1)
			a.History.Released, a.History.Reserved, freed = true, nil, true
			p.assign(a)
		}
	}
	return freed
}

// Unplaced says, for each group that has not got all its allocations, what the node lacks.
func (s *Scheduler) Unplaced() map[string]string {
	all := map[string]string{}
	maps.Copy(all, s.Short)
	maps.Copy(all, s.Unfit)
	return all
}
