package scheduler

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// turn marks an index that may be unavailable because of a planned change: a rollout, a template, a new
// Vault token or a restart of the job. The index keeps it until it is healthy again, through
// replacements too. So a change that breaks the first replicas never reaches the rest, and
// its repair reaches the first at once.
type turn struct {
	Group string
	Index int
	// WasDown says that the replica was down before its turn, so the change is not to blame if it stays down.
	WasDown bool `json:"Free,omitempty"`
	// Unused is set from the grant until the restart begins, and Restarted once the replica has been down.
	Unused    bool `json:",omitempty"`
	Restarted bool `json:",omitempty"`
}

// queue is a replica's place in the line for turns.
type queue struct {
	WaitingSince messages.Time
	WithheldAt   messages.Time // since when its withheld renders have been the same
	LastUpAt     messages.Time

	// Cleared names renders that another replica has become healthy with. This one may take them at ClearedAt.
	Cleared   effect.Rev
	ClearedAt messages.Time
}

func (q *queue) observe(now messages.Time, old, report peer.AllocReport) {
	if report.WantsTurn && !old.WantsTurn {
		q.WaitingSince = now
	}
	if report.Withheld != old.Withheld {
		q.WithheldAt, q.Cleared = now, ""
	}
	if report.Withheld == "" {
		q.WithheldAt = 0
	}
	if old.Condition == peer.Up {
		q.LastUpAt = now
	}
}

// limited reports whether the group has more replicas than may be unavailable.
func (g *groupPass) limited() bool {
	return g.spec.Type == messages.ServiceJob && 0 < g.group.Update.MaxParallel && g.group.Update.MaxParallel < len(g.replicas)
}

// takesTurns is false for a replica with a static port: it runs alone, and would wait for the others for ever.
func (g *groupPass) takesTurns(a *alloc) bool {
	return g.limited() && !slices.ContainsFunc(g.groupOf(a).Network.Ports, func(p messages.Port) bool { return p.Static != 0 })
}

// budget counts a group's unavailable replicas against max_parallel.
type budget struct {
	unavailable int
	shutOut     int
	turns       int
	harmed      bool // a turn has taken a replica from up to down
}

// unavailable reports whether a replica counts against the budget, as it is or is about to be down. One that is empty
// for good, and not because of a change, would hold the others up for ever.
func (g *groupPass) unavailable(index int) bool {
	switch r := &g.replicas[index]; {
	case r.turn != nil:
		return true
	case r.current == nil || r.current.final():
		return g.refills(index)
	default:
		return r.current.Report.Condition != peer.Up || r.current.Queue.Cleared != ""
	}
}

// refills reports whether an index whose allocation is gone or has finished will get another by itself.
func (g *groupPass) refills(index int) bool {
	if a := g.replicas[index].current; a != nil {
		if _, ever := g.replaceAt(a); !ever && !a.History.RetryNow {
			return false
		}
	}
	return index < g.wanted && !g.replicas[index].shutOut
}

func (g *groupPass) countBudget() *budget {
	if g.budget == nil {
		g.budget = new(budget)
		for i := range g.replicas {
			if g.unavailable(i) {
				g.budget.unavailable++
			} else if g.replicas[i].shutOut {
				g.budget.shutOut++
			}
			if t := g.replicas[i].turn; t != nil {
				g.budget.add(t)
			}
		}
	}
	return g.budget
}

func (b *budget) add(t *turn) { b.turns, b.harmed = b.turns+1, b.harmed || !t.WasDown }

// canSpare reports whether the group stays within its budget without a replica.
func (g *groupPass) canSpare(r *replica) bool {
	if !g.takesTurns(r.current) {
		return true
	}
	others := g.countBudget().unavailable
	if g.unavailable(r.current.Index) {
		others--
	}
	return others < g.group.Update.MaxParallel
}

// downAnyway reports whether a change, which has waited since a time, costs a replica
// nothing. One that is merely failing has its last good files to lose, if it was up
// without the change while another replica had not become healthy with it.
func (g *groupPass) downAnyway(r *replica, since messages.Time) bool {
	a := r.current
	if a.Report.Condition != peer.Failing {
		return a.Report.Condition == peer.Down
	}
	switch b := g.countBudget(); {
	case r.turn != nil || b.turns == 0:
		return true
	case a.Queue.LastUpAt == 0: // as after a reboot
		return !b.harmed
	default:
		return since > a.Queue.LastUpAt
	}
}

func (g *groupPass) takeTurn(index int, wasDown bool) *turn {
	r, b := &g.replicas[index], g.countBudget()
	if !g.unavailable(index) {
		b.unavailable++
	}
	if r.turn == nil {
		r.turn = &turn{Group: g.group.Name, Index: index, WasDown: wasDown}
		b.add(r.turn)
	} else if !wasDown { // It has come up during its turn, so this change is what takes it down.
		r.turn.WasDown, b.harmed = false, true
	}
	return r.turn
}

