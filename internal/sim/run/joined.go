package run

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/internal/sim/check"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// joins reports whether a seed that makes up its jobs runs them on a joined node.
func joins(seed uint64) bool { return seed%10 == 9 }

// join makes the node a client of servers, whose times are mostly as short as those of the jobs.
func (r *run) join(d rng) {
	w := r.node.World
	addresses, n := w.StartServers(pick(d, 1, 3, 3, 3)), &w.Nomad
	w.Node.Servers = addresses[d.IntN(len(addresses)):]
	n.Old, n.Strict = d.oneIn(2), d.oneIn(4)
	w.IntroToken = n.Strict
	n.TTL, n.Grace = d.millis(1000, 1000, 1000, 10000), d.millis(300, 300, 5000)
	n.Election, n.Lease, n.WatchTime = d.millis(50, 400), d.millis(300, 1500, 3000), d.millis(700, 3000, 30000)
	n.Evaluation, n.FailoverTTL = d.millis(0, 0, 3000), n.TTL+n.Lease+d.millis(500, 20000)
	if d.oneIn(8) { // A new agent stops nothing for some time.
		r.faultPeriod *= 4
	}
	r.servers, r.decided = newServers(r, d), true
}

// serverFaults are the kinds of fault that only a joined node has.
var serverFaults = []fault{
	(*run).disruptServer, (*run).disruptServer, (*run).loseServers, (*run).loseServers, (*run).changeLeader, (*run).breakLink,
	(*run).answerStale, (*run).answerStale, (*run).purgeNode, (*run).collectAllocs, (*run).collectAllocs, (*run).changeFacts,
	(*run).update, (*run).stopJob, (*run).reboot,
}

// meanwhile has something happen during a fault that the node must not miss.
func (r *run) meanwhile(d rng, duration time.Duration) {
	for range d.IntN(3) {
		fault := pick(d, (*run).update, (*run).update, (*run).stopAlloc, (*run).stopJob, (*run).collectAllocs, (*run).crashTask, (*run).crashAgent, (*run).reboot)
		r.later(d.upTo(duration), func() { fault(r, d) })
	}
}

func (r *run) setServer(s *model.Server, condition model.Condition, duration time.Duration) {
	r.node.Note("server %s: %s, for %s", s.Address, condition, duration)
	r.node.World.SetServer(s, condition)
	r.later(duration, func() {
		r.node.Note("server %s: up", s.Address)
		r.node.World.SetServer(s, model.Up)
	})
}

func (r *run) disruptServer(d rng) {
	w, duration := r.node.World, r.faultDuration(d)
	if s := pick(d, w.Linked(), w.Linked(), w.Nomad.Leader(), pick(d, w.Nomad.Servers...)); s != nil {
		r.setServer(s, pick(d, model.Down, model.Silent, model.Isolated), duration)
		r.meanwhile(d, duration)
	}
}

func (r *run) loseServers(d rng) {
	condition, duration := pick(d, model.Down, model.Silent, model.Silent), pick(d, r.faultDuration(d), r.faultPeriod/2)
	for _, s := range r.node.World.Nomad.Servers {
		r.setServer(s, condition, duration)
	}
	r.meanwhile(d, duration)
}

// changeLeader may send the node to the new leader, and then back to one that does not know that it has been deposed.
func (r *run) changeLeader(d rng) {
	w := r.node.World
	if leader := w.Nomad.Leader(); leader != nil && !d.oneIn(3) {
		r.setServer(leader, model.Isolated, w.Nomad.Lease+r.faultDuration(d))
		r.later(w.Nomad.Election, func() {
			r.moveLink(func(s *model.Server) bool { return s != leader }, 2)
			pick(d, (*run).update, (*run).stopAlloc)(r, d)
			r.later(d.upTo(w.Nomad.Lease), func() { r.moveLink(func(s *model.Server) bool { return s == leader }, 3) })
		})
		r.meanwhile(d, w.Nomad.Lease)
		return
	}
	r.node.Note("the servers elect a leader")
	w.Depose()
}

// moveLink breaks the node's connection until that is to one of some servers, or the attempts are used up.
func (r *run) moveLink(to func(*model.Server) bool, attempts int) {
	if w := r.node.World; attempts > 0 && !to(w.Linked()) {
		r.node.Note("the connection to the servers breaks")
		w.BreakLink()
		r.later(20*r.latency, func() { r.moveLink(to, attempts-1) })
	}
}

