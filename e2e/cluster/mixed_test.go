package cluster

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/test/testenv"
)

// The last is Nomad's own client.
var machines = []string{"troupe1", "troupe2", "nomad"}

// sharedJob has a group on each machine, so that all go through the same rollouts.
func sharedJob(version int, script, update string) string {
	var groups strings.Builder
	for _, name := range machines {
		fmt.Fprintf(&groups, `group %q {
			constraint {
				attribute = "${node.unique.name}"
				value     = %[1]q
			}
			restart {
				attempts = 0
				mode     = "fail"
			}
			reschedule {
				attempts  = 0
				unlimited = false
			}
			%s
		}
		`, name, shellTask(fmt.Sprintf(`env { V = "%d" }`, version), script))
	}
	return fmt.Sprintf(`job "shared" {
		update {
			min_healthy_time = "1500ms"
			%s
		}
		%s
	}`, update, &groups)
}

// roamingJob prefers one machine, and can run on any but Nomad's and the second.
func roamingJob(id, home string) string {
	return fmt.Sprintf(`job %q {
		constraint {
			attribute = "${node.unique.name}"
			operator  = "regexp"
			value     = "%s|troupe1"
		}
		affinity {
			attribute = "${node.unique.name}"
			value     = %[2]q
			weight    = 100
		}
		group "g" {
			update { min_healthy_time = "100ms" }
			migrate { min_healthy_time = "100ms" }
			%s
		}
	}`, id, home, shellTask("", sleeps))
}

// history describes a job's allocations in order, without what differs between machines.
func (r *rig) history(job, group string) string {
	allocs, _, _ := r.Client.Jobs().Allocations(job, true, nil)
	slices.SortFunc(allocs, func(a, b *api.AllocationListStub) int { return int(a.CreateIndex) - int(b.CreateIndex) })
	var lines []string
	for _, a := range allocs {
		health := "unjudged"
		if s := a.DeploymentStatus; s != nil && s.Healthy != nil {
			health = map[bool]string{true: "healthy", false: "unhealthy"}[*s.Healthy]
		}
		if task := a.TaskStates["t"]; a.TaskGroup == group && task != nil {
			lines = append(lines, fmt.Sprintf("v%d %s %s %s, task %s failed=%t restarts=%d", a.JobVersion, a.DesiredStatus, a.ClientStatus, health, task.State, task.Failed, task.Restarts))
		}
	}
	return strings.Join(lines, "\n")
}

// earlier, at the start of a history, stands for any allocations.
const earlier = "..."

// expectHistories waits until each of the jobs' groups has had that history.
func (r *rig) expectHistories(what string, groups map[string][]string, want ...string) {
	r.Helper()
	latest, partial := strings.CutPrefix(strings.Join(want, "\n"), earlier)
	matches := func(history string) bool { return history == latest || partial && strings.HasSuffix(history, latest) }
	for job, names := range groups {
		for _, group := range names {
			if !testenv.Poll(func() bool { return matches(r.history(job, group)) }) {
				r.Fatalf("after %s, group %s of %s has\n%s\nwant\n%s", what, group, job, r.history(job, group), strings.Join(want, "\n"))
			}
		}
	}
}

