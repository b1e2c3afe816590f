package job

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/job/constraint"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

// seat is one index of a group.
type seat struct {
	holder *member
	canary *member
	// leaving is set while an earlier allocation is still stopping. Its successor
	// waits, since it may need the same ports and files.
	leaving bool
	// last is the latest allocation that has left and has no successor.
	last *member
	turn *turn // nil unless it has one
}

// reconcile moves the allocations one step towards what the job asks for.
func (j *job) reconcile(c *loop.Context) {
	r, spec := &j.Record, j.spec(c)
	turns, checks := r.Turns, j.NodeChecks
	r.Turns, j.NodeChecks = nil, nil
	if r.Stopped || r.Placed {
		j.Unplaced, j.Checked = nil, ""
	} else {
		j.checkFit(c, spec)
		for _, group := range j.retire(c, spec) {
			seats := j.seats(group.Name, wanted(spec, group.Name))
			for i, t := range turns {
				if t.Group == group.Name && t.Index < len(seats) {
					seats[t.Index].turn = &turns[i]
				}
			}
			g := &replicas{job: j, spec: spec, group: group, seats: seats, check: checks[group.Name]}
			g.reconcile(c)
		}
	}
	for _, group := range slices.Sorted(maps.Keys(checks)) {
		if j.NodeChecks[group] == nil {
			c.Cancel(checkSlot.For(group))
		}
	}
	for _, a := range j.Allocs {
		if !a.holds() || r.Placed {
			a.watch(peer.Watch{})
		}
	}
}

// retire stops the allocations that the job has no index for, though not before its canaries
// are promoted. It returns the groups to look after: the job's, and those that stay until then.
func (j *job) retire(c *loop.Context, spec *messages.Job) (groups []*messages.Group) {
	if !launcher(spec) {
		for i := range spec.Groups {
			groups = append(groups, &spec.Groups[i])
		}
	}
	stay := j.beforePromotion()
	for _, a := range j.Allocs {
		name := a.Record.Group
		switch gone := launcher(spec) || spec.Group(name) == nil; {
		case !a.holds() || !gone && a.Record.Index < wanted(spec, name):
		case !stay && gone:
			a.stop("the job no longer has its group", messages.StopOptions{})
		case !stay:
			a.stop("the job's count is lower", messages.StopOptions{})
		case !slices.ContainsFunc(groups, func(g *messages.Group) bool { return g.Name == name }):
			groups = append(groups, a.group(c))
		}
	}
	return groups
}

// replicas is one group during one settling.
type replicas struct {
	*job
	spec  *messages.Job
	group *messages.Group
	seats []seat
	check *nodeCheck

	budget *budget // nil until it is needed
	// contested says that a replica waits to be restarted or replaced, so the condition of all matters.
	contested bool
}

func (g *replicas) reconcile(c *loop.Context) {
	g.releaseTurns(c)
	seats := g.seats[:wanted(g.spec, g.group.Name)]
	if g.Unplaced[g.group.Name] != "" { // what runs of an earlier version stays
		g.Expecting = g.Expecting || len(seats) > 0
		seats = nil
	} else if !g.holdsBack(g.group.Name) {
		g.update(c)
	}
	canaries := 0
	if rollout := g.rollout(g.group.Name); rollout != nil && !rollout.Promoted {
		canaries = rollout.Canaries
	}
	for index := range seats {
		s := &seats[index]
		if index < canaries && (s.canary == nil || g.replaceable(c, s.canary, false)) {
			s.canary = g.place(c, messages.Assignment{Group: g.group.Name, Index: index, Spec: g.spec.Spec, Version: g.version(), Canary: true}, s.canary)
		}
		if s.holder == nil || g.replaceable(c, s.holder, s.turn != nil) {
			g.fill(c, g.spec, g.group, g.seats, index)
		}
	}
	g.grantTurns(c)
	g.order(c)
}

// wanted is how many allocations of a group the job asks for.
func wanted(spec *messages.Job, name string) int {
	group := spec.Group(name)
	switch {
	case group == nil:
		return 0
	case spec.Type == messages.SystemJob || spec.Type == messages.SysbatchJob:
		return min(group.Count, 1)
	default:
		return group.Count
	}
}

