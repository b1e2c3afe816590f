package explain

import (
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/messages"
)

// Failing reports whether a job is still meant to launch runs, and the last that came to an end has failed.
func Failing(job api.Job) bool { return !job.Stopped && job.LastRunFailed() }

// RunKey names the child of a run.
func RunKey(job api.Job, run messages.JobRun) troupe.JobKey {
	return troupe.JobKey{Namespace: job.Key.Namespace, ID: run.ID}
}

// Run describes a run that had a child, as in "backup/periodic-1700000000 failed 3m ago: REASON".
func Run(job api.Job, run messages.JobRun, now time.Time) string {
	name := RunKey(job, run).String()
	switch {
	case run.Finished == 0:
		return name + " is " + string(run.Outcome) + ", and was launched " + Ago(run.Launched, now)
	case run.Outcome == messages.RunStopped:
		return name + " was stopped " + Ago(run.Finished, now)
	default:
		return strings.TrimSuffix(name+" "+string(run.Outcome)+" "+Ago(run.Finished, now)+": "+run.Reason, ": ")
	}
}

// LastSuccess says when a job that launches runs last had one that succeeded.
func LastSuccess(job api.Job, now time.Time) string {
	switch {
	case job.LastSuccess != 0:
		return "its last success was " + Ago(job.LastSuccess, now)
	case len(job.Runs) == 0:
		return "it has had no run yet"
	default:
		return "no run has succeeded yet"
	}
}

// NotableRuns returns the runs that need explaining, as far as there are such: the last to fail, and the latest if it has not ended.
func NotableRuns(job api.Job) (runs []messages.JobRun) {
	var failed messages.JobRun
	for _, run := range job.Runs {
		if run.Outcome == messages.RunFailed && run.Finished > failed.Finished {
			failed = run
		}
	}
	if failed.ID != "" {
		runs = append(runs, failed)
	}
	if latest, ok := job.LatestRun(); ok && latest.Finished == 0 {
		runs = append(runs, latest)
	}
	return runs
}

// addRuns is for the finding of a job.
func (f *Finding) addRuns(job api.Job, now time.Time) {
	if len(job.Runs) == 0 {
		return
	}
	var details []string
	if Failing(job) {
		f.State, f.Wrong = f.State+", and its last run failed", true
		details = append(details, Run(job, *job.LastResult, now))
	}
	if failed := NotableRuns(job); !Failing(job) && !job.Periodic && len(failed) > 0 && failed[0].Outcome == messages.RunFailed {
		// Each dispatch has work of its own, which a later success has not done.
		f.Wrong = f.Wrong || now.Sub(failed[0].Finished.Std()) < time.Hour
		details = append(details, Run(job, failed[0], now))
	}
	if last := job.Runs[0]; last.Outcome == messages.RunSkipped {
		f.Wrong = f.Wrong || last.Finished > last.Launched // more than one in a row
		details = append(details, "its last launch was skipped "+Ago(last.Finished, now)+": "+last.Reason)
	}
	// The runs of a job with both blocks are its schedules, which never succeed.
	if !job.Periodic || !job.Parameterized {
		details = append(details, LastSuccess(job, now))
	}
	f.Details = append(details, f.Details...)
}

// jobTroubles lists what is wrong with jobs. A run that has ended counts only through its parent, whose finding gets the crash of the last.
func jobTroubles(jobs []api.Job, now time.Time) (findings []Finding) {
	byKey := make(map[troupe.JobKey]*api.Job, len(jobs))
	for i := range jobs {
		byKey[jobs[i].Key] = &jobs[i]
	}
	wrong := func(job api.Job) []Finding {
		return slices.DeleteFunc(Why(job, now), func(f Finding) bool { return !f.Wrong })
	}
	for _, job := range jobs {
		if parent := byKey[troupe.JobKey{Namespace: job.Key.Namespace, ID: job.Parent}]; parent != nil && job.State == messages.JobDead {
			continue
		}
		own := wrong(job)
		if Failing(job) {
			if child := byKey[RunKey(job, *job.LastResult)]; child != nil {
				ofChild := wrong(*child)
				if i := slices.IndexFunc(ofChild, func(f Finding) bool { return f.Crash != nil }); i >= 0 {
					own[0].Alloc, own[0].Task, own[0].Crash = ofChild[i].Alloc, ofChild[i].Task, ofChild[i].Crash
				}
			}
		}
		findings = append(findings, own...)
	}
	return findings
}
