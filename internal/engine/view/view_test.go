package view

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

var (
	webKey = messages.JobKey{Namespace: "default", ID: "web"}
	web    = &messages.Job{Key: webKey, Groups: []messages.Group{{Name: "g", Tasks: []messages.Task{{Name: "b"}, {Name: "a"}}}}}
)

func alloc(id messages.AllocID, state messages.AllocState) messages.AllocStatus {
	return messages.AllocStatus{Assignment: messages.Assignment{ID: id, Group: "g"}, Job: web, Placement: messages.Placement{Job: webKey}, State: state}
}

func running(id messages.AllocID, name string) messages.TaskStatus {
	return messages.TaskStatus{Task: messages.TaskRef{Alloc: id, Name: name}, Phase: messages.TaskRunning, PID: 7}
}

func step(v *View, notices ...effect.Notice) { v.Apply(1, notices) }

func TestAnAllocationShowsEveryTaskInTheGroupsOrder(t *testing.T) {
	v := New(0)
	step(v, running("x", "a"))
	if _, ok := v.Alloc("x"); ok {
		t.Fatal("an allocation is visible before it has a status")
	}
	step(v, alloc("x", messages.AllocRunning))
	got, _ := v.Alloc("x")
	if len(got.Tasks) != 2 || got.Tasks[0].Task.Name != "b" || got.Tasks[0].Phase != messages.TaskWaiting || got.Tasks[1].PID != 7 {
		t.Errorf("tasks: %+v", got.Tasks)
	}
}

func TestAFinalAllocationHasDeadTasksAndNoServices(t *testing.T) {
	v := New(0)
	endpoint := messages.Endpoint{ID: "e", Service: messages.Service{Provider: messages.BuiltinProvider}}
	step(v, alloc("x", messages.AllocRunning), running("x", "a"), messages.ServicesStatus{Alloc: "x", Endpoints: []messages.Endpoint{endpoint}})
	before, _ := v.Alloc("x")
	if len(v.Endpoints(messages.BuiltinProvider)) != 1 || len(v.Endpoints(messages.ConsulProvider)) != 0 || v.Allocs(messages.JobKey{}, "")[0].Status.State.Final() != false {
		t.Fatal("the running allocation is not counted")
	}
	step(v, alloc("x", messages.AllocFailed))
	got, _ := v.Alloc("x")
	for _, task := range got.Tasks {
		if task.Phase != messages.TaskDead || task.PID != 0 {
			t.Errorf("%+v", task)
		}
	}
	if len(v.Endpoints(messages.BuiltinProvider)) != 0 || v.Allocs(messages.JobKey{}, "")[0].Status.State.Final() != true {
		t.Error("the final allocation is still counted")
	}
	if before.Tasks[1].Phase != messages.TaskRunning {
		t.Error("an earlier reading changed")
	}
}

func TestAStepHasOneIndexAndEventsHaveNone(t *testing.T) {
	v := New(100)
	step(v, messages.JobStatus{Key: webKey}, alloc("x", messages.AllocPending))
	step(v, messages.Event{}, effect.Forget{})
	step(v, running("x", "a"))
	job, _ := v.Job(webKey)
	got, _ := v.Alloc("x")
	if v.Index() != 102 || job.Stamp != (Stamp{101, 101, 1}) || got.Stamp != (Stamp{101, 102, 1}) {
		t.Errorf("index %d, job %+v, allocation %+v", v.Index(), job.Stamp, got.Stamp)
	}
}

func TestRemovalLeavesNothing(t *testing.T) {
	v := New(0)
	step(v, messages.JobStatus{Key: webKey}, alloc("ab", messages.AllocComplete), alloc("ac", messages.AllocComplete), alloc("b", messages.AllocComplete))
	step(v, messages.Removed{Job: webKey, Alloc: "ab"})
	if got := v.Allocs(webKey, "a"); len(got) != 1 || got[0].Status.ID != "ac" {
		t.Errorf("by prefix: %+v", got)
	}
	step(v, messages.Removed{Job: webKey})
	if left := len(v.jobs) + len(v.allocs) + len(v.byJob); left != 0 {
		t.Errorf("%d entries are left", left)
	}
}

func TestAWaitEndsWithAChangeTheContextOrTheView(t *testing.T) {
	v := New(0)
	above := func(index uint64) func() (bool, error) {
		return func() (bool, error) { return v.Index() > index, nil }
	}
	go v.Touch()
	if err := v.Until(t.Context(), above(0)); v.Index() != 1 || err != nil {
		t.Errorf("after a change: %d, %v", v.Index(), err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	if err := v.Until(ctx, above(1)); !errors.Is(err, context.Canceled) {
		t.Errorf("after the context: %v", err)
	}
	go v.Close()
	if err := v.Until(t.Context(), above(1)); !errors.Is(err, command.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

func everything(Head) bool { return true }

func drain(t *testing.T, c *Cursor) (events []Event) {
	for {
		event, err := c.Next(t.Context(), c.view.Until)
		if err != nil {
			return events
		}
		events = append(events, event)
	}
}

func TestABacklogCountsOnlyWhatMatches(t *testing.T) {
	v := New(0)
	for i := range 10 {
		step(v, messages.Event{Index: i, At: messages.Time(i)})
	}
	even := v.Follow(2, func(h Head) bool { return h.At%2 == 0 })
	step(v, messages.Event{Index: 10, At: 10}, messages.Event{Index: 11, At: 11})
	v.Close()
	var got []string
	for _, event := range drain(t, even) {
		got = append(got, strconv.Itoa(event.Index))
	}
	if !slices.Equal(got, []string{"6", "8", "10"}) {
		t.Errorf("got %v", got)
	}
}

func TestAfterAResetTheNextStepReplacesTheStatusesAndKeepsTheEvents(t *testing.T) {
	v := New(0)
	events := v.Follow(0, everything)
	step(v, alloc("old", messages.AllocRunning), messages.Event{})
	v.Reset()
	if _, ok := v.Alloc("old"); !ok {
		t.Error("a reader sees an empty view before the next step")
	}
	step(v, alloc("new", messages.AllocRunning), messages.Event{})
	v.Close()
	if got := v.Allocs(webKey, ""); len(got) != 1 || got[0].Status.ID != "new" || v.Index() != 2 || len(drain(t, events)) != 2 {
		t.Errorf("at index %d there are %+v", v.Index(), got)
	}
}
