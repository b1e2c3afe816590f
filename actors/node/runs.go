package node

import (
	"cmp"
	"slices"

	"github.com/troupe/troupe/actors/job"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

const (
	// runsPrefix names one record for each job that has launched something.
	runsPrefix = "runs/"
	keptRuns   = 10
)

// runs is the saved history of one parent. A child reports again after every restart, in no
// particular order, so only times decide what is kept, and a repeated report changes nothing.
type runs struct {
	Recent []messages.JobRun // the last launched first
	// Success and Failure are the last of each to finish.
	Success, Failure messages.JobRun `json:",omitzero"`
}

// changeRuns changes the history of a job, unless the job is gone.
func changeRuns(c *loop.Context, name string, change func(*runs)) {
	if !loop.Load(c, jobPrefix+name, &jobRecord{}) {
		return
	}
	var r runs
	loop.Load(c, runsPrefix+name, &r)
	if change(&r); len(r.Recent) > 0 {
		loop.Save(c, runsPrefix+name, &r)
		declareRuns(c, name, &r)
	}
}

func declareRuns(c *loop.Context, name string, r *runs) {
	c.Declare(c.Child(job.Kind, name), peer.JobRuns{RunHistory: r.history(c.Now())})
}

func (r *runs) history(now messages.Time) messages.RunHistory {
	history := messages.RunHistory{Runs: slices.Clone(r.Recent), LastSuccess: r.Success.Finished}
	last, other := r.Failure, r.Success
	if compareTimes(now, other.Finished, last.Finished) > 0 {
		last, other = other, last
	}
	if last.ID != "" {
		history.LastResult = &last
	}
	for _, run := range []messages.JobRun{last, other} {
		if run.ID != "" && !slices.ContainsFunc(history.Runs, func(r messages.JobRun) bool { return r.ID == run.ID && r.Launched == run.Launched }) {
			history.Runs = append(history.Runs, run)
		}
	}
	sortRuns(now, history.Runs)
	return history
}

// add takes in the present state of a child, or launches that made none.
func (r *runs) add(now messages.Time, run messages.JobRun) {
	switch i := indexOfRun(r.Recent, run.ID); {
	case run.ID != "" && i >= 0 && (r.Recent[i].Finished == 0 || r.Recent[i].Launched == run.Launched): // Two launches in one second share a child.
		r.Recent[i] = run
	case run.ID == "" && i == 0 && r.Recent[0].Outcome == run.Outcome: // or they would crowd out the run that causes them
		r.Recent[0].Finished, r.Recent[0].Reason = run.Finished, run.Reason
	default:
		r.Recent = append(r.Recent, run)
	}
	sortRuns(now, r.Recent)
	r.Recent = r.Recent[:min(len(r.Recent), keptRuns)]

	last := &r.Success
	if run.Outcome == messages.RunFailed {
		last = &r.Failure
	} else if run.Outcome != messages.RunSucceeded {
		return
	}
	if cmp.Or(compareTimes(now, run.Finished, last.Finished), cmp.Compare(run.ID, last.ID)) > 0 {
		*last = run
	}
}

// erased ends the run of a child that was purged before it had an allocation, and so reported no end.
func (r *runs) erased(now messages.Time, id string) {
	if i := indexOfRun(r.Recent, id); i >= 0 && r.Recent[i].Finished == 0 {
		r.Recent[i].Finished, r.Recent[i].Outcome, r.Recent[i].Reason = now, messages.RunStopped, ""
	}
}

func indexOfRun(list []messages.JobRun, id string) int {
	return slices.IndexFunc(list, func(run messages.JobRun) bool { return run.ID == id })
}

func sortRuns(now messages.Time, list []messages.JobRun) {
	slices.SortStableFunc(list, func(a, b messages.JobRun) int {
		return cmp.Or(compareTimes(now, b.Launched, a.Launched), cmp.Compare(b.ID, a.ID))
	})
}

// compareTimes puts a time that has yet to come before all that have, since it is from a
// clock that has been set back since. An old success then hides no new failure.
func compareTimes(now, a, b messages.Time) int {
	switch {
	case a == 0 || b == 0 || (a > now) == (b > now):
		return cmp.Compare(a, b)
	default:
		return cmp.Compare(b, a)
	}
}
