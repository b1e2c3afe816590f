package job

import (
	"cmp"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
)

// healthEventDelay keeps quick starts and restarts out of the events, and gathers the changes of many replicas into one.
const healthEventDelay = 3 * time.Second

// healthNews is what events have told of how many replicas are healthy.
type healthNews struct {
	Told      messages.Replicas
	NewsSince messages.Time
	// Wanted is the sum of the counts in the spec WantedOf.
	Wanted   int
	WantedOf messages.SpecID
}

// tellHealth has an event when a job that is meant to serve lacks healthy replicas, and for each change until it has them all.
func (j *job) tellHealth(c *loop.Context) {
	h, spec := &j.Health, j.spec(c)
	if j.Record.Stopped || spec.Type.Finite() {
		*h = healthNews{}
		return
	}
	now := j.countReplicas(spec)
	lacking, lacked := now.Healthy+now.Unknown < now.Desired, h.Told.Healthy < h.Told.Desired
	if now == h.Told || !lacking && !lacked {
		h.NewsSince = 0
		return
	}
	if h.NewsSince = cmp.Or(h.NewsSince, c.Now()); c.Passed(h.NewsSince.Add(healthEventDelay)) {
		h.Told, h.NewsSince = now, 0
		j.event(c, messages.EventHealth, now.String())
	}
}

func (j *job) countReplicas(spec *messages.Job) (count messages.Replicas) {
	if h := &j.Health; !j.Record.Placed {
		if h.WantedOf != spec.Spec {
			h.WantedOf, h.Wanted = spec.Spec, 0
			for _, group := range spec.Groups {
				h.Wanted += spec.Wanted(group.Name)
			}
		}
		count.Desired = h.Wanted
	}
	for _, a := range j.Allocs {
		count.Add(&a.Record.Assignment, a.Report.State, a.Report.HealthNow, j.Record.Placed)
	}
	return count
}
