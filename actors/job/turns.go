package job

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// turn marks an index that a planned change has taken down: a rollout, a template, a new
// Vault token or a restart of the job. The index keeps it until it is healthy again, through
// replacements too. So a change that breaks the first replicas never reaches the rest, and
// its repair reaches the first at once.
type turn struct {
	Group string
	Index int
	// Free says that the replica was down anyway, so its staying down says little of the change.
	Free bool `json:",omitempty"`
	// Unused is set from the grant until the restart begins, and Restarted once the replica has been down.
	Unused    bool `json:",omitempty"`
	Restarted bool `json:",omitempty"`
}

// queue is a replica's place in the line for turns.
type queue struct {
	Since      messages.Time // it has wanted a turn
	WithheldAt messages.Time // its renders have been the same
	FellAt     messages.Time // it was last up

	// Cleared names renders that another replica has come through with. It may take them at ClearedAt.
	Cleared   effect.Rev
	ClearedAt messages.Time
}

func (q *queue) follow(now messages.Time, old, report peer.AllocReport) {
	if report.WantsTurn && !old.WantsTurn {
		q.Since = now
	}
	if report.Withheld != old.Withheld {
		q.WithheldAt, q.Cleared = now, ""
	}
	if report.Withheld == "" {
		q.WithheldAt = 0
	}
	if old.Condition == peer.Up {
		q.FellAt = now
	}
}

// rolls reports whether the group has more replicas than may be unavailable.
func (g *replicas) rolls() bool {
	return g.spec.Type == messages.ServiceJob && 0 < g.group.Update.MaxParallel && g.group.Update.MaxParallel < len(g.seats)
}

// takesTurns is false for a replica with a static port: it runs alone, and would wait for the others for ever.
func (g *replicas) takesTurns(c *loop.Context, a *member) bool {
	return g.rolls() && !slices.ContainsFunc(a.group(c).Network.Ports, func(p messages.Port) bool { return p.Static != 0 })
}

// budget is how a group stands against max_parallel.
type budget struct {
	unavailable int
	turns       int
	harmed      bool // a turn has taken a replica from up to down
}

// unavailable reports whether a seat counts against the budget, as it is or is about to be down. One that is empty
// for good, and not because of a change, would hold the others up for ever.
func (g *replicas) unavailable(c *loop.Context, index int) bool {
	switch s := &g.seats[index]; {
	case s.turn != nil:
		return true
	case s.holder == nil || s.holder.final():
		return g.refills(c, index)
	default:
		return s.holder.Report.Condition != peer.Up || s.holder.Queue.Cleared != ""
	}
}

// refills reports whether a seat whose holder is gone or has finished will get another by itself.
func (g *replicas) refills(c *loop.Context, index int) bool {
	if a := g.seats[index].holder; a != nil {
		if _, ever := g.replaceAt(c, a); !ever && !a.Record.RetryNow {
			return false
		}
	}
	return index < wanted(g.spec, g.group.Name)
}

func (g *replicas) tally(c *loop.Context) *budget {
	if g.budget == nil {
		g.budget = new(budget)
		for i := range g.seats {
			if g.unavailable(c, i) {
				g.budget.unavailable++
			}
			if t := g.seats[i].turn; t != nil {
				g.budget.add(t)
			}
		}
	}
	return g.budget
}

func (b *budget) add(t *turn) { b.turns, b.harmed = b.turns+1, b.harmed || !t.Free }

// canSpare reports whether the group stays within its budget without a seat's holder.
func (g *replicas) canSpare(c *loop.Context, s *seat) bool {
	if !g.takesTurns(c, s.holder) {
		return true
	}
	others := g.tally(c).unavailable
	if g.unavailable(c, s.holder.Record.Index) {
		others--
	}
	return others < g.group.Update.MaxParallel
}

// downAnyway reports whether a change, which has waited since a time, costs a replica
// nothing. One that is merely faltering has its last good files to lose, if it was up
// without the change while another replica had not come through with it.
func (g *replicas) downAnyway(c *loop.Context, s *seat, since messages.Time) bool {
	a := s.holder
	if a.Report.Condition != peer.Faltering {
		return a.Report.Condition == peer.Down
	}
	switch b := g.tally(c); {
	case s.turn != nil || b.turns == 0:
		return true
	case a.Queue.FellAt == 0: // as after a reboot
		return !b.harmed
	default:
		return since > a.Queue.FellAt
	}
}

func (g *replicas) takeTurn(c *loop.Context, index int, free bool) *turn {
	s, b := &g.seats[index], g.tally(c)
	if !g.unavailable(c, index) {
		b.unavailable++
	}
	if s.turn == nil {
		s.turn = &turn{Group: g.group.Name, Index: index, Free: free}
		b.add(s.turn)
	}
	return s.turn
}

