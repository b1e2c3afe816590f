package troupe_test

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/troupe/troupe"
)

// past returns the events that a subscription has without waiting.
func (r *rig) past(filter troupe.EventFilter) (events []troupe.Event) {
	r.t.Helper()
	subscription, err := r.Subscribe(r.ctx, filter)
	r.ok(err)
	ended, cancel := context.WithCancel(r.ctx)
	cancel()
	for event, err := subscription.Next(ended); err == nil; event, err = subscription.Next(ended) {
		events = append(events, event)
	}
	return events
}

func TestASubscriptionResumesAfterAnEventAlsoAcrossARestart(t *testing.T) {
	onBoth(t, troupe.Config{}, func(t *testing.T, r either) {
		r.start(script{id: "web", run: sleep})
		all := r.past(troupe.EventFilter{Backlog: 100})
		after := troupe.EventFilter{After: all[1].Seq, Epoch: all[1].Epoch}
		if next := r.past(after)[0]; !reflect.DeepEqual(next, all[2]) {
			t.Errorf("it resumes with %+v, and not with %+v", next, all[2])
		}
		if first := r.past(troupe.EventFilter{Epoch: after.Epoch})[0]; !reflect.DeepEqual(first, all[0]) {
			t.Errorf("the epoch begins with %+v", first)
		}
		for text, bad := range map[string]troupe.EventFilter{
			"its epoch": {After: 1}, "not both": {After: 1, Epoch: after.Epoch, Backlog: 1}, "no event 9999": {After: 9999, Epoch: after.Epoch},
		} {
			fails(t, errOf(r.Subscribe(r.ctx, bad)), troupe.ErrInvalid, text)
		}

		// Each of its groups gives an event with each version, and starts nothing.
		noisy := script{id: "noisy", job: "constraint {\nattribute = \"${meta.rack}\"\nvalue = \"7\"\n}", run: sleep}.file()
		for i := range 299 {
			group := *noisy.Job.TaskGroups[0]
			group.Name = new(fmt.Sprint(i))
			noisy.Job.TaskGroups = append(noisy.Job.TaskGroups, &group)
		}
		for version := range 30 {
			if noisy.Job.Priority = new(1 + version); version < 2 {
				must(r.Submit(r.ctx, noisy))
			} else {
				must(r.Revert(r.ctx, troupe.JobKey{ID: "noisy"}, version-2))
			}
		}
		if late := r.past(after); len(late) <= 8192 || !reflect.DeepEqual(late[0], all[2]) || late[len(late)-1].Seq != after.After+uint64(len(late)) {
			t.Errorf("after event %d come %d, from %+v", after.After, len(late), late[0])
		}

		if r.sim == nil {
			r.reopen()
		} else {
			r.sim.CrashAgent()
		}
		r.start(script{id: "more", run: sleep})
		resumed := r.past(after)
		for i, e := range resumed {
			if e.Seq != after.After+1+uint64(i) || e.Missed != 0 || i == 0 && !reflect.DeepEqual(e.Event, all[2].Event) {
				t.Fatalf("after a restart, event %d is %+v", i, e)
			}
		}
		if last := resumed[len(resumed)-1]; last.Job.ID != "more" {
			t.Errorf("the last event is %+v", last)
		}
		since := r.past(troupe.EventFilter{Job: troupe.JobKey{ID: "web"}, Since: all[len(all)-1].At.Std()})
		if !slices.ContainsFunc(since, func(e troupe.Event) bool { return e.Seq == all[len(all)-1].Seq }) || since[0].Seq == 1 {
			t.Errorf("since its last event, web has %+v", since)
		}
		fails(t, errOf(r.Subscribe(r.ctx, troupe.EventFilter{After: 1, Epoch: "other"})), troupe.ErrOutdated, "may have been lost")
	})
}
