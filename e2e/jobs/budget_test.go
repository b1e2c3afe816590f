//go:build linux

package jobs

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
)

const (
	oneAtATime = "update {\nmax_parallel = 1\nmin_healthy_time = \"300ms\"\n}\n"
	// A replica that has failed comes back only if something cuts its delay short.
	slowToReplace = "reschedule {\ndelay = \"1h\"\ndelay_function = \"constant\"\nunlimited = true\n}\n"
	dynamicPort   = "network {\nport \"http\" {}\n}\n"
)

// shop has three replicas that are slow to start, and that exit if the key "pool" is "ten".
func shop(version, group string) op.Spec {
	return op.Spec{
		ID: "shop", Script: "grep -qx ten local/config && exit 2; sleep 0.5; exec ${APP}",
		Task: fmt.Sprintf("env { VERSION = %q }\n", version) + op.Config(`{{ key "pool" }}`),
		Group: group + `
			count = 3
			restart {
				attempts = 1
				delay    = "100ms"
				mode     = "fail"
			}
			service {
				name = "shop"
				port = "http"
				check {
					type     = "http"
					path     = "/"
					interval = "1s"
					timeout  = "1s"
				}
			}`,
	}
}

// openShop runs shop until Consul has all of its replicas passing.
func openShop(t *testing.T, group string) (*op.Node, *testenv.Consul) {
	t.Helper()
	t.Parallel()
	n := op.New(t)
	consul := n.UseConsul()
	n.SetKey(consul, "pool", "10")
	n.Boot("").Deploy(shop("v1", group))
	n.Serves("shop", 3, "v1 10")
	op.Eventually(t, func() error {
		passing, _, err := consul.Client.Health().Service("shop", "", true, nil)
		return op.Want(err == nil && len(passing) == 3, "%d replicas pass: %v", len(passing), err)
	})
	return n, consul
}

// neverBelow fails the test if fewer replicas answer, from now until the test ends.
func neverBelow(t *testing.T, n *op.Node, least int) {
	var watching sync.WaitGroup
	t.Cleanup(watching.Wait)
	watching.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(20 * time.Millisecond) {
			// Replicas are asked one after another, so a low count stands only if nothing has moved meanwhile.
			job, err := n.Job("shop")
			serving := slices.DeleteFunc(job.Live(), func(a api.Alloc) bool { return !strings.HasPrefix(op.Ask(a), "v") })
			if after, _ := n.Job("shop"); err == nil && len(serving) < least && after.String() == job.String() {
				t.Errorf("only %d replicas answer; the job is %s", len(serving), job)
				return
			}
		}
	})
}

func failedReplica(n *op.Node, version int) (failed api.Alloc) {
	n.Await("shop", "a failed replica", func(j op.Job) bool {
		return slices.ContainsFunc(j.Allocs, func(a api.Alloc) bool {
			failed = a
			return a.State == messages.AllocFailed && a.Next == "" && a.Version == version
		})
	})
	return failed
}

func TestARestartOfAJobWaitsForHealth(t *testing.T) {
	n, _ := openShop(t, dynamicPort+oneAtATime)
	neverBelow(t, n, 2)
	n.Must("restart", "shop")
	job, err := n.Job("shop")
	op.Check(t, err)
	for _, a := range job.Live() {
		op.Check(t, op.Want(op.MainTask(a).Run == 2 && op.Ask(a) == "v1 10", "the command has returned before replica %d served again: %s", a.Index, job))
	}
}

func TestABadKeyAndARolloutCostOneReplica(t *testing.T) {
	n, consul := openShop(t, dynamicPort+oneAtATime+slowToReplace)
	neverBelow(t, n, 2)
	n.SetKey(consul, "pool", "ten")
	failedReplica(n, 0)
	n.Deploy(shop("v2", dynamicPort+oneAtATime+slowToReplace))
	failedReplica(n, 1)
	n.SetKey(consul, "pool", "20") // which must not wait for the reschedule delay
	n.Serves("shop", 3, "v2 20")
}

func TestWithoutAnUpdateBlockABadKeyCostsOneReplica(t *testing.T) {
	n, consul := openShop(t, dynamicPort+slowToReplace)
	neverBelow(t, n, 2)
	n.SetKey(consul, "pool", "ten")
	failedReplica(n, 0)
	n.Until("2 other replicas will not restart", "why", "shop")
	n.SetKey(consul, "pool", "10")
	n.Serves("shop", 3, "v1 10")
}

