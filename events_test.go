package troupe_test

import (
	"context"
	"fmt"
	"reflect"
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

func TestASubscriptionResumesAfterAnEventOrSaysWhatItHasMissed(t *testing.T) {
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
		if late := r.past(after); late[0].Missed == 0 || late[0].Missed != late[0].Seq-after.After-1 || late[1].Missed != 0 {
			t.Errorf("after event %d come %+v", after.After, late[:2])
		}

		if r.sim == nil { // A simulated node is opened once.
			r.reopen()
			r.start(script{id: "more", run: sleep}) // so that the number is in use again
			fails(t, errOf(r.Subscribe(r.ctx, after)), troupe.ErrOutdated, "before the node was last opened")
			if first := r.past(troupe.EventFilter{Backlog: 8192})[0]; first.Seq != 1 {
				t.Errorf("the count begins at %d", first.Seq)
			}
		}
	})
}
