package run

import (
	"time"

	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/messages/effect"
)

func (r *run) syncNomad(rng) {
	r.node.Note("a Nomad client syncs with the same Consul agent")
	if removed := r.node.World.SyncNomad(); len(removed) > 0 {
		r.node.Checker.Fail("shared Consul", "a Nomad client takes %s for its own, and removes it", removed[0])
	}
}

func (r *run) restartConsulWithData(d rng) {
	restart := model.Restart{Down: d.millis(1, 50, 800), Replay: d.millis(20, 500, 1500), Absent: d.millis(0, 600), Unchecked: d.millis(0, 1500, 7000)}
	r.node.Note("Consul restarts with its data: %+v", restart)
	if d.oneIn(3) { // the log ends with values that no watch has seen
		r.later(0, func() { r.changeData(d) })
	}
	r.node.World.RestartConsulWithData(restart)
	if d.oneIn(4) {
		r.later(restart.Down, func() { r.crashAgent(d) })
	}
}

// starveChecks keeps a node that has converged from running script checks, for longer than their TTLs.
func (r *run) starveChecks() {
	const duration = 40 * time.Second
	w, checker := r.node.World, r.node.Checker
	if r.failed() || checker.RestartsExhausted() || !w.HasScriptChecks() || !newRNG(r.options.Seed, probeStream).oneIn(4) {
		return
	}
	r.node.Note("the node cannot run checks, for %s", duration)
	w.Inject(model.Injection{Effect: "RunCheck", Kind: effect.NodeTrouble})
	r.pass(duration)
	if id := w.ServiceWithExpiredTTL(); id != "" {
		checker.Fail("node's trouble", "Consul takes %s for unhealthy, because the node could not run its check", id)
	}
	w.ClearInjections("RunCheck")
	r.await(checker.Unsettled)
}