// seats sorts a group's allocations by index. There are count seats, or more while holders stay beyond it.
func (j *job) seats(group string, count int) []seat {
	for _, a := range j.Allocs {
		if a.Record.Group == group && a.holds() {
			count = max(count, a.Record.Index+1)
		}
	}
	seats := make([]seat, count)
	for _, a := range j.Allocs {
		r := &a.Record
		if r.Group != group || r.Index >= count {
			continue
		}
		switch s := &seats[r.Index]; {
		case a.holds() && r.Canary:
			s.canary = a
		case a.holds():
			s.holder = a
		case !a.final():
			s.leaving = true
		case r.Next == "" && !r.Canary && !r.Removing && (s.last == nil || r.CreatedAt > s.last.Record.CreatedAt):
			s.last = a
		}
	}
	return seats
}

// inPlace caches its answer, which is asked for at every step of a rollout.
func (j *job) inPlace(c *loop.Context, a *member) bool {
	spec := j.spec(c)
	if a.ComparedWith != spec.Spec {
		a.ComparedWith, a.FitsInPlace = spec.Spec, InPlace(c.Spec(a.Record.Spec), spec, a.Record.Group)
	}
	return a.FitsInPlace
}

func (j *job) updateInPlace(c *loop.Context, a *member) {
	r := &a.Record
	r.WasSticky = r.WasSticky || a.group(c).StickyDisk
	r.Spec, r.Version, a.Changed, a.ComparedWith = j.spec(c).Spec, j.version(), true, ""
	j.enrol(c, a)
	c.Notify(a.placement(j.Record.Key).Event(c.Now(), messages.EventAlloc, fmt.Sprintf("updated in place to version %d", r.Version)))
}

// fill gives a seat a new holder.
func (j *job) fill(c *loop.Context, spec *messages.Job, group *messages.Group, seats []seat, index int) {
	s := &seats[index]
	next := messages.Assignment{Group: group.Name, Index: index, Spec: spec.Spec, Version: j.version()}
	if s.holder == nil && s.leaving {
		j.Expecting = true
		j.note("%s[%d] is placed once its last allocation has stopped", group.Name, index)
		return
	}
	previous := cmp.Or(s.holder, s.last)
	// A version that has not proved itself gets no more seats than it has.
	if j.holdsBack(group.Name) {
		if model := cmp.Or(previous, j.elder(seats)); model != nil {
			next.Spec, next.Version = model.Record.Spec, model.Record.Version
		}
	}
	s.holder = j.place(c, next, previous)
}

// elder returns a holder of an earlier version, if there is one.
func (j *job) elder(seats []seat) *member {
	for _, s := range seats {
		if s.holder != nil && s.holder.Record.Version != j.version() {
			return s.holder
		}
	}
	return nil
}

func (j *job) place(c *loop.Context, next messages.Assignment, previous *member) *member {
	next.ID = messages.AllocID(c.UUID())
	rescheduled := previous != nil && previous.holds()
	a := j.add(c, next, previous)
	if rescheduled {
		a.Record.Failures = previous.Record.Failures.after(previous.group(c).Reschedule, previous)
	}
	j.enrol(c, a)
	return a
}

// checkFit finds the groups that do not fit the node, once for each spec.
func (j *job) checkFit(c *loop.Context, spec *messages.Job) {
	if j.Checked == spec.Spec {
		return
	}
	j.Checked, j.Unplaced = spec.Spec, map[string]string{}
	for i := range spec.Groups {
		group := &spec.Groups[i]
		if why := Misfit(c.Node(), spec, group); why != "" && group.Count > 0 {
			j.Unplaced[group.Name] = why
			j.event(c, messages.EventWarning, fmt.Sprintf("group %q does not fit this node: %s", group.Name, why))
		}
	}
}

// Misfit says why a group cannot run on a node, or returns "".
func Misfit(node *messages.Node, spec *messages.Job, group *messages.Group) string {
	for _, condition := range slices.Concat(spec.Constraints, group.Constraints) {
		if ok, why := constraint.Check(condition, taskenv.NodeLookup(node)); !ok {
			return why
		}
	}
	for _, task := range group.Tasks {
		if _, ok := node.Drivers[task.Driver]; !ok {
			return fmt.Sprintf("task %q needs the %s driver, which this node does not have", task.Name, task.Driver)
		}
	}
	for _, port := range group.Network.Ports {
		if name := taskenv.NodeLookup(node).Text(port.HostNetwork); name != "" && !strings.Contains(name, "${") && node.HostNetworks[name] == "" {
			return fmt.Sprintf("port %q needs host_network %q in the node's config", port.Label, name)
		}
	}
	for _, volume := range group.Volumes {
		if _, ok := node.HostVolumes[volume.Source]; !ok {
			return fmt.Sprintf("volume %q needs host_volume %q in the node's config", volume.Name, volume.Source)
		}
	}
	return ""
}
