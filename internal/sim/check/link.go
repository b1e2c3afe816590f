package check

import (
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

const (
	// retryTime is how long a heartbeat may be held up by one other call, or by one that fails at once.
	retryTime = 500 * time.Millisecond
	// searchTime is how long a new agent may look for a server before it stops anything.
	searchTime = 10 * time.Second
	// More than maxCalls to the servers within callWindow, with no new order from them, is a loop without a pause.
	maxCalls, callWindow = 150, 3 * time.Second
)

// link is the checker's record of a joined node's traffic.
type link struct {
	bootAt messages.Time
	// answeredAt is when the node last had an answer to a heartbeat. savedAt is the last that a crash cannot take.
	answeredAt, savedAt messages.Time
	answeredStep        int
	// purged says that the servers have forgotten the node at some time. They then list no allocation for it.
	purged  bool
	created uint64 // as in the last answer to a registration

	// beatAt is answeredAt, or 0 if the node has an excuse for being late with the next heartbeat.
	beatAt   messages.Time
	heldUp   time.Duration
	failures int

	recent []messages.Time // the latest calls
	// These count calls, and the statuses that can be a reason for one.
	heartbeats, calls, statuses int
}

func (c *Checker) joined() bool { return c.world.Node.Joined() }

// onLinkEffect is for each effect of the cluster actor.
func (c *Checker) onLinkEffect(id uint64, eff effect.Effect) {
	l, now := &c.link, c.world.Now()
	switch e := eff.(type) {
	case effect.ReadAttributes:
		return
	case effect.Heartbeat:
		l.heartbeats, l.calls = l.heartbeats+1, l.calls-1
	case effect.RegisterNode:
		l.heldUp += retryTime
	case effect.FetchAllocs:
		for _, alloc := range e.IDs {
			c.alloc(alloc).onFetch(id)
		}
	case effect.SyncServices:
		c.checkAdvertised(id, e)
	case effect.UpdateAllocs:
		for _, update := range e.Allocs {
			c.checkUpdate(id, update)
		}
	}
	l.calls++
	if l.recent = append(l.recent, now); len(l.recent) > maxCalls {
		if now.Sub(l.recent[0]) < callWindow {
			c.Fail("quiet", "the node has made %d calls to the servers in %s, the last a %s", maxCalls, now.Sub(l.recent[0]), codec.Name(eff))
		}
		l.recent = l.recent[1:]
	}
}

func (c *Checker) onLinkResult(r request, result effect.Result) {
	switch m := result.(type) {
	case effect.Contact:
		if m.Created != 0 && m.Created != c.link.created {
			c.link.created = m.Created
			for _, a := range c.allocs {
				a.forgotten = true
			}
		}
	case effect.AllocsListed:
		for id, generation := range m.Allocs { // in any order
			a := &c.alloc(id).assigned
			if generation > a.listed {
				a.listed, c.link.recent = generation, nil
			}
			a.namedAt = m.Index
			c.noteShown(a)
		}
	case effect.AllocsUpdated:
		for _, update := range r.effect.(effect.UpdateAllocs).Allocs {
			if a := &c.alloc(update.ID).assigned; update.State.Final() {
				a.endedAt = m.Index
				c.noteShown(a)
			}
		}
	case effect.AllocsFetched:
		for _, fetched := range m.Allocs {
			c.onFetched(fetched)
		}
	}
	l, fault := &c.link, result.Failure()
	l.purged = l.purged || l.answeredStep > 0 && c.world.Nomad.State.Node.Status == ""
	if _, beat := r.effect.(effect.Heartbeat); beat && fault.OK() {
		l.answeredAt, l.answeredStep = c.world.Now(), c.step
		l.beatAt, l.heldUp, l.failures = c.world.Now(), 0, 0
	}
	if fault.OK() || r.effect.Route().Lane != (effect.Heartbeat{}).Route().Lane {
		return
	}
	// One round of the servers must reach the one that is healthy.
	switch l.failures++; {
	case !fault.Temporary() || strings.HasPrefix(fault.Text, "simulated"):
		l.beatAt = 0
	case l.failures <= len(c.world.Nomad.Servers):
		l.heldUp += c.world.Now().Sub(r.at) + retryTime
	}
}

// checkHeartbeat requires a heartbeat within the TTL, and the time that it takes to try the servers that do not answer.
func (c *Checker) checkHeartbeat() {
	l, n := &c.link, &c.world.Nomad
	silence, limit := c.world.Now().Sub(l.beatAt), n.TTL+l.heldUp
	if l.beatAt == 0 || silence <= limit || c.world.Slowed() {
		return
	}
	if linked := c.world.Linked(); linked == nil || !n.Serves(linked, l.beatAt) {
		limit += model.ContactTimeout // for the call that is in flight
	}
	// A node that has had no answer yet knows only the servers of its config.
	serves := func(s *model.Server) bool { return n.Serves(s, l.beatAt) }
	if i := slices.IndexFunc(n.Servers, serves); i >= 0 && silence > limit && l.answeredAt > l.bootAt {
		c.Fail("heartbeats", "the servers have had no heartbeat for %s, with a TTL of %s, and %s is healthy", silence, n.TTL, n.Servers[i].Address)
	}
}

// ExpectQuiet returns a func that fails the run if the node has since made calls to the servers without a reason.
func (c *Checker) ExpectQuiet() func() {
	before, since := c.link, c.world.Now()
	return func() {
		l, n, passed := &c.link, &c.world.Nomad, c.world.Now().Sub(since)
		calls, statuses, heartbeats := l.calls-before.calls, l.statuses-before.statuses, l.heartbeats-before.heartbeats
		if calls > 3*(statuses+int(passed/n.WatchTime)+1) || heartbeats > int(2*passed/n.TTL)+2 {
			c.Fail("quiet", "the node has sent %d heartbeats and made %d other calls in %s, in which %d statuses have changed", heartbeats, calls, passed, statuses)
		}
	}
}

// unsettledLink returns a way in which the node and its servers do not agree yet.
func (c *Checker) unsettledLink() *Violation {
	w := c.world
	node := w.Nomad.State.Node
	switch status := c.view.Health().Cluster; {
	case node.Status != model.NodeReady:
		return c.violation("joined", "the node is %q to the servers: %s", node.Status, status.Trouble)
	case node.Facts.Node.Address != w.Node.Address || len(node.Facts.Unhealthy) > 0 || !codec.Equal(node.Facts.Node.Reported, w.Reported):
		return c.violation("joined", "the servers have facts of the node that are out of date")
	case status.Server == "" || c.world.Now().Sub(c.link.answeredAt) > w.Nomad.TTL || status.Pending > 0 || status.Trouble != "":
		return c.violation("joined", "the link still has work to do: %d pending, %q", status.Pending, status.Trouble)
	}
	for _, a := range w.Nomad.State.Sorted() {
		if v := c.unsettledAssignment(a); v != nil {
			return v
		}
	}
	for _, id := range c.allocIDs() {
		if _, kept := w.Nomad.State.Allocs[id]; !kept && c.allocs[id].current && !c.MayKeep(id) {
			return c.violation("nothing leaked", "the servers have collected allocation %s, and the node still has it", id)
		}
	}
	for _, record := range w.Records() {
		id, is := strings.CutPrefix(record.Key, string(peer.ClusterAddr)+"#alloc/")
		if _, kept := w.Nomad.State.Allocs[messages.AllocID(id)]; is && !kept && !c.MayKeep(messages.AllocID(id)) {
			return c.violation("nothing leaked", "the servers have collected allocation %s, and the store still holds %s", id, record.Key)
		}
	}
	return nil
}
