// Package connect_test runs Connect jobs through the built program, against real Consul
// and Docker. Envoy is played by the xDS client in testdata/envoy.
package connect_test

import (
	"fmt"
	"net"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestMain(m *testing.M) { operator.Main(m) }

func inNetns(t *testing.T) bool {
	t.Helper()
	t.Parallel()
	testenv.Binary(t, "curl")
	return testenv.InNetns(t)
}

// These take turns in one namespace, and so share one build of the program.
func TestInABridgeNetwork(t *testing.T) {
	if !inNetns(t) {
		return
	}
	t.Run("any user reaches both sockets", anyUserReachesBothSockets)
	t.Run("a second user finds nothing open", aSecondUserFindsNothingOpen)
	t.Run("Connect tasks have their own tokens", connectTasksHaveTheirOwnTokens)
	t.Run("the documented policy gives upstreams their endpoints", theDocumentedPolicyGivesUpstreamsTheirEndpoints)
	t.Run("gateways get their entries", gatewaysGetTheirEntries)
	t.Run("what Consul adds causes no write", whatConsulAddsCausesNoWrite)
	t.Run("a restart restores flushed port mappings", aRestartRestoresFlushedPortMappings)
}

func envoy(t *testing.T) string { return testenv.BuildStatic(t, "./testdata/envoy") }

const bridged = "network {\nmode = \"bridge\"\n}\n"

// sidecar is a service with one upstream. More is HCL for its connect block.
func sidecar(name, more string) string {
	return fmt.Sprintf(`service {
	  name = %q
	  port = "8080"
	  connect {
	    sidecar_service {
	      proxy {
	        upstreams {
	          destination_name = "db"
	          local_bind_port = 9191
	        }
	      }
	    }
	    %s
	  }
	}
	`, name, more)
}

// asProcess runs the stand-in for Envoy with a driver other than Docker.
func asProcess(t *testing.T, more string) string {
	return fmt.Sprintf(`sidecar_task {
	  driver = "raw_exec"
	  config {
	    command = %q
	    args = ["-c", "${NOMAD_SECRETS_DIR}/envoy_bootstrap.json"]
	  }
	  shutdown_delay = "0s"
	  %s
	}`, envoy(t), more)
}

// awaitLog waits until a task's stdout matches, and returns the submatches.
func awaitLog(t *testing.T, n *operator.Node, alloc api.Alloc, task, pattern string) (match []string) {
	t.Helper()
	operator.Eventually(t, func() error {
		log := "alloc/logs/" + task
		stdout := n.Read(alloc, log+".stdout.0")
		match = regexp.MustCompile("(?m)" + pattern).FindStringSubmatch(stdout)
		return operator.Want(match != nil, "%s has not printed %q:\n%s%s", task, pattern, stdout, n.Read(alloc, log+".stderr.0"))
	})
	return match
}

// runningWithListeners waits until the [sidecar] of the job and service "web" has heard
// of its public listener and its upstream, and the task runs.
func runningWithListeners(t *testing.T, n *operator.Node) api.Alloc {
	t.Helper()
	alloc := n.Await("web", "its port", func(j operator.Job) bool { return len(j.Allocs) == 1 && len(j.Allocs[0].Placement.Ports) == 1 }).Allocs[0]
	awaitLog(t, n, alloc, "connect-proxy-web", fmt.Sprintf(`^proxy: _troupe-task-%s-.*-sidecar-proxy\nlisteners: db:127.0.0.1:9191 public_listener:0.0.0.0:%d$`,
		alloc.ID, alloc.Placement.Ports[0].Port))
	return n.Running("web", 1)[0]
}

// expectNothingLeft ends an agent whose jobs have stopped, and looks for their remains.
func expectNothingLeft(t *testing.T, n *operator.Node, consul *testenv.Consul) {
	t.Helper()
	operator.Eventually(t, func() error {
		services, err := consul.Client.Agent().Services()
		return operator.Want(err == nil && len(services) == 0, "Consul has %v: %v", services, err)
	})
	if log := n.Agent.Stop().Expect(0).Stderr; strings.Contains(log, "were cut") || strings.Contains(log, "Envoy is not ready") {
		t.Errorf("the agent warned:\n%s", log)
	}
	operator.Eventually(t, func() error { return operator.Want(len(n.Processes()) == 0, "%v still run", n.Processes()) })
	n.ExpectNothingLeft()
	expectNoNetworkLeft(t)
}

func expectNoNetworkLeft(t *testing.T) {
	t.Helper()
	links, err := net.Interfaces()
	operator.Check(t, err)
	for _, link := range links {
		if link.Flags&net.FlagUp != 0 && link.Name != "lo" && link.Name != "docker0" {
			t.Errorf("the link %s is left", link.Name)
		}
	}
	rules, err := exec.Command(testenv.Binary(t, "nft"), "list", "ruleset").Output()
	if err != nil || strings.Contains(string(rules), "troupe") {
		t.Errorf("%v, with the firewall rules:\n%s", err, rules)
	}
}
