package node

import (
	"slices"

	"github.com/troupe/troupe/actors/job/scheduler"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

// usage adds up what the jobs hold, and keeps those that want more informed. A job
// whose actor is down keeps what it had, as its tasks go on.
type usage struct {
	Total   peer.Usage
	ByJob   map[peer.Addr]peer.Usage
	Waiting []waiter // the one that has waited longest first
}

type waiter struct {
	Job   peer.Addr
	Since messages.Time
	Needs []peer.Usage
	// Told always covers what the others hold, so the job never takes what is not free.
	Told peer.Usage
}

func (u *usage) onJobUsage(c *loop.Context, job peer.Addr, m peer.JobUsage) {
	u.Total = u.Total.Minus(u.ByJob[job]).Plus(m.Usage)
	if u.ByJob[job] = m.Usage; m.IsZero() {
		delete(u.ByJob, job)
	}
	u.Waiting = slices.DeleteFunc(u.Waiting, func(w waiter) bool { return w.Job == job })
	if m.WaitingSince != 0 {
		at := len(u.Waiting)
		for at > 0 && u.Waiting[at-1].Since > m.WaitingSince {
			at--
		}
		u.Waiting = slices.Insert(u.Waiting, at, waiter{Job: job, Since: m.WaitingSince, Needs: m.Needs})
	}
	u.informWaiting(c, job)
}

// onGone lets the next in line have what was offered to a job whose actor has ended.
func (u *usage) onGone(c *loop.Context, job peer.Addr) {
	u.Waiting = slices.DeleteFunc(u.Waiting, func(w waiter) bool { return w.Job == job })
	u.informWaiting(c, "")
}

// informWaiting wakes only as many queued jobs as there is room for, or each change would cost a pass of every one.
// Jobs settle in the order in which they hear, so the one that has waited longest chooses first.
func (u *usage) informWaiting(c *loop.Context, asker peer.Addr) {
	offered := u.Total
	for i := range u.Waiting {
		w := &u.Waiting[i]
		others := u.Total.Minus(u.ByJob[w.Job])
		fits := slices.IndexFunc(w.Needs, func(need peer.Usage) bool { return scheduler.Fits(c.Node(), need, offered) })
		if canUse := fits >= 0 || len(w.Needs) == 0; w.Job == asker || !w.Told.Covers(others) || canUse && !others.Covers(w.Told) || w.lacksOnlyVolume(c.Node(), others) {
			w.Told = others
			u.inform(c, w.Job)
		}
		if fits >= 0 {
			offered = offered.Plus(w.Needs[fits])
		}
	}
}

// lacksOnlyVolume reports whether the memory that a job says it waits for has come free, and a volume has not.
func (w *waiter) lacksOnlyVolume(node *messages.Node, others peer.Usage) bool {
	return slices.ContainsFunc(w.Needs, func(need peer.Usage) bool {
		memory := peer.Usage{MemoryMB: need.MemoryMB}
		return !scheduler.Fits(node, memory, w.Told) && scheduler.Fits(node, memory, others) && !scheduler.Fits(node, need, others)
	})
}

func (u *usage) inform(c *loop.Context, job peer.Addr) {
	c.Send(job, peer.NodeUsage{Others: u.Total.Minus(u.ByJob[job])})
}