// releaseTurns ends the turns of the replicas that are healthy again.
func (g *groupPass) releaseTurns() {
	for i := range g.replicas {
		r := &g.replicas[i]
		t, a := r.turn, r.current
		switch {
		case t == nil:
		case !g.limited():
			r.turn = nil
		case a == nil || a.final():
			t.Unused, t.Restarted = false, true
			if i >= g.wanted || r.shutOut || t.WasDown && !g.refills(i) {
				r.turn = nil
			}
		case t.Unused && a.Report.WantsTurn:
		case a.Report.Healthy && a.Report.Version == a.Version:
			r.turn = nil
			if t.Restarted && !g.group.Update.Explicit && !a.Report.WantsTurn && a.Report.Withheld == "" {
				g.letRestFollow(a)
			}
		default:
			// One that has come up with a change still pending is taken down by that.
			t.Unused, t.WasDown = false, t.WasDown && (a.Report.Condition != peer.Up || a.Report.Passing)
			t.Restarted = t.Restarted || a.Report.Condition == peer.Failing || a.Report.Condition == peer.Down
		}
	}
}

// letRestFollow lets the rest of a group without an update block follow a replica that is healthy
// with the present data, if they run the same version. Those whose splay has passed meanwhile are spread over it anew.
func (g *groupPass) letRestFollow(first *alloc) {
	for _, r := range g.replicas {
		a := r.current
		if a == nil || a.Spec != first.Spec || a.Report.Withheld == "" || a.Queue.Cleared != "" ||
			g.env.Now().Sub(a.Queue.WithheldAt) < g.group.Update.MinHealthyTime {
			continue
		}
		a.Queue.Cleared, a.Queue.ClearedAt = a.Report.Withheld, g.env.Now()
		if a.Report.WantsTurn {
			a.Queue.ClearedAt = g.env.Now().Add(g.env.UpTo(a.Report.Splay))
		}
	}
}

// grantTurns goes through the replicas that want to restart, those that have waited longest first.
func (g *groupPass) grantTurns() {
	var waiting []*alloc
	for _, r := range g.replicas {
		if a := r.current; a != nil && (a.Report.WantsTurn || a.Report.Withheld != "") && g.takesTurns(a) {
			g.contested = true
			if a.Report.WantsTurn && r.turn == nil {
				waiting = append(waiting, a)
			}
		}
	}
	slices.SortStableFunc(waiting, func(a, b *alloc) int { return cmp.Compare(a.Queue.WaitingSince, b.Queue.WaitingSince) })
	blocked := 0
	for _, a := range waiting {
		index := a.Index
		switch r := &g.replicas[index]; {
		case a.Report.Condition == "": // it is about to be asked
		case g.downAnyway(r, cmp.Or(a.Queue.WithheldAt, a.Queue.WaitingSince)):
			g.takeTurn(index, true)
		case a.Queue.Cleared != "":
			// They may all be down at once, so some other replica must be up.
			if b := g.countBudget(); b.unavailable+b.shutOut == len(g.replicas) {
				blocked++
			} else if g.env.Passed(a.Queue.ClearedAt) {
				g.takeTurn(index, false).Unused = true
			}
		case a.Report.Condition != peer.Failing && g.canSpare(r):
			g.takeTurn(index, false).Unused = true
		default:
			blocked++
		}
	}
	if blocked > 0 {
		g.explain(blocked)
	}
}

// explain names the replicas that others wait for.
func (g *groupPass) explain(blocked int) {
	rest := fmt.Sprintf("%d other replicas will not restart", blocked)
	if blocked == 1 {
		rest = "1 other replica will not restart"
	}
	for i, r := range g.replicas {
		switch a, name := r.current, g.group.Name; {
		case r.turn != nil && a != nil && a.final() && !g.refills(i):
			g.note("%s[%d] has failed since its restart; %s until a corrected value or `runtime restart` brings it back", name, i, rest)
		case r.turn != nil:
			g.note("%s[%d] is not healthy since its restart; %s until it is healthy", name, i, rest)
		case g.unavailable(i) && (a == nil || !a.Report.WantsTurn):
			g.note("%s[%d] is not healthy; %s until it is healthy", name, i, rest)
		}
	}
}

// setWatches tells the group's allocations what to watch and whether to wait, and records its turns.
func (g *groupPass) setWatches() {
	contested := g.limited() && (g.contested || slices.ContainsFunc(g.replicas, func(r replica) bool { return r.turn != nil }))
	takenDown := 0
	for _, r := range g.replicas {
		if r.turn != nil && !r.turn.WasDown && (r.current == nil || r.current.Report.Condition != peer.Up) {
			takenDown++
		}
	}
	for _, r := range g.replicas {
		t := r.turn
		if t != nil {
			g.Record.Turns = append(g.Record.Turns, *t)
		}
		if a := r.canary; a != nil {
			g.watch(a, peer.Watch{WatchHealth: g.awaitsHealth(a), WatchData: g.awaitsCorrection(a, false)})
		}
		if a := r.current; a != nil {
			// A replica that passes again finishes its turn and then queues, or data that keeps changing would starve the others.
			// One that has come up with a change still pending is needed while others are down for theirs.
			needed := a.Report.Condition == peer.Up && takenDown >= g.group.Update.MaxParallel
			open := t != nil && (t.Unused || !a.Report.Passing && !needed)
			g.watch(a, peer.Watch{
				WatchHealth: t != nil || g.awaitsHealth(a), WatchCondition: contested,
				WatchData: g.awaitsCorrection(a, t != nil), AwaitTurn: !open && g.takesTurns(a),
			})
			if t != nil {
				g.Recovering = append(g.Recovering, a.ID)
			}
		}
	}
}
