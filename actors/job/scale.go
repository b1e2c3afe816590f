package job

import (
	"fmt"
	"slices"

	"github.com/troupe/troupe/actors/job/scheduler"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

// keptScalingEvents is for each group.
const keptScalingEvents = 20

func (j *job) onScale(c *loop.Context, m command.Scale) {
	spec, event := j.spec(c), m.Event
	if fault := j.checkScale(c, m); !fault.OK() {
		c.Refuse(fault.Kind, fault.Text)
		return
	}
	event.At, event.Previous = c.Now(), spec.Group(event.Group).Count
	if event.Changes() {
		why := fmt.Sprintf("scales group %q from %d to %d", event.Group, event.Previous, *event.Count)
		j.newVersion(c, spec.WithCount(m.To, event.Group, *event.Count), j.nextVersion(), why, false)
	}
	event.Version = j.version()
	kept, counts := []messages.ScalingEvent{}, map[string]int{} // A new slice, as the old one has been published.
	for _, e := range slices.Concat([]messages.ScalingEvent{event}, j.Record.ScalingEvents) {
		if counts[e.Group]++; counts[e.Group] <= keptScalingEvents && spec.Group(e.Group) != nil {
			kept = append(kept, e)
		}
	}
	j.Record.ScalingEvents = kept
	j.acknowledge(c, !event.Changes())
}

func (j *job) checkScale(c *loop.Context, m command.Scale) effect.Fault {
	r, spec := &j.Record, j.spec(c)
	group, deployments := spec.Group(m.Event.Group), j.Scheduler.Record.Deployments
	// A new version would carry a change that has been held back to the replicas that lack it.
	behind := func(a *alloc) bool {
		return a.Record.Current() && !a.final() && scheduler.Disturbs(c.Spec(a.Record.Spec), spec, a.Record.Group)
	}
	switch {
	case r.Placed:
		return effect.Faultf(effect.Busy, "a scheduler places the allocations of job %s", r.Key)
	case m.IfVersion != nil && *m.IfVersion != j.version(), m.Event.Count != nil && m.From != spec.Spec:
		return effect.Faultf(effect.Busy, "job %s has changed since it was read; read it again", r.Key)
	case group == nil:
		return effect.Faultf(effect.Fatal, "job %s has no group %q", r.Key, m.Event.Group)
	case m.Event.Count == nil:
	case r.Stopped:
		return effect.Faultf(effect.Busy, "job %s is stopped; start it before you scale it", r.Key)
	case *m.Event.Count == group.Count:
	case len(deployments) > 0 && deployments[0].State == messages.DeploymentRunning: // Autoscalers know this error by its first words.
		return effect.Faultf(effect.Busy, "job scaling blocked due to active deployment of version %d of job %s; wait for its end, or revert it", j.version(), r.Key)
	case slices.ContainsFunc(j.Allocs, behind):
		return effect.Faultf(effect.Busy, "version %d of job %s has not reached all replicas, and scaling would restart the others; revert or correct the job first", j.version(), r.Key)
	}
	return effect.Fault{}
}
