package sim_test

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/sim"
)

func TestMethodsThatALiveNodeHasTooHaveItsSignatures(t *testing.T) {
	simulated, live := reflect.ValueOf(new(sim.Node)), reflect.ValueOf(new(troupe.Node))
	for i := range simulated.NumMethod() {
		name := simulated.Type().Method(i).Name
		if want := live.MethodByName(name); want.IsValid() && want.Type() != simulated.Method(i).Type() {
			t.Errorf("%s is a %s, and on a live node a %s", name, simulated.Method(i).Type(), want.Type())
		}
	}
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