func TestTroupeNodesFareAsNomadsOwnClientDoes(t *testing.T) {
	const grace = `server { heartbeat_grace = "8s" }`
	onEachVersion(t, testenv.NomadOptions{Servers: 3, ACL: true, TLS: true, Config: grace}, func(r *rig) {
		theirs := r.StartClient("nomad")
		first, second := r.join("troupe1", ""), r.join("troupe2", "")
		ids := map[string]string{"troupe2": second.ID, "nomad": r.awaitNode("nomad", api.NodeStatusReady)}
		running := func(version int) string {
			return fmt.Sprintf("v%d run running healthy, task running failed=false restarts=0", version)
		}
		stopped := func(version int) string {
			return fmt.Sprintf("v%d stop complete healthy, task dead failed=false restarts=0", version)
		}
		shared := map[string][]string{"shared": machines}

		r.run(sharedJob(0, sleeps, ""))
		r.awaitDeployment("shared", 0, api.DeploymentStatusSuccessful)
		r.run(sharedJob(1, sleeps, "canary = 1"))
		r.expectHistories("a canary", shared, running(0), running(1))
		r.nomad("job", "promote", "-detach", "shared")
		r.awaitDeployment("shared", 1, api.DeploymentStatusSuccessful)
		r.expectHistories("a promotion", shared, stopped(0), running(1))

		r.run(sharedJob(2, sleeps, ""))
		r.awaitDeployment("shared", 2, api.DeploymentStatusSuccessful)
		r.expectHistories("a rollout", shared, stopped(0), stopped(1), running(2))

		// The other groups may be reverted before or after they are judged.
		for i, culprit := range []string{"troupe1", "nomad"} {
			bad := 3 + 2*i
			r.run(sharedJob(bad, "[ $NOMAD_GROUP_NAME != "+culprit+" ] && "+sleeps, "auto_revert = true\nprogress_deadline = \"0\""))
			r.awaitDeployment("shared", uint64(bad), api.DeploymentStatusFailed)
			r.awaitDeployment("shared", uint64(bad+1), api.DeploymentStatusSuccessful)
			failed := fmt.Sprintf("v%d stop failed unhealthy, task dead failed=true restarts=0", bad)
			r.expectHistories("an automatic revert", map[string][]string{"shared": {culprit}}, earlier, failed, running(bad+1))
			r.expectHistories("an automatic revert", shared, earlier, running(bad+1))
		}

		pids := first.pids("shared") + second.pids("shared")
		for _, victim := range []*testenv.NomadAgent{r.Agents[0], nil} { // the only one that the nodes were told of, and then the leader
			testenv.Eventually(r, "there is a leader", func() bool { return r.Leader() != nil })
			if victim == nil {
				victim = r.Leader()
			}
			victim.Kill()
			for _, n := range []*node{first, second} {
				testenv.Eventually(r, "the node has another server", func() bool { return n.server() != "" && n.server() != victim.RPC })
			}
			victim.Start()
		}
		r.expectHistories("a failover", shared, earlier, running(6))
		if now := first.pids("shared") + second.pids("shared"); now != pids {
			r.Errorf("the tasks were %s before the failover, and are %s", pids, now)
		}

		roam := func(prefix string) map[string][]string {
			jobs := map[string][]string{}
			for home := range ids {
				r.run(roamingJob(prefix+home, home))
				jobs[prefix+home] = []string{"g"}
			}
			for home, id := range ids {
				r.awaitDeployment(prefix+home, 0, api.DeploymentStatusSuccessful)
				if on := r.awaitAllocs(prefix+home, 1, "running")[0]; on.NodeID != id {
					r.Fatalf("%s is on %s", prefix+home, on.NodeName)
				}
			}
			return jobs
		}
		r.nomad("job", "stop", "-detach", "shared")
		r.awaitAllocs("shared", 0, "running")
		drained := roam("drained-")
		// One at a time: the servers overlook an allocation of Nomad's own client that ends while they gather another node's.
		for name, id := range ids {
			_, err := r.Client.Nodes().UpdateDrain(id, &api.DrainSpec{Deadline: time.Hour}, false, nil)
			testenv.Check(r, err)
			testenv.Eventually(r, "the drain of "+name+" is complete", func() bool {
				node, _, _ := r.Client.Nodes().Info(id, nil)
				return node != nil && node.LastDrain != nil && node.LastDrain.Status == api.DrainStatusComplete
			})
			r.nomad("node", "eligibility", "-enable", id)
		}
		r.expectHistories("a drain", drained, stopped(0), running(0))

		lost := roam("lost-")
		signal := func(sig syscall.Signal) {
			second.Agent.Signal(sig)
			testenv.Check(r, syscall.Kill(theirs.PID(), sig))
		}
		signal(syscall.SIGSTOP)
		r.expectHistories("the loss of a node", lost, "v0 stop lost healthy, task running failed=false restarts=0", running(0))
		signal(syscall.SIGCONT)
		r.expectHistories("its return", lost, stopped(0), running(0))
		r.awaitNode("troupe2", api.NodeStatusReady)
	})
}
