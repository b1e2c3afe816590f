package job

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// clockCheck is the longest that a schedule goes without a look at the wall clock,
// which may have been set meanwhile.
const clockCheck = time.Minute

// launches is the state of a periodic job's schedule.
type launches struct {
	Retry loop.Retry
	Next  messages.Time
}

func (j *job) planLaunch(c *loop.Context) {
	spec := j.spec(c)
	// A job that is parameterized too hands its schedule on to what it dispatches.
	if spec.Periodic == nil || !spec.Periodic.Enabled || spec.Parameterized != nil || j.idle() {
		j.Launches = launches{}
		c.Cancel(launchSlot)
	} else if j.Launches.Retry.Due(c, launchSlot) {
		c.Do(launchSlot, effect.NextLaunch{Schedule: *spec.Periodic, After: j.Record.LastLaunch})
	}
}

// onLaunchTimes launches what is due. Of the launches that were missed while the
// agent was away, only the latest is made up for.
func (j *job) onLaunchTimes(c *loop.Context, m effect.LaunchTimes) {
	r := &j.Record
	if !m.OK() {
		if j.Launches.Retry.Fail(c, loop.DefaultBackoff); j.Launches.Retry.Failures == 1 {
			j.event(c, messages.EventWarning, "cannot work out the next launch: "+m.Text)
		}
		return
	}
	if r.LastLaunch == 0 {
		r.LastLaunch = m.Now
	}
	if m.Due != 0 {
		r.LastLaunch = m.Due
		spec := j.spec(c)
		launch := peer.Launch{Job: periodicChild(spec, m.Due), Alone: spec.Periodic.ProhibitOverlap}
		if m.FirstMissed != 0 {
			at := func(wall int64) messages.Time { return c.Now().Add(time.Duration(wall-m.Now) * time.Second) }
			launch.Missed = messages.JobRun{
				Launched: at(m.FirstMissed), Finished: at(m.LastMissed), Outcome: messages.RunMissed, Reason: "no agent was running, or the clock jumped",
			}
			j.event(c, messages.EventJob, "launches were missed, since "+launch.Missed.Reason+"; only the latest is made up for")
		}
		c.Send(c.Parent(), launch)
	}
	wait := clockCheck
	if m.Next != 0 {
		wait = min(wait, m.In)
	}
	j.Launches = launches{Retry: loop.Retry{At: c.Now().Add(wait)}, Next: messages.Time(m.Next * int64(time.Second))}
}

func child(parent *messages.Job, suffix string) *messages.Job {
	job := *parent
	job.Spec += messages.SpecID(suffix)
	job.Key.ID += suffix
	job.Name, job.Parent, job.Parameterized = job.Key.ID, parent.Key.ID, nil
	return &job
}

func periodicChild(parent *messages.Job, at int64) *messages.Job {
	job := child(parent, fmt.Sprintf("/periodic-%d", at))
	job.Periodic = nil
	return job
}

func (j *job) onDispatch(c *loop.Context, m command.Dispatch) {
	spec, now := j.spec(c), int64(c.Now())/int64(time.Second)
	switch {
	case j.Record.Stopped:
		c.Refuse(effect.Busy, fmt.Sprintf("job %s is stopped", spec.Key))
	case !spec.Launches():
		c.Refuse(effect.Fatal, fmt.Sprintf("job %s is neither parameterized nor periodic", spec.Key))
	case spec.Parameterized == nil:
		c.Send(c.Parent(), peer.Launch{Job: periodicChild(spec, now)})
	default:
		if why := refusal(spec.Parameterized, m); why != "" {
			c.Refuse(effect.Fatal, fmt.Sprintf("job %s %s", spec.Key, why))
			return
		}
		job := child(spec, fmt.Sprintf("/dispatch-%d-%s", now, c.UUID()[:8]))
		job.Payload, job.Meta = m.Payload, map[string]string{}
		for _, key := range spec.Parameterized.MetaOptional {
			job.Meta[key] = ""
		}
		maps.Copy(job.Meta, spec.Meta)
		for key, value := range m.Meta { // in any order
			job.Meta[key] = cmp.Or(string(m.SealedMeta[key]), interp.Quote(value))
		}
		c.Send(c.Parent(), peer.Launch{Job: job})
	}
}

func refusal(rules *messages.Parameterized, m command.Dispatch) string {
	switch {
	case rules.Payload == messages.PayloadRequired && m.Payload == "":
		return "needs a payload"
	case rules.Payload == messages.PayloadForbidden && m.Payload != "":
		return "takes no payload"
	}
	for _, key := range rules.MetaRequired {
		if _, ok := m.Meta[key]; !ok {
			return fmt.Sprintf("needs meta %q", key)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(m.Meta)) {
		if !slices.Contains(rules.MetaRequired, key) && !slices.Contains(rules.MetaOptional, key) {
			return fmt.Sprintf("takes no meta %q; add it to meta_optional", key)
		}
	}
	return ""
}
