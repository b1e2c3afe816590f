//go:build linux

package jobs

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/messages"
)

// site answers with the key "mood", and with status 500 if that holds "bad".
func site(provider, update string) op.Spec {
	return op.Spec{
		ID: "site", Task: op.Config(`{{ key "mood" }}`, `splay = "0s"`, `change_mode = "signal"`, `change_signal = "SIGHUP"`),
		Group: fmt.Sprintf(`
			count = 3
			update {
				max_parallel     = 3
				min_healthy_time = "100ms"
				%s
			}
			service {
				name     = "site"
				port     = "http"
				provider = %q
				check {
					name     = "alive"
					type     = "http"
					path     = "/"
					interval = "1s"
					timeout  = "1s"
				}
			}`, update, provider),
	}
}

func jobFile(n *op.Node, spec op.Spec) string {
	return n.File(spec.ID+".hcl", strings.ReplaceAll(spec.String(), "${APP}", n.App))
}

func wantMetrics(t *testing.T, n *op.Node, lines ...string) {
	t.Helper()
	metrics, err := n.Get("/metrics")
	op.Check(t, err)
	for _, line := range lines {
		if !slices.Contains(strings.Split(string(metrics), "\n"), line) {
			t.Errorf("the metrics lack %s:\n%s", line, regexp.MustCompile(`(?m)^troupe_(replicas|checks).*\n`).FindAll(metrics, -1))
		}
	}
}

func TestHealthIsPartOfEveryAnswer(t *testing.T) {
	for _, provider := range []string{"consul", "nomad"} {
		t.Run(provider, func(t *testing.T) {
			t.Parallel()
			n := op.New(t)
			consul := n.UseConsul()
			n.SetKey(consul, "mood", "good")
			file := jobFile(n.Boot(""), site(provider, ""))
			n.Run("run", file).Expect(0, `version 0, is healthy`)
			n.Run("status").Expect(0, `site +service +running +3/3 +3/3 `)
			n.Run("why").Expect(0, `^Nothing is wrong: 3 of 3 replicas are healthy`)

			// No rollout is watching any more.
			n.SetKey(consul, "mood", "bad")
			const failing = `check "alive" of service site is critical \(HTTP GET http://\S+ 500 Internal Server Error.* bad\)`
			job := n.Await("site", "three failing checks", func(j op.Job) bool {
				return len(j.Failing) == 3 && !slices.ContainsFunc(j.Failing, func(c api.FailingCheck) bool { return c.Output == "" })
			})
			if g := job.Groups[0]; g.Running != 3 || g.Healthy != 0 || g.Unknown != 0 || job.Allocs[0].HealthNow != messages.Unhealthy {
				t.Errorf("the API says %s", job)
			}
			n.Run("status").Expect(0, `site +service +running +3/3 +0/3 `, `site.g\[2\]: `+failing)
			n.Run("status", "site").Expect(0, `0 of 3 replicas are healthy`, `running, unhealthy`, `site.g\[0\]: `+failing)
			n.Run("status", "site.g[1]").Expect(0, `alive +site +critical +HTTP GET`)
			n.Run("services").Expect(0, `site: 0 of 3 instances are healthy`, failing)
			n.Run("why", "site").Expect(0, `site is running, and 0 of 3 replicas are healthy`, `is running, but not healthy\n  `+failing)
			n.Run("why").Expect(0, `0 of 3 replicas are healthy`, failing)
			n.Run("run", file).Expect(1, `version 0: 0 of 3 replicas are healthy; .*`+failing)
			n.Run("events", "site").Expect(0, `site.g\[1\] +Check: `+failing)
			n.Until(`Health: 0 of 3 replicas are healthy`, "events", "site")
			const labels = `group="g",job_id="site",namespace="default"`
			wantMetrics(t, n, `troupe_replicas_desired{`+labels+`} 3`, `troupe_replicas_running{`+labels+`} 3`, `troupe_replicas_healthy{`+labels+`} 0`,
				`troupe_checks{check="alive",`+labels+`,service="site",status="critical"} 3`)

			n.SetKey(consul, "mood", "good")
			n.Until(`(?s)critical.*Check: check "alive" of service site is passing.*Health: 3 of 3 replicas are healthy`, "events", "site")
			n.Run("run", file).Expect(0, `is unchanged, and version 0 is healthy`)
			wantMetrics(t, n, `troupe_replicas_healthy{`+labels+`} 3`, `troupe_checks{check="alive",`+labels+`,service="site",status="critical"} 0`)
			if provider == "consul" {
				op.Check(t, consul.Client.Agent().EnableNodeMaintenance("repairs"))
				n.Until(`0 of 3 replicas are healthy\n.*\n  service site gets no traffic, since Consul has it or its node in maintenance mode`, "why")
				n.Run("run", file).Expect(1, `0 of 3 replicas are healthy; .*maintenance mode`)
				op.Check(t, consul.Client.Agent().DisableNodeMaintenance())
				op.Check(t, consul.Client.Agent().EnableServiceMaintenance(job.Allocs[0].Services.Endpoints[0].ID, "repairs"))
				n.Until(`(?s) maintenance .*site: 2 of 3 instances are healthy`, "services")

				consul.Stop()
				n.Until(`3/3 +0/3, 3 unknown `, "status")
				n.Run("why").Expect(0, `^the node has trouble with Consul`, `0 of 3 replicas are healthy \(3 not known\)`)
				n.Run("events").Expect(0, `node +Warning: .*Consul is unreachable`)
			}
		})
	}
}

