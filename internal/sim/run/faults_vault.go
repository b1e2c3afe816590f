package run

import (
	"slices"

	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/messages/effect"
)

// loseToken makes the tasks need new Vault tokens, and loses the reply that has the next one.
// The agent may then be killed in the middle of its search for that token.
func (r *run) loseToken(d rng) {
	w := r.node.World
	r.node.Note("all Vault tokens are revoked, and the reply to the next CreateToken is lost")
	for task := range w.Vault.Tokens {
		w.ExpireToken(task)
	}
	w.Inject(model.Injection{Effect: "CreateToken", Kind: effect.Unreachable, Late: true, Times: 1})
	if len(w.Vault.Tokens) == 0 || d.oneIn(4) {
		return
	}
	w.Inject(model.Injection{Effect: "RevokeLostToken", Delay: 10 * r.latency})
	midSearch := func(e effect.Effect) bool {
		search, ok := e.(effect.RevokeLostToken)
		return ok && (search.Cursor != "" || w.Vault.OtherPages == 0)
	}
	var poll func()
	poll = func() {
		if slices.ContainsFunc(w.InFlight(), midSearch) {
			r.crashAgent(d)
		} else {
			r.later(10*r.latency, poll)
		}
	}
	poll()
}
