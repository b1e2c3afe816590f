package troupe_test

import (
	"testing"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/sim"
)

// either is a live node or a simulated one, for a test of what a scheduler may expect of both.
type either struct {
	*rig
	sim *sim.Node // nil if it is live
}

func onBoth(t *testing.T, config troupe.Config, test func(*testing.T, either)) {
	t.Parallel()
	t.Run("live", func(t *testing.T) { test(t, either{rig: newRig(t, config)}) })
	t.Run("simulated", func(t *testing.T) {
		node := sim.New(sim.Config{Node: &config})
		r := either{&rig{Node: node.Node, t: t, ctx: patient(t)}, node}
		test(t, r)
		r.ok(r.Close(r.ctx, troupe.StopTasks)) // It reports a broken invariant.
	})
}

// restart replaces the agent, and leaves the tasks.
func (r either) restart() {
	if r.sim != nil {
		r.sim.Advance(time.Second) // for the last commit, which Close waits for
		r.sim.CrashAgent()
	} else {
		r.reopen()
	}
}

// reboot ends the tasks too.
func (r either) reboot() {
	if r.sim != nil {
		r.sim.Reboot()
	} else {
		r.ok(r.Close(r.ctx, troupe.SuspendTasks))
		r.open()
	}
}

// printed checks a task's output, which only a live one has.
func (r either) printed(id troupe.AllocID, text string) {
	r.t.Helper()
	if r.sim == nil {
		r.prints(troupe.TaskRef{Alloc: id}, text)
	}
}

// place returns the allocation as it is once the node has taken the placement.
func (r *rig) place(file *jobspec.File, placement troupe.Placement) troupe.Alloc {
	r.t.Helper()
	r.ok(errOf(r.Place(r.ctx, file, placement)))
	return must(r.Alloc(r.ctx, placement.ID))
}

func (r *rig) await(id troupe.AllocID, what string, ready func(troupe.Alloc) bool) troupe.Alloc {
	r.t.Helper()
	alloc, err := r.WaitAlloc(r.ctx, id, ready)
	if err != nil {
		r.t.Fatalf("waiting for %s: %v: %+v", what, err, alloc)
	}
	return alloc
}

// runs waits for a run of an allocation's first task, or for a later one.
func (r *rig) runs(id troupe.AllocID, run int) troupe.Task {
	r.t.Helper()
	return r.running(troupe.TaskRef{Alloc: id}, run)
}

func (r *rig) judged(id troupe.AllocID, want messages.Health) {
	r.t.Helper()
	if alloc := r.await(id, "a verdict", func(a troupe.Alloc) bool { return a.Health != "" }); alloc.Health != want {
		r.t.Fatalf("%s is %s: %+v", id, alloc.Health, alloc)
	}
}
