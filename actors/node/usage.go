package node

import (
	"cmp"
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

// usage adds up what the jobs hold, and keeps those that want more informed. A job
// whose actor is down keeps what it had, as its tasks go on.
type usage struct {
	Total   peer.Usage
	ByJob   map[peer.Addr]peer.Usage
	Waiting map[peer.Addr]messages.Time
}

func (u *usage) onJobUsage(c *loop.Context, job peer.Addr, m peer.JobUsage) {
	u.Total = u.Total.Minus(u.ByJob[job]).Plus(m.Usage)
	if u.ByJob[job] = m.Usage; m.IsZero() {
		delete(u.ByJob, job)
	}
	if u.Waiting[job] = m.WaitingSince; m.WaitingSince == 0 {
		delete(u.Waiting, job)
	}
	// Jobs settle in the order in which they hear, so the one that has waited longest chooses first.
	for _, job := range slices.SortedFunc(maps.Keys(u.Waiting), func(a, b peer.Addr) int {
		return cmp.Or(cmp.Compare(u.Waiting[a], u.Waiting[b]), cmp.Compare(a, b))
	}) {
		u.inform(c, job)
	}
}

func (u *usage) inform(c *loop.Context, job peer.Addr) {
	c.Send(job, peer.NodeUsage{Others: u.Total.Minus(u.ByJob[job])})
}
