package core_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"testing"

	consulapi "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

// release is the commit that an upgrade starts from, as in scripts/test-machine.sh.
const release = "ee4a179"

// buildRelease builds the released program in dir, and returns its path.
func buildRelease(t *testing.T, dir string) string {
	root := testenv.Root(t)
	if err := exec.Command("git", "-C", root, "cat-file", "-e", release+"^{commit}").Run(); err != nil {
		t.Skipf("this test needs a git checkout that has commit %s: %v", release, err)
	}
	program := filepath.Join(dir, "released-runtime")
	build := exec.Command("sh", "-c", `git -C "$1" archive "$2" | tar -x && go build -buildvcs=false -o "$3" ./cmd/runtime`, "sh", root, release, program)
	build.Dir, build.Env = t.TempDir(), append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build the release: %v\n%s", err, out)
	}
	return program
}

func TestAnUpgradeLeavesServicesAndTheirChecksAlone(t *testing.T) {
	n := newNode(t)
	n.NoReplay = true // only the release can replay its part of the journal
	current := n.Binary
	n.Binary = buildRelease(t, n.Dir)
	consul := n.UseConsul()
	front := testenv.StartNewerConsul(t, consul, testenv.NewerConsulOptions{})
	n.Setenv("CONSUL_HTTP_ADDR", front.Addr)
	n.Boot("").Deploy(advertised("scripted"))
	n.Deploy(operator.Spec{ID: "web", Task: `
		service {
		  name = "web"
		  port = "http"
		  tags = ["b", "a"]
		  meta { alloc = "${NOMAD_ALLOC_ID}" }
		  tagged_addresses { wan = "127.0.0.2" }
		  weights { passing = 2 }
		  check {
		    type = "http"
		    path = "/"
		    interval = "1s"
		    timeout = "30s"
		  }
		}`})
	checks := func() []*consulapi.HealthCheck {
		return []*consulapi.HealthCheck{awaitCheck(t, consul, "scripted", consulapi.HealthPassing), awaitCheck(t, consul, "web", consulapi.HealthPassing)}
	}
	before, services := checks(), awaitServices(t, consul, "scripted", "web")
	allocs := append(n.Running("scripted", 1), n.Running("web", 1)...)
	n.Deploy(operator.Spec{ID: "talker", Script: "echo early; exec sleep 1000"})
	n.Until("early", "logs", "talker")
	n.Agent.Stop().Expect(0)

	const write, audit, report = "PUT /v1/agent/service/", "GET /v1/agent/service", "PUT /v1/agent/check/update/"
	writes, audits, reports := len(front.Requests(write)), len(front.Requests(audit)), len(front.Requests(report))
	n.Binary = current
	n.Boot("")
	testenv.Eventually(t, "three audits and a script check's report", func() bool {
		return len(front.Requests(audit)) >= audits+3 && len(front.Requests(report)) > reports
	})
	n.Undisturbed(allocs...)
	awaitUsage(t, n, allocs[1].ID, func(memory nomad.MemoryStats, _ nomad.CpuStats) bool { return memory.RSS > 0 }) // under the release's keeper
	n.Run("logs", "--since", "1h", "talker").Expect(0, "^early$", "^warning: .* may begin before")
	if more := front.Requests(write)[writes:]; len(more) > 0 {
		t.Errorf("the new agent wrote %+v", more)
	}
	if now := awaitServices(t, consul, "scripted", "web"); !reflect.DeepEqual(now, services) {
		t.Error("the services have changed")
	}
	// A check that had left the status passing for a moment would have a higher index.
	for i, check := range checks() {
		if check.ModifyIndex != before[i].ModifyIndex {
			t.Errorf("a check was %+v, and is %+v", before[i], check)
		}
	}
}
