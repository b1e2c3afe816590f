package job

import (
	"strings"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
)

// maxReason bounds a run's reason, which its parent keeps long after it.
const maxReason = 400

// outcome is how a child ended. It is saved, since a later stop or collection changes what its allocations show.
type outcome struct {
	Outcome messages.RunOutcome `json:",omitempty"`
	Reason  string              `json:",omitempty"`
}

// launched reports whether the job is a child that this node has launched.
func (j *job) launched(c *loop.Context) bool { return j.spec(c).Parent != "" && !j.Record.Placed }

// judge finds the outcome of a dead child.
func (j *job) judge(c *loop.Context) outcome {
	spec, undone := j.spec(c), 0
	for _, group := range spec.Groups {
		undone += spec.Wanted(group.Name)
	}
	for _, a := range j.Allocs {
		switch reason := a.Report.Reason; {
		case a.Record.Next != "", a.Record.Stop != "" && a.Record.Version != j.version():
		case a.Report.State == messages.AllocFailed, a.Report.TimedOut:
			if len(reason) > maxReason {
				reason = strings.ToValidUTF8(reason[:maxReason], "") + "…"
			}
			return outcome{messages.RunFailed, reason}
		case reason != a.Record.Stop: // it ended by itself
			undone--
		}
	}
	if j.Record.Stopped && (undone > 0 || spec.Launches()) {
		return outcome{Outcome: messages.RunStopped}
	}
	return outcome{Outcome: messages.RunSucceeded}
}

// run describes a child for its parent's history.
func (j *job) run(c *loop.Context, state messages.JobState) messages.JobRun {
	r := &j.Record
	if !j.launched(c) {
		return messages.JobRun{}
	}
	run := messages.JobRun{ID: r.Key.ID, Launched: r.Versions[0].SubmittedAt, Outcome: messages.RunRunning}
	if r.End.Outcome != "" {
		run.Finished, run.Outcome, run.Reason = r.DeadAt, r.End.Outcome, r.End.Reason
	} else if state == messages.JobPending {
		run.Outcome = messages.RunPending
	}
	return run
}