// releaseTurns ends the turns of the replicas that are healthy again.
func (g *replicas) releaseTurns(c *loop.Context) {
	for i := range g.seats {
		s := &g.seats[i]
		t, a := s.turn, s.holder
		switch {
		case t == nil:
		case !g.rolls():
			s.turn = nil
		case a == nil || a.final():
			t.Unused, t.Restarted = false, true
			if i >= wanted(g.spec, g.group.Name) || t.Free && !g.refills(c, i) {
				s.turn = nil
			}
		case t.Unused && a.Report.WantsTurn:
		case a.Report.Steady && a.Report.Version == a.Record.Version:
			s.turn = nil
			if t.Restarted && !g.group.Update.Explicit && !a.Report.WantsTurn && a.Report.Withheld == "" {
				g.letRestFollow(c, a)
			}
		default:
			t.Unused = false
			t.Restarted = t.Restarted || a.Report.Condition == peer.Faltering || a.Report.Condition == peer.Down
		}
	}
}

// letRestFollow lets the rest of a group without an update block follow a replica that is healthy
// with the present data, if they run the same version. Those whose splay has passed meanwhile are spread over it anew.
func (g *replicas) letRestFollow(c *loop.Context, first *member) {
	for _, s := range g.seats {
		a := s.holder
		if a == nil || a.Record.Spec != first.Record.Spec || a.Report.Withheld == "" || a.Queue.Cleared != "" ||
			c.Now().Sub(a.Queue.WithheldAt) < g.group.Update.MinHealthyTime {
			continue
		}
		a.Queue.Cleared, a.Queue.ClearedAt = a.Report.Withheld, c.Now()
		if a.Report.WantsTurn {
			a.Queue.ClearedAt = c.Now().Add(c.UpTo(a.Report.Splay))
		}
	}
}

// grantTurns goes through the replicas that want to restart, those that have waited longest first.
func (g *replicas) grantTurns(c *loop.Context) {
	var waiting []*member
	for _, s := range g.seats {
		if a := s.holder; a != nil && (a.Report.WantsTurn || a.Report.Withheld != "") && g.takesTurns(c, a) {
			g.contested = true
			if a.Report.WantsTurn && s.turn == nil {
				waiting = append(waiting, a)
			}
		}
	}
	slices.SortStableFunc(waiting, func(a, b *member) int { return cmp.Compare(a.Queue.Since, b.Queue.Since) })
	blocked := 0
	for _, a := range waiting {
		index := a.Record.Index
		switch s := &g.seats[index]; {
		case a.Report.Condition == "": // it is about to be asked
		case g.downAnyway(c, s, cmp.Or(a.Queue.WithheldAt, a.Queue.Since)):
			g.takeTurn(c, index, true)
		case a.Queue.Cleared != "":
			// They may all be down at once, so some other replica must be up.
			if g.tally(c).unavailable == len(g.seats) {
				blocked++
			} else if c.Passed(a.Queue.ClearedAt) {
				g.takeTurn(c, index, false).Unused = true
			}
		case a.Report.Condition != peer.Faltering && g.canSpare(c, s):
			g.takeTurn(c, index, false).Unused = true
		default:
			blocked++
		}
	}
	if blocked > 0 {
		g.explain(c, blocked)
	}
}

// explain names the replicas that others wait for.
func (g *replicas) explain(c *loop.Context, blocked int) {
	rest := fmt.Sprintf("%d more replicas keep running as they are", blocked)
	if blocked == 1 {
		rest = "1 more replica keeps running as it is"
	}
	for i, s := range g.seats {
		switch a, name := s.holder, g.group.Name; {
		case s.turn != nil && a != nil && a.final() && !g.refills(c, i):
			g.note("%s[%d] has failed since its restart; %s until a corrected value or `runtime restart` brings it back", name, i, rest)
		case s.turn != nil:
			g.note("%s[%d] is not healthy since its restart; %s until it is", name, i, rest)
		case g.unavailable(c, i) && (a == nil || !a.Report.WantsTurn):
			g.note("%s[%d] is not healthy; %s until it is", name, i, rest)
		}
	}
}

// order tells the group's allocations what to watch and whether to wait, and keeps its turns.
func (g *replicas) order(c *loop.Context) {
	contested := g.rolls() && (g.contested || slices.ContainsFunc(g.seats, func(s seat) bool { return s.turn != nil }))
	for _, s := range g.seats {
		t := s.turn
		if t != nil {
			g.Record.Turns = append(g.Record.Turns, *t)
		}
		if a := s.canary; a != nil {
			a.watch(peer.Watch{WatchHealth: g.onTrial(a), WatchData: g.awaitsCorrection(c, a, false)})
		}
		if a := s.holder; a != nil {
			// A replica that is fit again waits out its turn and then queues, or restless data would starve the others.
			open := t != nil && (t.Unused || !a.Report.Fit)
			a.watch(peer.Watch{
				WatchHealth: t != nil || g.onTrial(a), WatchCondition: contested,
				WatchData: g.awaitsCorrection(c, a, t != nil), NoTurn: !open && g.takesTurns(c, a),
			})
			if t != nil {
				g.Recovering = append(g.Recovering, a.Record.ID)
			}
		}
	}
}

func (a *member) watch(w peer.Watch) { a.Watch, a.Changed = w, a.Changed || w != a.Watch }
