package sim

import (
	"testing"
	"time"

	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func TestManyFailuresBeforeAStartMakeAShortChain(t *testing.T) {
	file, err := jobspec.Parse("a.hcl", []byte(`job "a" {
	  task "t" {
	    driver = "raw_exec"
	    config { command = "server" }
	    artifact { source = "http://127.0.0.1/a" }
	    restart {
	      mode     = "delay"
	      interval = "1m"
	    }
	  }
	}`), jobspec.Options{})
	if err != nil {
		t.Fatal(err)
	}
	n := New(Config{Seed: 1})
	n.sim.agent.World.Inject(model.Injection{Effect: "FetchArtifact", Kind: effect.Failed})
	if _, err := n.Submit(t.Context(), file); err != nil {
		t.Fatal(err)
	}
	n.Advance(time.Hour)
	n.sim.agent.World.Heal()
	n.Advance(2 * time.Minute)
	var chain []messages.Cause
	for _, e := range n.Events() {
		chain = append(chain, e.Causes...)
	}
	if len(chain) != 2 || n.Err() != nil {
		t.Errorf("want the last failure and its delay, got %d steps and %v", len(chain), n.Err())
	}
}
