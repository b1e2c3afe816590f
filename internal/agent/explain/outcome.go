package explain

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/messages"
)

// Outcome returns a description of success or an error, once a version of a job has either.
// Until then it returns neither.
func Outcome(job api.Job, version int, now time.Time) (success string, failure error) {
	rollout := slices.IndexFunc(job.Deployments, func(d messages.Deployment) bool { return d.Version == version })
	switch current := job.Versions[0].Number; {
	case rollout >= 0 && job.Deployments[rollout].State == messages.DeploymentFailed:
		return "", fmt.Errorf("its rollout failed: %s", job.Deployments[rollout].Description)
	case current != version:
		return "", fmt.Errorf("version %d has replaced it", current)
	case job.Stopped:
		return "", errors.New("the job was stopped")
	case len(job.Unplaced) > 0 && (!job.Type.Finite() || !slices.ContainsFunc(job.Allocs, func(a api.Alloc) bool { return !a.State.Final() })):
		// A batch job with work under way may yet make room for the rest.
		return "", errors.New(JobNotes(job)[0])
	case job.Periodic || job.Parameterized:
		return "is registered", nil
	case job.Type.Finite() && job.State != messages.JobDead:
		return "", nil
	}
	for _, a := range job.Allocs {
		switch {
		case a.Version != version || a.Next != "" || a.Stop != "":
		case a.State == messages.AllocFailed, a.TimedOut, a.State.Final() && !job.Type.Finite():
			return "", fmt.Errorf("%s has failed: %s", Label(a, ""), a.Reason)
		case a.Health == messages.Unhealthy:
			return "", fmt.Errorf("%s is unhealthy: %s", Label(a, ""), cmp.Or(a.Reason, a.WhyUnhealthy, "its rollout has found it so"))
		}
	}
	switch {
	case job.Type.Finite():
		return "has finished", nil
	case rollout >= 0 && awaitsPromotion(job.Deployments[rollout]):
		return fmt.Sprintf("has healthy canaries; go on with `runtime promote %s`", job.Key), nil
	case rollout >= 0 && job.Deployments[rollout].State == messages.DeploymentRunning:
		return "", nil
	default:
		return outcomeNow(job, version, rollout >= 0, now)
	}
}

// With no rollout to judge them, tasks must stay up for settleTime, and their checks may take until checksDeadline to pass.
const settleTime, checksDeadline = 3 * time.Second, 5 * time.Minute

// outcomeNow judges a service that no rollout is judging any more, or ever has, by its health now.
func outcomeNow(job api.Job, version int, rolledOut bool, now time.Time) (success string, failure error) {
	replicas, up := Replicas(job), 0
	for _, a := range job.Allocs {
		if a.Version != version || !a.Current() {
			continue
		}
		startedAt, running := lastStart(a)
		counted := !slices.ContainsFunc(job.Groups, func(g api.Group) bool { return g.Name == a.Group && g.IgnoresChecks })
		early := !rolledOut && now.Sub(max(startedAt, job.Versions[0].SubmittedAt).Std()) < checksDeadline
		why, unread := taskTrouble(a), counted && slices.ContainsFunc(a.Checks, func(c troupe.Check) bool { return c.Status == "" })
		if why == "" && counted && !a.Healthy() {
			if why = serviceTrouble(a); early && (why != "" || unread) {
				continue
			}
		}
		if why != "" {
			return "", fmt.Errorf("%s; %s", replicas, why)
		}
		if running && (rolledOut || now.Sub(startedAt.Std()) >= settleTime) {
			up++
		}
	}
	switch {
	case up < replicas.Desired:
		return "", nil
	case replicas.Desired == 0:
		return "has a count of 0, so nothing runs", nil
	case replicas.Healthy < replicas.Desired:
		return "is running, and " + replicas.String(), nil
	case rolledOut:
		return "is healthy", nil
	default:
		return "is running", nil
	}
}

// lastStart returns the latest start of a main task or a proxy, and whether those all run and are not being stopped.
func lastStart(a api.Alloc) (at messages.Time, running bool) {
	running = a.Running()
	for _, t := range a.Tasks {
		if t.Essential {
			at, running = max(at, t.StartedAt), running && (!t.Phase.Alive() || t.Phase == messages.TaskRunning)
		}
	}
	return at, running
}

// taskTrouble says what is known to be wrong with an allocation's main tasks and proxies.
func taskTrouble(a api.Alloc) string {
	for _, task := range a.Tasks {
		switch {
		case !task.Essential:
		case task.Unknown != "":
			return Label(a, task.Task.Name) + " may not be running: " + task.Unknown
		case task.Phase == messages.TaskBackoff && task.Crash != nil:
			return Label(a, task.Task.Name) + " has failed, and is waiting to restart"
		case task.Phase == messages.TaskRunning && task.Crash != nil && a.HealthNow == messages.Unhealthy:
			return Label(a, task.Task.Name) + " has failed, and has not been healthy since"
		}
	}
	return ""
}

// serviceTrouble says what keeps an allocation's services from being healthy, apart from checks that rollouts ignore.
func serviceTrouble(a api.Alloc) string {
	if trouble := a.Services.Trouble; trouble != "" {
		return "the checks of " + Label(a, "") + " cannot be read: " + trouble
	}
	why := inMaintenance(a)
	for _, check := range a.Checks {
		if check.Failing() && !check.Ignored {
			why = append(why, Check(check))
		}
	}
	if len(why) == 0 || !a.Running() {
		return ""
	}
	return Label(a, "") + ": " + why[0]
}

func awaitsPromotion(d messages.Deployment) (waits bool) {
	for _, g := range d.Groups {
		if g.AwaitsPromotion() {
			if waits = true; g.Healthy < g.Canaries {
				return false
			}
		}
	}
	return waits && d.State == messages.DeploymentRunning
}