func TestAReplicaThatCrashesDuringAHaltStartsWithItsLastGoodFile(t *testing.T) {
	n, consul := openShop(t, dynamicPort+oneAtATime+slowToReplace)
	n.SetKey(consul, "pool", "ten")
	failedReplica(n, 0)
	victim := n.Running("shop", 2)[0]
	op.Check(t, syscall.Kill(op.MainTask(victim).PID, syscall.SIGKILL))
	job := n.Await("shop", "the replica back, or failed", func(j op.Job) bool {
		return len(j.Live()) < 2 || op.MainTask(j.Live()[0]).Run == 2 && op.Ask(j.Live()[0]) == "v1 10"
	})
	op.Check(t, op.Want(len(job.Live()) == 2, "it has started with %q", n.Read(victim, "main/local/config")))
}

func TestAFailedReplicaIsRetriedOnRequest(t *testing.T) {
	n, consul := openShop(t, dynamicPort+oneAtATime+slowToReplace)
	n.SetKey(consul, "pool", "ten")
	first := failedReplica(n, 0)
	replaced := func(a api.Alloc) {
		n.Await("shop", "a replacement", func(j op.Job) bool {
			return slices.ContainsFunc(j.Allocs, func(next api.Alloc) bool { return next.Previous == a.ID })
		})
	}

	_, _, err := n.API.Jobs().EvaluateWithOpts("shop", nomad.EvalOptions{ForceReschedule: true}, nil)
	op.Check(t, err)
	replaced(first)

	second := failedReplica(n, 0)
	n.Run("restart", "shop").Expect(1, "has ended")
	replaced(second)
	for _, a := range n.Running("shop", 2) {
		op.Check(t, op.Want(op.MainTask(a).Run == 1, "replica %d was restarted while another was down", a.Index))
	}
}

func TestReplicasThatWaitForAStaticPortHoldNobodyUp(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	consul := n.UseConsul()
	n.SetKey(consul, "pool", "10")
	n.Boot("").Deploy(shop("v1", oneAtATime+fmt.Sprintf(`
		network {
			port "http" { static = %d }
		}
		reschedule {
			delay          = "5s"
			delay_function = "constant"
			unlimited      = true
		}`, testenv.FreePort(t))))
	oneServes := func(answer string) {
		n.Await("shop", "a replica that answers "+answer, func(j op.Job) bool {
			return slices.ContainsFunc(j.Live(), func(a api.Alloc) bool { return op.Ask(a) == answer })
		})
	}
	oneServes("v1 10")
	n.SetKey(consul, "pool", "ten")
	failedReplica(n, 0)
	for _, value := range []string{"2", "3", "4"} {
		n.SetKey(consul, "pool", value)
		oneServes("v1 " + value)
	}
}

func TestAnAutomaticRevertNeedsNoPromotion(t *testing.T) {
	t.Parallel()
	// The bad version passes as a canary, which has index 0, and crashes elsewhere.
	version := func(bad bool) op.Spec {
		return op.Spec{
			ID: "web", Script: fmt.Sprintf("%t && [ $NOMAD_ALLOC_INDEX != 0 ] && exit 1; exec sleep 600", bad),
			Group: op.Once + "count = 3\nupdate {\ncanary = 1\nauto_revert = true\nmin_healthy_time = \"300ms\"\n}",
		}
	}
	n := op.New(t).Boot("")
	n.Deploy(version(false))
	deployed(n, 0, messages.DeploymentSuccessful)
	n.Deploy(version(true))
	n.Await("web", "a healthy canary", func(j op.Job) bool { return j.Runs(4) && j.Live()[3].Health == messages.Healthy })
	n.Must("promote", "--detach", "web")
	deployed(n, 2, messages.DeploymentSuccessful)
	n.Running("web", 3)
}

func TestADeploymentThatFailsBeforePromotionCostsNoOldReplica(t *testing.T) {
	t.Parallel()
	version := func(count int, config string) op.Spec {
		return op.Spec{ID: "web", Script: "grep -q bad local/config && exit 1; exec sleep 600", Task: op.Config(config),
			Group: op.Once + fmt.Sprintf("count = %d\nupdate {\ncanary = 1\nmin_healthy_time = \"300ms\"\n}", count)}
	}
	n := op.New(t).Boot("")
	n.Deploy(version(3, "good"))
	old := deployed(n, 0, messages.DeploymentSuccessful).Live()
	n.Deploy(version(2, "bad"))
	job := deployed(n, 1, messages.DeploymentFailed)
	op.Check(t, op.Want(job.Runs(3), "old replicas are gone: %s", job))
	n.Undisturbed(old...)
}
