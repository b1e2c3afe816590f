package sim_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/sim"
)

func TestASchedulerCanPlanAndFollowADeployment(t *testing.T) {
	node, _ := start(t, webJob)
	ctx := t.Context()
	next := parse(t, strings.NewReplacer("/usr/local/bin/server", "/bin/next", `group "web" {`, `group "web" {
		count = 2
		volume "data" {
			type   = "host"
			source = "data"
		}`).Replace(webJob))
	plan, err := node.Plan(ctx, next)
	must(t, err)
	if want := []troupe.GroupPlan{{Group: "web", Create: 1, Replace: 1}}; plan.Version != 0 || !slices.Equal(plan.Groups, want) {
		t.Errorf("the plan is %+v", plan)
	}
	if volumes := node.Info().HostVolumes; len(volumes) > 0 {
		t.Errorf("a plan gave the node %v", volumes)
	}
	receipt, err := node.SubmitWith(ctx, next, troupe.SubmitOptions{IfVersion: &plan.Version})
	must(t, err)
	node.Advance(time.Minute)
	all, err := node.Deployments(ctx)
	must(t, err)
	if d, err := node.Deployment(ctx, receipt.Deployment); err != nil || d.State != messages.DeploymentSuccessful || d.ID != all[0].ID {
		t.Errorf("the deployment is %+v of %+v: %v", d, all, err)
	}

	node.ConsulDown()
	node.Advance(time.Minute)
	if health, err := node.Health(ctx); err != nil || health.Consul == "" {
		t.Errorf("without Consul the health is %+v: %v", health, err)
	}
}

func TestATemplateWaitsForAVariableAndFollowsIt(t *testing.T) {
	node, ctx := sim.New(sim.Config{}), t.Context()
	_, err := node.Place(ctx, parse(t, strings.Replace(webJob, `key \"web/greeting`, `nomadVar \"nomad/jobs/web`, 1)), troupe.Placement{ID: "one"})
	must(t, err)
	runs := func() int {
		node.Advance(time.Minute)
		return len(slices.DeleteFunc(node.Events(), func(e messages.Event) bool { return e.Type != messages.EventStarted }))
	}
	for want, word := range []string{"one", "two"} {
		if got := runs(); got != want {
			t.Errorf("%d runs before %q", got, word)
		}
		_, err = node.PutVariable(ctx, troupe.Variable{Path: "nomad/jobs/web", Items: map[string]string{"word": word}}, nil)
		must(t, err)
	}
	if got := runs(); got != 2 {
		t.Errorf("%d runs after a change", got)
	}
	if v, err := node.PutVariable(ctx, troupe.Variable{Path: "nomad/jobs/web", Items: map[string]string{"word": "late"}}, new(uint64)); !errors.Is(err, troupe.ErrConflict) || v.Items["word"] != "two" {
		t.Errorf("a lost race gave %+v, %v", v, err)
	}
	must(t, node.DeleteVariable(ctx, "", "nomad/jobs/web", nil))
	if left, _ := node.Variables(ctx, "*", ""); len(left) > 0 || runs() != 2 {
		t.Errorf("after the deletion there are %v, and %d runs", left, runs())
	}
	must(t, node.Close(ctx, troupe.LeaveTasks))
	<-node.Done()
}

func TestASchedulerCanFollowEventsAndTheIndex(t *testing.T) {
	node, ctx := sim.New(sim.Config{InventData: true}), t.Context()
	file := parse(t, webJob)
	for _, id := range []troupe.AllocID{"one", "two"} {
		_, err := node.Place(ctx, file, troupe.Placement{ID: id})
		must(t, err)
	}
	node.Advance(time.Second)
	events, err := node.Subscribe(ctx, troupe.EventFilter{Alloc: "two", Backlog: 1})
	must(t, err)
	expect := func(want messages.EventType) {
		t.Helper()
		if e, err := events.Next(ctx); err != nil || e.Type != want || e.Alloc != "two" {
			t.Fatalf("got %+v, %v; want %s", e, err, want)
		}
	}
	expect(messages.EventStarted)

	index := node.Index()
	node.CrashAgent()
	expect(messages.EventAdopted)
	if next, err := node.WaitIndex(ctx, index); err != nil || next <= index {
		t.Errorf("after a crash the index went from %d to %d: %v", index, next, err)
	}
	must(t, node.CrashTask(troupe.TaskRef{}, 1))
	expect(messages.EventTerminated)
	if task, err := node.Task(ctx, troupe.TaskRef{Alloc: "two"}); err != nil || task.Exit == nil || task.Exit.Code != 1 {
		t.Errorf("got %+v, %v", task, err)
	}

	_, err = node.Place(ctx, file, troupe.Placement{ID: "one", Index: 7})
	if !errors.Is(err, troupe.ErrNotInPlace) || !errors.Is(err, troupe.ErrConflict) {
		t.Errorf("another index gives %v", err)
	}
	must(t, node.Close(ctx, troupe.StopTasks))
	var last troupe.Event
	for e, err := events.Next(ctx); !errors.Is(err, troupe.ErrClosed); e, err = events.Next(ctx) {
		must(t, err)
		last = e
	}
	if last.Type != messages.EventAlloc || len(node.ConsulServices()) > 0 {
		t.Errorf("it ended with %+v and the services %q", last, node.ConsulServices())
	}
}

func TestWithAManualClockASchedulersGoroutinesWaitAsOnALiveNode(t *testing.T) {
	node, ctx := sim.New(sim.Config{InventData: true, ManualClock: true}), t.Context()
	events, err := node.Subscribe(ctx, troupe.EventFilter{})
	must(t, err)
	started, ended := make(chan troupe.AllocID, 1), make(chan error)
	go func() {
		for {
			if e, err := events.Next(ctx); err != nil {
				ended <- err
				return
			} else if e.Type == messages.EventStarted {
				started <- e.Alloc
			}
		}
	}()
	_, err = node.Place(ctx, parse(t, webJob), troupe.Placement{ID: "one"})
	must(t, err)
	node.Advance(time.Minute)
	select {
	case <-started:
	case err := <-ended:
		t.Fatal(err)
	}
	brief, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
	defer cancel()
	if _, err := node.WaitAlloc(brief, "one", nil); !errors.Is(err, context.DeadlineExceeded) || node.Elapsed() > 2*time.Minute {
		t.Errorf("a wait gave %v at %s", err, node.Elapsed())
	}
	must(t, node.Close(ctx, troupe.StopTasks))
	if err := <-ended; !errors.Is(err, troupe.ErrClosed) {
		t.Errorf("the subscription ended with %v", err)
	}
}
