package ui

import (
	"cmp"
	"slices"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/agent/explain"
	"github.com/troupe/troupe/messages"
)

// tone is how much something should worry its reader. Lists are sorted by it, the worst first.
type tone int

const (
	bad tone = iota
	warn
	busy
	good
	idle
)

// String gives the name of the tone's class and of its icon.
func (t tone) String() string { return [...]string{"bad", "warn", "busy", "ok", "idle"}[t] }

// rank puts the jobs that serve nobody before the others of their tone.
func (s status) rank() int {
	if s.Word == "down" || s.Word == "failed" {
		return 0
	}
	return 1
}

// status is shown as a word and an icon, so that its colour is never needed.
type status struct {
	Tone tone
	Word string
}

// pips says of up to ten marks whether each is lit. All are lit only if all replicas are healthy.
func pips(r messages.Replicas) []bool {
	lit := make([]bool, min(r.Desired, 10))
	for i := range lit {
		lit[i] = (i+1)*r.Desired <= r.Healthy*len(lit)
	}
	return lit
}

// rollingOut returns the job's running deployment, or nil.
func rollingOut(job api.Job) *messages.Deployment {
	if len(job.Deployments) > 0 && job.Deployments[0].State == messages.DeploymentRunning {
		return &job.Deployments[0]
	}
	return nil
}

func awaitsPromotion(d *messages.Deployment) bool {
	return d != nil && slices.ContainsFunc(d.Groups, messages.GroupRollout.AwaitsPromotion)
}

// jobStatus is told whether package explain has found something wrong with the job.
func jobStatus(job api.Job, wrong bool) status {
	switch r, serves, rollout := explain.Replicas(job), explain.Serves(job), rollingOut(job); {
	case job.Stopped:
		return status{idle, explain.JobState(job)}
	case job.Failed:
		return status{bad, "failed"}
	case explain.Failing(job):
		return status{bad, "last run failed"}
	case serves && r.Healthy < r.Desired && r.Healthy+r.Unknown >= r.Desired:
		return status{warn, "health unknown"}
	case wrong && serves && r.Desired > 0 && r.Healthy+r.Unknown == 0:
		return status{bad, "down"}
	case wrong && serves && r.Healthy < r.Desired:
		return status{bad, "degraded"}
	case wrong:
		return status{warn, "needs attention"}
	case awaitsPromotion(rollout):
		return status{busy, "in canary"}
	case rollout != nil:
		return status{busy, "rolling out"}
	case job.NextLaunch != 0:
		return status{good, "scheduled"}
	case job.Parameterized:
		return status{good, "ready"}
	case job.State == messages.JobDead:
		return status{idle, explain.JobState(job)}
	case r.Desired == 0:
		return status{idle, "idle"}
	case !serves:
		return status{busy, explain.JobState(job)}
	case r.Healthy < r.Desired:
		return status{warn, "not all healthy"}
	default:
		return status{good, "healthy"}
	}
}

// checksOf leaves out the checks of other tasks' services.
func checksOf(checks []troupe.Check, task string) []troupe.Check {
	return slices.DeleteFunc(slices.Clone(checks), func(c troupe.Check) bool { return c.Task != "" && c.Task != task })
}

// taskHealth is that of a task that runs. Unlike its allocation's, it does not count what is wrong with other tasks.
func taskHealth(a troupe.Alloc, task troupe.Task) messages.Health {
	switch {
	case task.Unknown != "" || a.HealthNow == "":
		return ""
	case a.HealthNow == messages.Unhealthy && slices.ContainsFunc(checksOf(a.Checks(), task.Task.Name), troupe.Check.Failing):
		return messages.Unhealthy
	default:
		return messages.Healthy
	}
}

func taskStatus(a troupe.Alloc, task troupe.Task) status {
	switch health := taskHealth(a, task); {
	case task.Failed:
		return status{bad, "failed"}
	case task.Phase == messages.TaskBackoff:
		return status{bad, "in backoff"}
	case task.Phase == messages.TaskDead:
		return status{idle, "finished"}
	case task.Unknown != "":
		return status{warn, "unknown"}
	case task.Phase != messages.TaskRunning && task.Waiting != "":
		return status{warn, "waiting"}
	case task.Phase != messages.TaskRunning:
		return status{busy, string(task.Phase)}
	case health == messages.Unhealthy:
		return status{bad, "unhealthy"}
	case task.Stale != "":
		return status{warn, "stale"}
	case health == "":
		return status{warn, "health unknown"}
	case a.Healthy():
		return status{good, "healthy"}
	default: // Another task keeps the replica from serving.
		return status{busy, "running"}
	}
}

func checkStatus(s messages.CheckStatus) status {
	tones := map[messages.CheckStatus]tone{messages.Passing: good, messages.Warning: warn, messages.Critical: bad, "": warn}
	return status{tones[s], cmp.Or(string(s), "unknown")}
}

func deploymentStatus(s messages.DeploymentState) status {
	tones := map[messages.DeploymentState]tone{messages.DeploymentRunning: busy, messages.DeploymentSuccessful: good, messages.DeploymentCancelled: idle}
	return status{tones[s], string(s)}
}

func runStatus(o messages.RunOutcome) status {
	tones := map[messages.RunOutcome]tone{
		messages.RunPending: busy, messages.RunRunning: busy, messages.RunSucceeded: good, messages.RunFailed: bad,
		messages.RunStopped: idle, messages.RunSkipped: idle, messages.RunMissed: warn,
	}
	return status{tones[o], string(o)}
}

// tile is one figure of a page. With a Limit, it has a bar that is Used of it.
type tile struct {
	Label, Value, Note string
	Status             *status
	Used, Limit        float64
}

// Tone is that of the bar.
func (t tile) Tone() tone {
	if t.Used >= 0.9*t.Limit {
		return warn
	}
	return busy
}
