//go:build linux

package crash

import (
	"flag"
	"sync"
	"syscall"
	"testing"
	"time"

	op "github.com/troupe/troupe/e2e/internal/operator"
)

var seed = flag.Uint64("seed", 1, "chooses the changes, and the moments of the kills")

func TestMain(m *testing.M) { op.Main(m) }

func TestFiftyKillsUnderChurnLoseNothing(t *testing.T) {
	t.Parallel()
	c := newChurn(t, *seed, "")
	var keepers, renderers, unanswered int
	kill := func(count *int, pids ...int) {
		for _, pid := range pids {
			if pid != 0 && syscall.Kill(pid, syscall.SIGKILL) == nil {
				*count++
			}
		}
	}
	// Most of the agent's work on a change is in its first milliseconds.
	pause := func() { time.Sleep(time.Duration(c.dice.IntN(1000<<c.dice.IntN(9))) * time.Microsecond) }

	for round := 1; round <= 50; round++ {
		keeper, rendering := c.Keeper(), c.Renderers()
		var sends []func() error
		for _, i := range c.dice.Perm(len(c.jobs))[:3] {
			sends = append(sends, c.change(c.jobs[i]))
		}
		var sent sync.WaitGroup
		for _, send := range sends {
			sent.Go(func() { _ = send() }) // recall deals with a lost answer
		}
		pause()
		switch c.dice.IntN(5) {
		case 0:
			kill(&keepers, keeper)
			pause()
		case 1:
			kill(&renderers, rendering...)
			pause()
		case 2:
			kill(&keepers, keeper)
		}
		c.Agent.Kill()
		sent.Wait()
		for _, w := range c.jobs {
			if w.unsure != nil {
				unanswered++
			}
			if c.dice.IntN(8) == 0 {
				c.changeKey(w) // while no agent runs
			}
		}
		if c.dice.IntN(5) == 0 { // one more, in the middle of its recovery
			early := c.Start("agent", "--config", "agent.hcl")
			pause()
			early.Kill()
		}
		c.Again()
		c.recall()
		if round%2 == 0 {
			c.settle()
		}
	}
	t.Logf("seed %d: killed %d keepers and %d renderers too; %d commands got no answer", *seed, keepers, renderers, unanswered)
	if keepers == 0 || renderers == 0 {
		t.Error("the test found no keeper or no renderer to kill")
	}
	c.finish()
}
