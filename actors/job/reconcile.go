package job

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/constraint"
	"github.com/troupe/troupe/internal/loop"
	"github.com/troupe/troupe/internal/taskenv"
	"github.com/troupe/troupe/messages"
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
}

// reconcile moves the allocations one step towards what the job asks for.
func (j *job) reconcile(c *loop.Context) {
	r, spec := &j.Record, j.spec(c)
	if r.Stopped || r.Placed {
		j.Unplaced, j.Checked = nil, ""
		return
	}
	j.checkFit(c, spec)
	for _, a := range j.Allocs {
		if a.holds() && (launcher(spec) || spec.Group(a.Record.Group) == nil) {
			a.stop("the job no longer has its group", messages.StopOptions{})
		}
	}
	if launcher(spec) {
		return
	}
	for i := range spec.Groups {
		group := &spec.Groups[i]
		seats := j.seats(spec, group)
		if j.Unplaced[group.Name] != "" { // what runs of an earlier version stays
			j.Expecting = j.Expecting || len(seats) > 0
			continue
		}
		j.update(c, spec, group, seats)
		canaries := 0
		if g := j.rollout(group.Name); g != nil && !g.Promoted {
			canaries = g.Canaries
		}
		for index, s := range seats {
			if index < canaries && (s.canary == nil || j.replaceable(c, s.canary)) {
				j.place(c, messages.Assignment{Group: group.Name, Index: index, Spec: spec.Spec, Version: j.version(), Canary: true}, s.canary)
			}
			if s.holder == nil || j.replaceable(c, s.holder) {
				j.fill(c, spec, group, seats, index)
			}
		}
	}
}

func count(spec *messages.Job, group *messages.Group) int {
	if spec.Type == messages.SystemJob || spec.Type == messages.SysbatchJob {
		return min(group.Count, 1)
	}
	return group.Count
}

// seats sorts a group's allocations by index, and stops those beyond its count.
func (j *job) seats(spec *messages.Job, group *messages.Group) []seat {
	seats := make([]seat, count(spec, group))
	for _, a := range j.Allocs {
		r := &a.Record
		if r.Group != group.Name {
			continue
		}
		if r.Index >= len(seats) {
			if a.holds() {
				a.stop("the job's count is lower", messages.StopOptions{})
			}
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

// update brings the holders of earlier versions up to date. What can break a task, a
// replacement, new template text or a restart for Connect, goes as fast as the deployment allows.
func (j *job) update(c *loop.Context, spec *messages.Job, group *messages.Group, seats []seat) {
	var outdated []*seat
	for i := range seats {
		switch a := seats[i].holder; {
		case a == nil || a.Record.Version == j.version():
		case j.inPlace(c, a) && !a.final() && (!group.Update.Explicit || !disturbs(c.Spec(a.Record.Spec).Group(group.Name), group)):
			j.updateInPlace(c, a)
		default:
			outdated = append(outdated, &seats[i])
		}
	}
	if len(outdated) == 0 || j.holdsBack(group.Name) {
		return
	}
	allowed := len(outdated)
	if j.rollout(group.Name) != nil {
		allowed = group.Update.MaxParallel
		for _, s := range seats {
			if s.holder == nil || s.holder.Record.Version == j.version() && s.holder.Record.Health != messages.Healthy {
				allowed--
			}
		}
	}
	reason := fmt.Sprintf("version %d of the job replaces it", j.version())
	for _, s := range outdated {
		switch a := s.holder; {
		case a.final(): // it serves nobody
			a.stop(reason, messages.StopOptions{})
			s.holder, s.last = nil, a
		case allowed <= 0:
		case j.inPlace(c, a):
			allowed--
			j.updateInPlace(c, a)
		default:
			allowed--
			a.stop(reason, messages.StopOptions{})
			s.holder, s.leaving = nil, true
		}
	}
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
	j.place(c, next, previous)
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

func (j *job) place(c *loop.Context, next messages.Assignment, previous *member) {
	next.ID = messages.AllocID(c.UUID())
	rescheduled := previous != nil && previous.holds()
	a := j.add(c, next, previous)
	if rescheduled {
		a.Record.Failures = previous.Record.Failures.after(j.policy(c, previous), previous)
	}
	j.enrol(c, a)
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
