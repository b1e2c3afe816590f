//go:build linux

package jobs

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/messages"
)

func TestJobsWaitForTheirServices(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	server := n.UseConsul().Client.Raw()
	n.Boot("")
	elsewhere := func(status string) {
		// Consul 1.7.3 refuses a field of the client's own type.
		body := fmt.Sprintf(`{"Node":"other","Address":"127.0.0.9","Service":{"Service":"cache"},"Check":{"Name":"up","ServiceID":"cache","Status":%q}}`, status)
		_, err := server.Write("/v1/catalog/register", json.RawMessage(body), nil, nil)
		op.Check(t, err)
	}
	service := func(name string) string {
		return fmt.Sprintf("service {\nname = %q\nprovider = \"nomad\"\nport = \"http\"\ncheck {\ntype = \"http\"\npath = \"/\"\ninterval = \"1s\"\ntimeout = \"1s\"\n}\n}\n", name)
	}
	const quick = "update { min_healthy_time = \"1ms\" }\n"
	web := func(version string) op.Spec {
		return op.Spec{ID: "web", Job: quick + `meta { troupe_wait_for = "db, cache" }`, Group: service("web"), Task: `env { VERSION = "` + version + `" }`}
	}
	db := func(version, more string) op.Spec {
		return op.Spec{ID: "db", Job: "update { max_parallel = 0 }\n" + more, Group: service("db"), Task: `env { VERSION = "` + version + `" }`}
	}

	elsewhere(consul.HealthCritical)
	n.Deploy(db("bad", ""))
	n.Deploy(web("one"))
	n.Says("db", `"critical"`)
	n.Until(`waiting for healthy instances of the services "cache", "db"`, "why", "web")
	elsewhere(consul.HealthPassing)
	n.Until(`waiting for a healthy instance of service "db"`, "why", "web")
	n.Refuses(db("good", `meta { troupe_wait_for = "web" }`), `task "main" of job "db" waits for "web", task "main" of job "web" waits for "db"`)
	n.Deploy(db("good", ""))
	n.Serves("web", 1, "one")

	elsewhere(consul.HealthCritical)
	n.Must("restart", "web")
	restarted := n.Await("web", "a second run", func(j op.Job) bool { return j.Runs(1) && op.MainTask(j.Live()[0]).Run == 2 }).Live()
	n.Deploy(web("two"))
	n.Until(`its new version would wait for a healthy instance of service "cache"`, "why", "web")
	n.Undisturbed(restarted...)
	elsewhere(consul.HealthPassing)
	n.Serves("web", 1, "two")
}

func TestScriptsAtTheStartAndTheStopAndATimeLimit(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("")
	const script = "command = \"/bin/sh\"\nargs = [\"-c\", %q, \"--password=open-sesame\"]\n"
	n.Deploy(op.Spec{
		ID: "app", Script: "trap 'echo signal >>${DIR}/order; exit' INT; touch ${DIR}/ready; while sleep 0.05; do :; done",
		Task: op.Config("file", `change_mode = "script"`, "change_script {", fmt.Sprintf(script, "cat ${NOMAD_TASK_DIR}/config >>${DIR}/order"), "run_on_first_render = true\n}") +
			"kill_timeout = \"1m\"\nmeta { troupe_pre_stop = \"leave\" }\naction \"leave\" {\n" + fmt.Sprintf(script, `sleep 0.2; echo " $0" >>${DIR}/order`) + "}",
	})
	read := func() string {
		text, _ := os.ReadFile(filepath.Join(n.Dir, "order"))
		return string(text)
	}
	op.Eventually(t, func() error {
		_, err := os.Stat(filepath.Join(n.Dir, "ready"))
		return op.Want(err == nil && read() == "file", "the task has written %q: %v", read(), err)
	})
	n.Stop("app")
	op.Check(t, op.Want(read() == "file --password=open-sesame\nsignal\n", "the task has written %q", read()))

	slow := op.Spec{
		ID: "slow", Type: "batch", Script: "exec sleep 600",
		Group: "max_run_duration = \"500ms\"\ntask \"after\" {\ndriver = \"raw_exec\"\nlifecycle { hook = \"poststop\" }\n" + op.Shell("true") + "}",
	}
	n.Run("run", n.File("slow.hcl", slow.String())).Expect(1, "exceeded its max_run_duration of 500ms")
	job := n.Dead("slow")
	after, _ := job.Allocs[0].Task("after")
	op.Check(t, op.Want(len(job.Allocs) == 1 && job.Allocs[0].State == messages.AllocComplete && after.Run == 0 && strings.Contains(n.Must("status"), "failed"), "the job is %s", job))
}
