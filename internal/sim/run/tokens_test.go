package run

import (
	"testing"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/internal/sim/simnode"
	"github.com/troupe/troupe/messages/effect"
)

func TestSeedsReachEveryStepOfMakingAToken(t *testing.T) {
	const (
		refused = "Vault refuses a kind of token"
		paged   = "a search goes on to another page"
		resumed = "a new agent searches for the token of the last one"
		midway  = "a new agent goes on with a search"
		lagging = "a Consul server lacks a new token"
		login   = "a task logs in to Consul"
	)
	reached := map[string]int{refused: 0, paged: 0, resumed: 0, midway: 0, lagging: 0, login: 0}
	for seed := range uint64(600) {
		created, searched, agent := map[string]int{}, map[string]int{}, 0
		note := func(what string, happens bool) {
			if happens {
				reached[what]++
			}
		}
		Run(Options{Kinds: actors.Kinds(), Seed: seed, Record: func(e simnode.Entry) {
			if e.Note == "the agent is killed" || e.Note == "the machine loses power" {
				agent++
			}
			switch out := e.Output.(type) {
			case effect.CreateToken:
				created[out.Attempt] = agent
			case effect.CreateIdentity:
				note(login, out.TaskLogin)
			case effect.RevokeLostToken:
				note(paged, out.Cursor != "")
				note(resumed, created[out.Attempt] != agent)
				note(midway, out.Cursor != "" && searched[out.Attempt] != agent)
				searched[out.Attempt] = agent
			}
			switch in := e.Input.(type) {
			case effect.TokenIssued:
				note(refused, in.KindRefused)
			case effect.Done:
				note(lagging, e.Type() == "CheckIdentity" && in.Kind == effect.NotFound)
			}
		}})
	}
	t.Log(reached)
	for what, times := range reached {
		if times == 0 {
			t.Errorf("in no seed does it happen that %s", what)
		}
	}
}
