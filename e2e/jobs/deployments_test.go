//go:build linux

package jobs

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	op "github.com/troupe/troupe/e2e/internal/operator"
)

// A failure reverts the job, so the deployment has a successor while the other requests are on their way.
func TestFailingADeploymentByIDSparesItsSuccessor(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("")
	web := op.Spec{ID: "web", Script: "exec sleep 600", Job: "update {\nhealth_check = \"manual\"\nauto_revert = true\n}"}
	latest := func() (id, state string) {
		job, err := n.Job("web")
		op.Check(t, err)
		return job.Deployments[0].ID, string(job.Deployments[0].State)
	}
	n.Deploy(web)
	first, _ := latest()
	_, _, err := n.API.Deployments().SetAllocHealth(first, []string{string(n.Running("web", 1)[0].ID)}, nil, nil)
	op.Check(t, err)
	for round := range 40 {
		web.Group = fmt.Sprint("count = ", 2+round%2)
		n.Deploy(web)
		id, _ := latest()
		var requests sync.WaitGroup
		var accepted atomic.Int32
		for range 6 {
			requests.Go(func() {
				if _, _, err := n.API.Deployments().Fail(id, nil); err == nil {
					accepted.Add(1)
				}
			})
		}
		requests.Wait()
		if successor, state := latest(); accepted.Load() != 1 || successor == id || state != "running" {
			t.Fatalf("round %d: %d requests were accepted, and the latest deployment is %s", round, accepted.Load(), state)
		}
	}
}
