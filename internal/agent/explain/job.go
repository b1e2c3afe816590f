package explain

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/messages"
)

func explainJob(job api.Job, now time.Time) Finding {
	f := Finding{Subject: job.Key.String(), State: "is " + JobState(job), Job: job.Key, Details: JobNotes(job)}
	if JobState(job) == "failed" {
		f.State = "has failed"
	}
	if Serves(job) && (Replicas(job).Desired > 0 || !job.Placed) {
		f.State += ", and " + Replicas(job).String()
	}
	f.Wrong = job.Failed || len(job.Unplaced) > 0 || len(job.Deployments) > 0 &&
		job.Deployments[0].State == messages.DeploymentFailed && job.Deployments[0].Version == job.Versions[0].Number
	if f.awaited = awaitedIn(job, strings.Join(job.Notes, "\n")); f.AwaitsServices() {
		f.Wrong = true
	}
	f.addRuns(job, now)
	f.Crash = crashBeforeRollback(job)
	return f
}

// crashBeforeRollback returns a crash of the version that the present one has replaced because its rollout failed.
func crashBeforeRollback(job api.Job) (crash *messages.Crash) {
	if len(job.Deployments) < 2 || job.Deployments[1].State != messages.DeploymentFailed || !strings.Contains(job.Deployments[1].Description, "rolling back") {
		return nil
	}
	for _, a := range job.Allocs {
		for _, task := range a.Tasks {
			if a.Deployment == job.Deployments[1].ID && a.State.Final() && task.Crash != nil {
				crash = task.Crash
			}
		}
	}
	return crash
}

// Serves reports whether a job is meant to have healthy replicas now.
func Serves(job api.Job) bool { return !job.Stopped && !job.Type.Finite() }

// Replicas adds up the groups of a job.
func Replicas(job api.Job) (sum messages.Replicas) {
	for _, g := range job.Groups {
		sum.Desired, sum.Healthy, sum.Unknown = sum.Desired+g.Desired, sum.Healthy+g.Healthy, sum.Unknown+g.Unknown
	}
	return sum
}

// JobState is a job's state in one word.
func JobState(job api.Job) string {
	switch {
	case job.Stopped && job.State == messages.JobDead:
		return "stopped"
	case job.Stopped:
		return "stopping"
	case job.Failed:
		return "failed"
	case job.State == messages.JobDead && job.Type.Finite():
		return "complete"
	default:
		return string(job.State)
	}
}

// JobNotes says what a job lacks or waits for.
func JobNotes(job api.Job) (notes []string) {
	for _, group := range slices.Sorted(maps.Keys(job.Unplaced)) {
		notes = append(notes, fmt.Sprintf("group %q does not fit this node: %s", group, job.Unplaced[group]))
	}
	notes = append(notes, job.Notes...)
	for i, d := range job.Deployments {
		// After a rollback, the failure that explains the present version is the one before it.
		current := d.Version == job.Versions[0].Number
		if current && d.State == messages.DeploymentRunning && len(job.Notes) == 0 {
			notes = append(notes, fmt.Sprintf("version %d is rolling out: %s", d.Version, progress(d)))
		} else if i < 2 && d.State == messages.DeploymentFailed && (current || strings.Contains(d.Description, "rolling back")) {
			if !current && job.Deployments[0].State == messages.DeploymentSuccessful {
				d.Description = strings.Replace(d.Description, "rolling back", "rolled back", 1)
			}
			notes = append(notes, fmt.Sprintf("the rollout of version %d failed: %s", d.Version, d.Description))
		}
	}
	if job.NextLaunch != 0 {
		notes = append(notes, "its next launch is at "+job.NextLaunch.Std().Format(time.DateTime+" MST"))
	}
	if job.Parameterized && job.Parent == "" && !job.Stopped {
		notes = append(notes, "it runs once for each `runtime dispatch`")
	}
	return notes
}

// progress counts a deployment's healthy allocations.
func progress(d messages.Deployment) string {
	healthy, desired := 0, 0
	for _, g := range d.Groups {
		healthy, desired = healthy+g.Healthy, desired+g.Desired
	}
	return fmt.Sprintf("%d of %d replicas are done", healthy, desired)
}