func (r *run) breakLink(d rng) {
	r.node.Note("the connection to the servers breaks")
	r.node.World.BreakLink()
	r.later(d.upTo(2*r.latency), func() { pick(d, (*run).collectAllocs, (*run).collectAllocs, (*run).stopJob, (*run).update)(r, d) })
}

// answerStale makes the followers lag, and then sends the node to another server.
func (r *run) answerStale(d rng) {
	w, lag, spared := r.node.World, d.millis(300, 1500, 5000), pick(d, r.node.World.Linked(), nil)
	r.node.Note("followers lag by %s", lag)
	for _, s := range w.Nomad.Servers {
		if s != spared {
			w.SetLag(s, lag)
		}
	}
	pick(d, (*run).update, (*run).stopAlloc)(r, d)
	r.meanwhile(d, lag)
	r.later(d.upTo(lag), func() { pick(d, (*run).breakLink, (*run).breakLink, (*run).crashAgent, (*run).reboot)(r, d) })
}

func (r *run) purgeNode(rng) {
	if w := r.node.World; w.Nomad.Leader() != nil {
		r.node.Note("the node is purged")
		w.PurgeNode()
	}
}

func (r *run) collectAllocs(d rng) {
	all := d.oneIn(2)
	r.servers.collect(func(model.ServerAlloc) bool { return all || d.oneIn(2) })
}

func (r *run) changeFacts(d rng) {
	version := freshValue(d)
	r.node.Note("the docker engine's version becomes %s", version)
	r.node.World.Reported = messages.Reported{"driver.docker": {"driver.docker.version": version}}
}

// probeLink checks that a node which has converged is quiet, or that it comes through a long time without its
// server, or without any.
func (r *run) probeLink() {
	d, w, checker := newRNG(r.options.Seed, linkStream), r.node.World, r.node.Checker
	if r.servers == nil || r.failed() {
		return
	}
	if d.oneIn(2) {
		done := checker.ExpectQuiet()
		r.pass(d.millis(2000, 4000))
		done()
	}
	if !d.oneIn(4) && (d.oneIn(2) || !slices.ContainsFunc(r.servers.jobs, func(j *serverJob) bool { return j.stopAfter > 0 })) {
		return
	}
	condition, duration := pick(d, model.Down, model.Silent), d.millis(3000, 9000, 24000)
	only := pick(d, nil, nil, w.Linked())
	for _, s := range w.Nomad.Servers {
		if only == nil || s == only {
			r.setServer(s, condition, duration)
		}
	}
	before := d.upTo(duration)
	if r.pass(before); d.oneIn(3) {
		pick(d, (*run).crashAgent, (*run).reboot)(r, d)
		r.startAgent()
	}
	r.pass(duration - before)
	if v := checker.Overdue(); v != nil {
		checker.Fail(v.Invariant, "%s", v.Text)
	}
	r.node.Note("the servers are back")
	w.Heal()
	r.await(checker.Unsettled)
}

// endJoined has the servers stop their jobs, or purge them.
func (r *run) endJoined(purge bool) {
	if r.node.View.ShutdownDone() != nil { // The servers may have placed more since.
		r.node.Crash()
		r.startAgent()
	}
	for _, j := range r.servers.jobs {
		r.send(command.StopJob{ForJob: command.ForJob{Job: j.job.Key}, Purge: purge})
	}
	gone := func() *check.Violation {
		left := slices.ContainsFunc(r.node.View.Jobs(), func(job view.Job) bool {
			return !slices.ContainsFunc(r.node.View.Allocs(job.Status.Key, ""), func(a view.Alloc) bool { return r.node.Checker.MayKeep(a.Status.ID) })
		})
		if purge && (left || len(r.node.World.Nomad.State.Allocs) > 0) && r.node.Checker.Leaked() == nil {
			return &check.Violation{Invariant: "nothing leaked", Text: "the servers have purged every job, and something of one is left"}
		}
		return r.node.Checker.Leaked()
	}
	// What the node may keep must go in the end.
	if r.await(gone); purge && r.node.World.Node.KeepFor < time.Minute {
		r.pass(r.node.World.Node.KeepFor)
		r.await(gone)
	}
}
