package run

import (
	"github.com/troupe/troupe/internal/sim/check"
	"github.com/troupe/troupe/internal/sim/model"
)

// loseStore kills the agent, and gives the next one no store, or a copy from before some change.
func (r *run) loseStore(d rng) {
	backup, known, what := model.Backup{}, check.Known{}, "no store"
	if !d.oneIn(4) {
		backup, known, what = r.node.World.BackUp(), r.node.Checker.Known(), "that copy"
		r.logf("the store is copied")
		pick(d, (*run).update, (*run).restart, (*run).crashTask, (*run).stopAlloc)(r, d)
	}
	r.later(r.faultDuration(d), func() {
		pick(d, (*run).crashAgent, (*run).crashAgent, (*run).reboot)(r, d)
		if r.node.Checker.StoreOutdated(known) {
			r.logf("an agent is started with %s", what)
			r.node.TryBackup(backup)
		}
	})
}
