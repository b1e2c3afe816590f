package cli_test

import (
	"fmt"
	"testing"

	"github.com/troupe/troupe/internal/test/testenv"
)

func TestClusterSettingsWithoutServersAreRefused(t *testing.T) {
	r := newHarness(t)
	const passed = "not a directory"
	notADir := r.File("file", "")
	refused := func(want, file string, flags ...string) {
		t.Helper()
		r.RunWithInput(file, append([]string{"agent", "--data-dir", notADir, "--config", "-"}, flags...)...).Expect(1, want)
	}
	r.Setenv("NOMAD_CLIENT_INTRO_TOKEN", "token")
	refused(passed, "cluster {}\nraw_exec { enabled = true }")
	refused(passed, "cluster { servers = [] }", "--servers", "127.0.0.1:1")
	for _, servers := range []string{"", ",", " "} {
		refused("names no server", "", "--servers", servers)
	}
	for _, setting := range []string{"servers = []", `ca_file = "ca.pem"`, "reserved_memory = 1", `intro_token = "own"`} {
		refused("names no server", "cluster { "+setting+" }")
	}
}

func TestAJoinedNodeShowsNoVariablesOrServicesOfItsOwn(t *testing.T) {
	r := newHarness(t)
	const want = "the cluster's variables and services cannot be previewed"
	job := func(data string) string {
		return shellJob{name: "app", script: forever, task: fmt.Sprintf("template {\ndestination = \"local/u\"\ndata = %q\n}", data)}.file(r)
	}
	config := r.File("agent.hcl", fmt.Sprintf(`cluster { servers = ["127.0.0.1:%d"] }`, testenv.FreePort(t)))
	equal(t, r.Must("render", "--config", config, job("plain")), "==> app/main local/u\nplain\n")
	r.Run("render", "--config", config, job(`{{ nomadVar "nomad/jobs/app" }}`)).Expect(1, want)

	agent := r.Agent("--config", config)
	defer agent.Stop()
	services := job(`{{ range nomadService "db" }}{{ .Port }}{{ end }}`)
	r.Run("render", "--data-dir", r.DataDir, services).Expect(1, want)
	r.Setenv("TROUPE_DATA_DIR", r.DataDir)
	r.Run("render", services).Expect(1, want)
	for _, args := range [][]string{{"var", "list"}, {"var", "get", "a"}, {"var", "purge", "a"}} {
		r.Run(args...).Expect(1, "use the nomad command")
	}
}