func TestARolloutThatTimesOutNamesTheCheck(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	n.SetKey(n.UseConsul(), "mood", "bad")
	file := jobFile(n.Boot(""), site("consul", "healthy_deadline = \"6s\"\nprogress_deadline = \"7s\""))
	const cause = `at its healthy_deadline of 6s, check "alive" of service site is critical \(HTTP GET \S+ 500 `
	n.Run("run", file).Expect(1, `job "site", version 0: .*`+cause)
	n.Until(`Deployment: version 0: failed: .*`+cause, "events", "site")
	n.Run("why").Expect(0, `the rollout of version 0 failed: .*`+cause)
}

func TestRunWithoutARolloutWaitsForHealth(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	consul := n.UseConsul()
	n.SetKey(consul, "mood", "bad")
	spec := site("nomad", "")
	spec.Group = strings.Replace(spec.Group, "max_parallel     = 3", "max_parallel = 0", 1)
	file := jobFile(n.Boot(""), spec)
	n.Run("run", "--detach", file).Expect(0)
	n.Until(`check "alive" of service site is critical`, "why")
	n.Run("run", "--timeout", "1s", file).Expect(1, `gave up waiting`)
	n.SetKey(consul, "mood", "good")
	n.Run("run", file).Expect(0, `version 0 is running\.`)
}

func TestAnInstanceThatHasJustCrashedIsNotHealthy(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	n.SetKey(n.UseConsul(), "mood", "good")
	spec := site("nomad", "")
	spec.Group = strings.Replace(spec.Group, `"100ms"`, `"4m"`, 1) + "\nrestart { delay = \"1ms\" }"
	n.Boot("").Deploy(spec)
	n.Until(`site: 3 of 3 instances are healthy`, "services")
	n.Kill(op.MainTask(n.Running("site", 3)[0]).PID, syscall.SIGUSR1)
	n.Await("site", "a second run whose check passes", func(j op.Job) bool {
		return slices.ContainsFunc(j.Allocs, func(a api.Alloc) bool {
			// Until its service is ready, a pass may be that of the first run.
			ready := len(a.Services.Endpoints) == 1 && !a.Services.Endpoints[0].Unready
			return op.MainTask(a).Run == 2 && a.Running() && ready && len(a.Checks) == 1 && a.Checks[0].Status == messages.Passing
		})
	})
	n.Run("services").Expect(0, `site: 2 of 3 instances are healthy\n  .* is not healthy`)
}

