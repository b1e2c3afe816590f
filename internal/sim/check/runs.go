package check

import (
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/messages"
)

// runEnd is one end of a child of a periodic or parameterized job, as the child's own status showed it.
type runEnd struct {
	child           messages.JobKey
	at              messages.Time
	step            int
	failed, stopped bool
}

// recordRun notes the end of a child with its parent.
func (c *Checker) recordRun(s *messages.JobStatus) {
	if s.Job == nil || s.Placed || s.Job.Parent == "" && !s.Job.Launches() {
		return
	}
	c.runsStep = c.step
	j, parent := c.job(s.Key), c.job(messages.JobKey{Namespace: s.Key.Namespace, ID: s.Job.Parent})
	if s.State != messages.JobDead {
		j.deadStep = 0
	} else if (j.deadStep == 0 || j.deadVersion != s.Versions[0].Number) && s.Job.Parent != "" { // With a count of 0, a new version ends at once.
		j.deadStep, j.deadVersion = c.step, s.Versions[0].Number
		if parent.removedAt < s.CreatedAt {
			parent.runEnds = append(parent.runEnds, runEnd{s.Key, c.world.Now(), c.step, s.Failed, s.Stopped})
		}
	}
}

// forgetUnsavedRuns drops the ends that a crash undoes.
func (c *Checker) forgetUnsavedRuns() {
	for _, j := range c.jobs {
		if j.deadStep > c.savedStep {
			j.deadStep = 0
		}
		j.runEnds = slices.DeleteFunc(j.runEnds, func(end runEnd) bool { return end.step > c.savedStep })
	}
}

// checkRuns requires that a parent shows the last success and the last failure of its children,
// whatever has become of those, and no success or run under way that there has not been.
func (c *Checker) checkRuns() {
	if c.runsStep != c.step || c.RestartsExhausted() {
		return
	}
	for _, key := range slices.SortedFunc(maps.Keys(c.jobs), view.CompareKeys) {
		parent, known := c.view.Job(key)
		s := parent.Status
		if !known || s.Job == nil || !s.Job.Launches() {
			continue
		}
		var lastFailure messages.Time
		for _, run := range s.Runs {
			child, there := c.view.Job(messages.JobKey{Namespace: key.Namespace, ID: run.ID})
			if run.Finished == 0 && (!there || child.Status.State == messages.JobDead) {
				c.Fail("runs", "%s shows %s as %s, and it has ended", key, run.ID, run.Outcome)
			}
			if run.Outcome == messages.RunFailed {
				lastFailure = max(lastFailure, run.Finished)
			}
		}
		happened := s.LastSuccess == 0 || c.jobs[key].removedAt != 0
		for _, end := range c.jobs[key].runEnds {
			happened = happened || end.at == s.LastSuccess && !end.failed
			switch {
			case end.failed && end.at > lastFailure && c.jobs[end.child].commands == 0:
				c.Fail("runs", "%s has failed, and %s shows no failure since", end.child, key)
			case end.failed && end.at > s.LastSuccess && !s.LastRunFailed():
				c.Fail("runs", "%s has failed since the last success, and %s does not say so", end.child, key)
			case !end.failed && !end.stopped && end.at > s.LastSuccess:
				c.Fail("runs", "%s has succeeded, and %s shows no success since", end.child, key)
			}
		}
		if !happened {
			c.Fail("runs", "%s shows a success at a time when no child had one", key)
		}
	}
}
