package job

import (
	"cmp"
	"slices"

	"github.com/troupe/troupe/internal/loop"
	"github.com/troupe/troupe/messages"
)

// turn lets one index of a group restart for its templates. The index keeps it
// until it is healthy again, through replacements too. So a config that breaks the
// first replicas never reaches the rest, and its repair reaches the first at once.
type turn struct {
	Group string
	Index int
}

func turnOf(a *member) turn { return turn{a.Record.Group, a.Record.Index} }

// takesTurns reports whether a group's template restarts roll.
func (j *job) takesTurns(spec *messages.Job, name string) bool {
	group := spec.Group(name)
	return !j.Record.Placed && spec.Type == messages.ServiceJob && group != nil &&
		group.Update.Explicit && group.Update.MaxParallel > 0 && group.Update.MaxParallel < group.Count
}

func (j *job) hasTurn(a *member) bool { return slices.Contains(j.Record.Turns, turnOf(a)) }

func (j *job) passTurns(c *loop.Context) {
	r := &j.Record
	var waiting []*member
	busy := map[turn]*member{}
	for _, a := range j.Allocs {
		switch {
		case !a.holds():
		case !j.hasTurn(a):
			if a.Report.WantsTurn && j.takesTurns(c.Spec(a.Record.Spec), a.Record.Group) {
				waiting = append(waiting, a)
			}
		case !a.Report.Steady:
			busy[turnOf(a)] = a
		}
	}
	for _, t := range slices.Clone(r.Turns) {
		if busy[t] == nil && !j.vacant(c, t) {
			r.Turns = slices.DeleteFunc(r.Turns, func(other turn) bool { return other == t })
			j.reorder(t)
		}
	}
	slices.SortStableFunc(waiting, func(a, b *member) int {
		return cmp.Or(cmp.Compare(a.QueuedAt, b.QueuedAt), a.Record.Index-b.Record.Index)
	})
	held := map[string]int{}
	for _, t := range r.Turns {
		held[t.Group]++
	}
	blocked := map[string]int{}
	for _, a := range waiting {
		switch group := c.Spec(a.Record.Spec).Group(a.Record.Group); {
		case j.hasTurn(a):
		case held[group.Name] < group.Update.MaxParallel:
			held[group.Name]++
			r.Turns = append(r.Turns, turnOf(a))
			j.reorder(turnOf(a))
		default:
			blocked[group.Name]++
		}
	}
	for _, t := range r.Turns {
		if n := blocked[t.Group]; n > 0 {
			j.note("a template changed, and %s[%d] is not healthy since its restart; %d more replicas keep running as they are until it is", t.Group, t.Index, n)
		}
	}
}

// vacant reports whether an index is between two allocations.
func (j *job) vacant(c *loop.Context, t turn) bool {
	group := j.spec(c).Group(t.Group)
	return !j.Record.Stopped && group != nil && t.Index < group.Count &&
		!slices.ContainsFunc(j.Allocs, func(a *member) bool { return a.holds() && turnOf(a) == t })
}

func (j *job) reorder(t turn) {
	for _, a := range j.Allocs {
		a.Changed = a.Changed || turnOf(a) == t && !a.final()
	}
}
