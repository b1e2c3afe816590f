package sim_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/sim"
)

var web = troupe.JobKey{ID: "web"}

func parse(t *testing.T, source string) *jobspec.File {
	t.Helper()
	file, err := jobspec.Parse("job.nomad.hcl", []byte(source), jobspec.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start returns a node on which the job's one allocation runs.
func start(t *testing.T, source string) (*sim.Node, troupe.AllocID) {
	t.Helper()
	node := sim.New(sim.Config{InventData: true})
	t.Cleanup(func() { must(t, node.Close(context.Background(), troupe.LeaveTasks)) })
	_, err := node.Submit(t.Context(), parse(t, source))
	must(t, err)
	_, err = node.WaitJob(t.Context(), web, func(j troupe.Job) bool { return j.State == messages.JobRunning })
	must(t, err)
	allocs, err := node.Allocs(t.Context(), troupe.AllocFilter{Job: web})
	must(t, err)
	return node, allocs[0].ID
}

func TestWhichStepsRestartATask(t *testing.T) {
	server := troupe.TaskRef{Name: "server"}
	for name, c := range map[string]struct {
		step     func(*sim.Node, troupe.AllocID) error
		restarts int
	}{
		"a crash":  {func(n *sim.Node, _ troupe.AllocID) error { return n.CrashTask(server, 1) }, 1},
		"a reboot": {func(n *sim.Node, _ troupe.AllocID) error { n.Reboot(); return nil }, 1},
		"a restart": {func(n *sim.Node, id troupe.AllocID) error {
			return n.Restart(t.Context(), id, troupe.RestartOptions{})
		}, 1},
		"a signal": {func(n *sim.Node, id troupe.AllocID) error {
			return n.Signal(t.Context(), troupe.TaskRef{Alloc: id}, "hup")
		}, 0},
		"a panic": {func(n *sim.Node, _ troupe.AllocID) error { n.PanicActor("consul"); return nil }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			node, id := start(t, webJob)
			must(t, c.step(node, id))
			node.Advance(time.Minute)
			alloc, err := node.Alloc(t.Context(), id)
			must(t, err)
			if task := alloc.Tasks[0]; task.Phase != messages.TaskRunning || task.Restarts != c.restarts || len(node.ConsulServices()) != 1 {
				t.Errorf("the task is %s after %d restarts, with services %q", task.Phase, task.Restarts, node.ConsulServices())
			}
			panicked := slices.ContainsFunc(node.Events(), func(e messages.Event) bool { return e.Type == messages.EventPanic })
			if panicked != (name == "a panic") {
				t.Errorf("a panic among the events: %v", panicked)
			}
		})
	}
}

func TestAStubbornTaskIsKilledAfterItsTimeout(t *testing.T) {
	node, id := start(t, webJob)
	node.SetBehaviour(troupe.TaskRef{}, sim.Behaviour{IgnoreSignals: true})
	before := node.Elapsed()
	must(t, node.StopJob(t.Context(), web, troupe.StopOptions{}))
	alloc, err := node.WaitAlloc(t.Context(), id, nil)
	must(t, err)
	if took := node.Elapsed() - before; took.Round(time.Second) != 5*time.Second || alloc.Tasks[0].Exit.Signal != "SIGKILL" {
		t.Errorf("it ended after %s: %s", took, alloc.Tasks[0].Exit)
	}
}

func TestErrorsAreOfTheLiveNodesKinds(t *testing.T) {
	node, _ := start(t, `job "web" {
  group "web" {
    volume "data" {
      type   = "host"
      source = "data"
    }
    task "server" {
      driver = "raw_exec"
      config { command = "server" }
    }
  }
}`)
	ctx := t.Context()
	expect := func(got, want error) {
		t.Helper()
		if !errors.Is(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	_, err := node.Place(ctx, parse(t, webJob), troupe.Placement{ID: "mine"})
	expect(err, troupe.ErrConflict)
	for _, p := range []troupe.Placement{{ID: "no spaces"}, {ID: "a", Ports: map[string]int{"https": 443}}, {ID: "a", Ports: map[string]int{"http": 70000}}} {
		_, err = node.Place(ctx, parse(t, webJob), p)
		expect(err, troupe.ErrInvalid)
	}
	_, err = node.Submit(ctx, nil)
	expect(err, troupe.ErrInvalid)
	_, err = node.WaitJob(ctx, web, nil)
	expect(err, context.DeadlineExceeded)
	expect(node.StopJob(ctx, troupe.JobKey{ID: "other"}, troupe.StopOptions{}), troupe.ErrNotFound)
	expect(node.StopAlloc(ctx, "other", troupe.StopOptions{}), troupe.ErrNotFound)
	expect(node.CrashTask(troupe.TaskRef{Name: "other"}, 1), troupe.ErrNotFound)
	must(t, node.Close(ctx, troupe.LeaveTasks))
	expect(node.Promote(ctx, web), troupe.ErrClosed)
}
