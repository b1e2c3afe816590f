package run

import (
	"bytes"
	"crypto/sha256"
	"slices"
	"testing"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/sim/check"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

func TestRestoringASnapshotChangesNothing(t *testing.T) {
	for seed := range uint64(60) {
		var sums [][]byte
		for _, restores := range []int{-1, 8} {
			trace := sha256.New()
			if v := Run(Options{Kinds: actors.Kinds(), Seed: seed, Restores: restores, Trace: trace}).Violation; v != nil {
				t.Fatalf("seed %d: %v", seed, v)
			}
			sums = append(sums, trace.Sum(nil))
		}
		if !bytes.Equal(sums[0], sums[1]) {
			t.Errorf("seed %d runs differently when its actors are restored from snapshots", seed)
		}
	}
}

func TestShrinkKeepsTheFaultsThatMatter(t *testing.T) {
	failed := Outcome{Faults: 9, Violation: &check.Violation{Invariant: "cause"}}
	faults, _ := Shrink(failed, func(faults []int) Outcome {
		if slices.Contains(faults, 3) && slices.Contains(faults, 7) {
			return failed
		}
		return Outcome{Violation: &check.Violation{Invariant: "another"}}
	})
	if !slices.Equal(faults, []int{3, 7}) {
		t.Errorf("got %v, want 3 and 7", faults)
	}
}

// buggyActor is a root actor with a bug: it does something wrong on each command.
type buggyActor struct {
	loop.Actor
	bug func(*loop.Context)
}

func (s buggyActor) Receive(c *loop.Context, m peer.Message) {
	if _, ok := m.(command.Command); ok {
		s.bug(c)
	}
	s.Actor.Receive(c, m)
}

func TestARunNoticesABrokenActor(t *testing.T) {
	run := effect.RunRef{Task: messages.TaskRef{Alloc: "stray", Name: "main"}, Run: 1, Driver: "exec"}
	do := func(e effect.Effect) func(*loop.Context) { return func(c *loop.Context) { c.Do("sin", e) } }
	for invariant, bug := range map[string]func(*loop.Context){
		"no panic":             func(*loop.Context) { panic("a bug") },
		"saved before started": do(effect.StartTask{Run: run}),
		"cause":                do(effect.SignalTask{Run: run, Signal: "SIGHUP"}),
		"nothing leaked":       do(effect.CreateToken{Task: run.Task}),
		"connection budget": func(c *loop.Context) {
			for range 101 {
				c.Do(loop.Slot("sin").For(c.UUID()), effect.ReadFacts{})
			}
		},
	} {
		kinds := actors.Kinds()
		root := kinds[0].New
		kinds[0].New = func() loop.Actor { return buggyActor{root(), bug} }
		v := Run(Options{Kinds: kinds, Seed: 3, Keep: func(int) bool { return false }, Restores: -1}).Violation
		if v == nil || v.Invariant != invariant {
			t.Errorf("got %v, want a violation of %q", v, invariant)
		}
	}
}