func TestATaskThatHasNeverStartedDoesNotCountAsRunning(t *testing.T) {
	n := withoutConsul(t).Boot("")
	n.Deploy(op.Spec{ID: "late", Task: wordOf("nomad/jobs/late"), Group: `
		task "migrate" {
			lifecycle { hook = "prestart" }
			driver = "raw_exec"
			config { command = "true" }
		}`})
	n.Says("late", `is missing variable nomad/jobs/late`)
	n.Run("status").Expect(0, `late +service +running +0/1 +0/1 `)
	n.Run("why").Expect(0, `late.g\[0\]/main is waiting to start\n.*is missing variable nomad/jobs/late`)
	putVariable(t, n, "default", "nomad/jobs/late", "now")
	n.Until(`late +service +running +1/1 +1/1 `, "status")
}

func TestATaskInBackoffSaysWhenItStartsNext(t *testing.T) {
	n := withoutConsul(t).Boot("")
	spec := op.Spec{ID: "app", Group: "update { min_healthy_time = \"1ms\" }\nrestart {\ndelay = \"8m\"\ninterval = \"1h\"\n}"}
	file := jobFile(n, spec)
	n.Run("run", file).Expect(0)
	n.Kill(op.MainTask(n.Running("app", 1)[0]).PID, syscall.SIGUSR1)
	const soon = `starts in (7|8|9|10)m\d+s`
	n.Until(`backoff, `+soon+`, exit code 7`, "status", "app")
	n.Run("why").Expect(0, `0 of 1 replicas are healthy`, `is waiting to restart, and `+soon)
	n.Run("run", file).Expect(1, `0 of 1 replicas are healthy; app.g\[0\]/main has failed, and is waiting to restart`)
}

func TestWhyNamesTheKeyBehindACrash(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	consul := n.UseConsul()
	n.SetKey(consul, "shop/pool", "10")
	spec := shop("v1", oneAtATime+dynamicPort+"reschedule {\ndelay = \"5s\"\ndelay_function = \"constant\"\nunlimited = true\n}\n")
	spec.Script = `echo "run $(date +%N)" >&2; grep -qx '[0-9]*' local/config || { echo 'pool is not a number' >&2; exit 2; }; exec ${APP}`
	spec.Task = op.Config(`{{ key "shop/pool" }}`)
	n.Boot("gc { keep_allocs = 1 }").Deploy(spec)
	first := n.Says("shop", `every allocation is healthy`).Allocs

	n.SetKey(consul, "shop/pool", "ten")
	const chain = `what led to its last failure.*:\n +1\. .* key shop/pool changed\n +2\. .* template local/config rendered\n` +
		` +3\. .* the task started with the changed file\n +4\. .* it ended by itself: exit code 2, \S+ after its latest start\n` +
		` +the end of that run's stderr:\n +\| run \d+\n +\| pool is not a number\n`
	n.Until(`(?s)2 of 3 replicas are healthy.*has failed.*`+strings.ReplaceAll(chain, ".*", `[^\n]*`), "why", "shop")

	// The explanation outlasts the agent, and the allocation that the change first reached.
	n.Agent.Signal(syscall.SIGKILL)
	n.Agent.Wait()
	n.Again()
	n.Await("shop", "the first failed allocation collected", func(j op.Job) bool {
		return slices.ContainsFunc(first, func(old api.Alloc) bool {
			return !slices.ContainsFunc(j.Allocs, func(a api.Alloc) bool { return a.ID == old.ID })
		})
	})
	n.Until(chain, "why")

	n.SetKey(consul, "shop/pool", "12")
	n.Serves("shop", 3, "12")
	n.Until(`^Nothing is wrong`, "why")
	n.Run("why", "shop").Expect(0, `what led to its last failure.*:\n.* key shop/pool changed`, `pool is not a number`)
}
