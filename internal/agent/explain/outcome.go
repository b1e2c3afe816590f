package explain

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/messages"
)

// Outcome returns a description of success or an error, once a version of a job has either.
// Until then it returns neither.
func Outcome(job api.Job, version int) (success string, failure error) {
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
		case a.State == messages.AllocFailed, a.State.Final() && !job.Type.Finite():
			return "", fmt.Errorf("%s has failed: %s", Label(a, ""), a.Reason)
		case a.Health == messages.Unhealthy:
			return "", fmt.Errorf("%s is unhealthy: %s", Label(a, ""), cmp.Or(a.Reason, "it did not become healthy within its healthy_deadline"))
		}
	}
	switch {
	case job.Type.Finite():
		return "has finished", nil
	case rollout >= 0 && awaitsPromotion(job.Deployments[rollout]):
		return fmt.Sprintf("has healthy canaries; go on with `runtime promote %s`", job.Key), nil
	case rollout >= 0 && job.Deployments[rollout].State == messages.DeploymentRunning, !allRunning(job, version):
		return "", nil
	case rollout >= 0:
		return "is healthy", nil
	case !slices.ContainsFunc(job.Groups, func(g api.Group) bool { return g.Desired > 0 }):
		return "has a count of 0, so nothing runs", nil
	default:
		return "is running", nil
	}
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

func allRunning(job api.Job, version int) bool {
	missing := 0
	for _, group := range job.Groups {
		missing += group.Desired
	}
	for _, a := range job.Allocs {
		if a.Version == version && a.Stop == "" && a.State == messages.AllocRunning {
			missing--
		}
	}
	return missing <= 0
}
