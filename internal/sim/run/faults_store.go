package run

import (
	"github.com/troupe/troupe/internal/sim/check"
	"github.com/troupe/troupe/messages/effect"
)

// loseStore kills the agent, and gives the next one no store, or a copy from before some change.
func (r *run) loseStore(d rng) {
	backup, known, what := []effect.Record(nil), check.Known{}, "no store"
	if !d.oneIn(4) {
		backup, known, what = r.node.World.Records(), r.node.Checker.Known(), "that copy"
		r.node.Note("the store is copied")
		pick(d, (*run).update, (*run).restart, (*run).crashTask, (*run).stopAlloc)(r, d)
	}
	r.later(r.faultDuration(d), func() {
		pick(d, (*run).crashAgent, (*run).crashAgent, (*run).reboot)(r, d)
		if r.node.Checker.StoreOutdated(known) {
			r.node.Note("an agent is started with %s", what)
			if r.node.Accepts(backup) {
				r.node.Checker.Fail("lost store", "an agent starts from a store that is older than the allocations")
			}
		}
	})
}

// move loses the machine, and goes on from a backup on another.
func (r *run) move(d rng) {
	withData := !d.oneIn(4)
	r.node.Note("the node is restored on another machine (with its sticky data: %t)", withData)
	r.node.Move(withData)
	r.restartAgentLater(d)
}
