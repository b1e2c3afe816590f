//go:build linux

package jobs

import (
	"fmt"
	"slices"
	"testing"
	"time"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/messages"
)

func TestMain(m *testing.M) { op.Main(m) }

// minHealthy is the min_healthy_time of web.
const minHealthy = 300 * time.Millisecond

// web has three replicas, whose check fails if their version or config is "bad".
func web(provider, version, update string) op.Spec {
	return op.Spec{ID: "web", Task: fmt.Sprintf("env { VERSION = %q }\n", version), Group: fmt.Sprintf(`
		count = 3
		update {
			max_parallel     = 1
			min_healthy_time = %q
			%s
		}
		service {
			name     = "web"
			port     = "http"
			provider = %q
			check {
				type     = "http"
				path     = "/"
				interval = "1s"
				timeout  = "1s"
			}
		}`, minHealthy, update, provider)}
}

func deployed(n *op.Node, version int, state messages.DeploymentState) op.Job {
	return n.Await("web", fmt.Sprintf("the deployment of version %d %s", version, state), func(j op.Job) bool {
		return slices.ContainsFunc(j.Deployments, func(d messages.Deployment) bool { return d.Version == version && d.State == state })
	})
}

// wantOneAtATime takes the times at which replicas went down, and came up again.
func wantOneAtATime(t *testing.T, allocs []api.Alloc, down func(api.Alloc) messages.Time) {
	t.Helper()
	slices.SortFunc(allocs, func(a, b api.Alloc) int { return int(op.MainTask(a).StartedAt - op.MainTask(b).StartedAt) })
	for i, alloc := range allocs[1:] {
		if gap := down(alloc).Sub(op.MainTask(allocs[i]).StartedAt); gap < minHealthy {
			t.Errorf("replica %d went down %s after the one before it started, which cannot have been healthy yet", alloc.Index, gap)
		}
	}
}

func TestARollingUpdateWaitsForChecksAndCanBeReverted(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	n.UseConsul()
	n.Boot("").Deploy(web("consul", "one", ""))
	deployed(n, 0, messages.DeploymentSuccessful)

	n.Deploy(web("consul", "two", ""))
	job := deployed(n, 1, messages.DeploymentSuccessful)
	wantOneAtATime(t, n.Serves("web", 3, "two"), func(next api.Alloc) messages.Time {
		return job.Allocs[slices.IndexFunc(job.Allocs, func(a api.Alloc) bool { return a.ID == next.Previous })].FinishedAt
	})

	_, _, err := n.API.Jobs().Revert("web", 0, nil, nil, "", "")
	op.Check(t, err)
	deployed(n, 2, messages.DeploymentSuccessful)
	n.Serves("web", 3, "one")
}

func TestAFailedUpdateRevertsByItself(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("")
	n.Deploy(web("nomad", "one", "auto_revert = true"))
	before := deployed(n, 0, messages.DeploymentSuccessful).Live()

	n.Deploy(web("nomad", "bad", "auto_revert = true\nhealthy_deadline = \"2s\""))
	deployed(n, 1, messages.DeploymentFailed)
	deployed(n, 2, messages.DeploymentSuccessful)
	after := n.Serves("web", 3, "one")
	spared := slices.DeleteFunc(before, func(was api.Alloc) bool {
		return !slices.ContainsFunc(after, func(is api.Alloc) bool { return is.ID == was.ID })
	})
	op.Check(t, op.Want(len(spared) == 2, "the bad version reached %d replicas, want 1", 3-len(spared)))
	n.Undisturbed(spared...)
}

func TestACanaryWaitsForItsPromotion(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("")
	n.Deploy(web("nomad", "one", "canary = 1"))
	old := deployed(n, 0, messages.DeploymentSuccessful).Live()

	n.Deploy(web("nomad", "two", "canary = 1"))
	n.Await("web", "a healthy canary", func(j op.Job) bool { return j.Runs(4) && j.Live()[3].Health == messages.Healthy })
	// A status shows before it is on disk. A reply, here to the same job again, comes only after.
	n.Deploy(web("nomad", "two", "canary = 1"))
	n.Agent.Kill() // the decision waits across agents too
	n.Again()
	n.Undisturbed(old...)
	job := deployed(n, 1, messages.DeploymentRunning)
	canary := job.Live()[3]
	op.Check(t, op.Want(canary.Canary && op.Ask(canary) == "two", "want a canary of version two; the job is %s", job))

	_, _, err := n.API.Deployments().PromoteAll(job.Deployments[0].ID, nil)
	op.Check(t, err)
	deployed(n, 1, messages.DeploymentSuccessful)
	n.Serves("web", 3, "two")
	n.Undisturbed(canary)
}

func TestTemplateRestartsRollAndHaltAtABadConfig(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	consul := n.UseConsul()
	n.SetKey(consul, "k", "one")
	spec := web("consul", "", "")
	spec.Task += op.Config(`{{ key "k" }}`)
	n.Boot("").Deploy(spec)
	deployed(n, 0, messages.DeploymentSuccessful)

	n.SetKey(consul, "k", "two")
	before := n.Serves("web", 3, "two")
	wantOneAtATime(t, before, func(a api.Alloc) messages.Time { return op.MainTask(a).RestartedAt })

	n.SetKey(consul, "k", "bad")
	var broken api.Alloc
	n.Await("web", "a replica with the bad config", func(j op.Job) bool {
		return slices.ContainsFunc(j.Live(), func(a api.Alloc) bool { broken = a; return op.Ask(a) == "bad" })
	})
	n.Until(`is not healthy since its restart; 2 other replicas will not restart`, "why", "web")
	time.Sleep(5 * time.Second) // a healthy replica hands its turn on after 3.3 s
	n.Undisturbed(slices.DeleteFunc(before, func(a api.Alloc) bool { return a.ID == broken.ID })...)

	n.SetKey(consul, "k", "mended")
	n.Serves("web", 3, "mended")
}
