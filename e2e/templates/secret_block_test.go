package templates_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/test/testenv"
)

// awkward is a value that quoting, a second interpolation or a template would change.
const awkward = "quince \"a\" 'b' \\n\n$HOME $${x} ${NOMAD_JOB_ID} ${secret.v2.password} ${.dollar} {{ key \"k\" }} # grüß 世界 $"

func secretBlock(name, provider, path, config string) string {
	return fmt.Sprintf("secret %q {\nprovider = %q\npath = %q\nconfig {\n%s\n}\n}\n", name, provider, path, config)
}

func setVariable(t *testing.T, n *operator.Node, path string, items nomad.VariableItems) {
	t.Helper()
	_, _, err := n.API.Variables().Create(&nomad.Variable{Path: path, Items: items}, nil)
	operator.Check(t, err)
}

func expectEnv(t *testing.T, alloc api.Alloc, want ...string) (environ string) {
	t.Helper()
	environ = operator.Proc(operator.MainTask(alloc).PID, "environ")
	for _, entry := range want {
		if !strings.Contains("\x00"+environ, "\x00"+entry+"\x00") {
			t.Errorf("%q is not in %q", entry, environ)
		}
	}
	return environ
}

// nextRun waits until the one task of a job has started again.
func nextRun(n *operator.Node, was api.Alloc) api.Alloc {
	return n.Await(was.Placement.Job.ID, "a new run", func(j operator.Job) bool {
		return j.Runs(1) && operator.MainTask(j.Live()[0]).Run > operator.MainTask(was).Run
	}).Live()[0]
}

func TestSecretBlocksReachOnlyWhatRefersToThem(t *testing.T) {
	n := newNode(t)
	consul, v := n.UseConsul(), startVault(t)
	v.write("kv/app", fields{"tls.key-1": awkward, "port": 54321, "spare": "never-referenced"})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/file" { // Only failures are quoted.
			w.WriteHeader(http.StatusForbidden)
		}
		fmt.Fprint(w, "hello ", r.Header.Get("X-Token"))
	}))
	defer server.Close()
	n.Boot(v.trusted())
	spec := operator.Spec{
		ID: "app", Script: `printf %s '${secret.v2.password}' > local/arg; exec sleep 600`,
		Job:   secretBlock("own", "nomad", "nomad/jobs/app", ""),
		Group: `update { min_healthy_time = "10ms" }` + operator.Persistent + secretBlock("v2", "vault", "secret/app", `engine = "kv_v2"`),
		Task: withVault + secretBlock("v1", "vault", "kv/app", "") + template("local/out", `{{ env "AWKWARD" }}|{{ env "V2" }}`) + fmt.Sprintf(`
			env {
			  AWKWARD = "${secret.v1.tls.key-1}"
			  PORT    = "${secret.v1["port"]}"
			  V2      = "${secret.v2.password}"
			}
			artifact {
			  source = "%s/file"
			  headers { X-Token = "${secret.own.token}" }
			}
			service {
			  name = "tagged"
			  tags = ["${secret.own.tag}"]
			}`, server.URL),
	}
	probed := operator.Spec{ID: "probed", Script: "exec sleep 600", Task: secretBlock("s", "nomad", "nomad/jobs", "") + fmt.Sprintf(`
		service {
		  provider = "nomad"
		  address  = "127.0.0.1"
		  port     = "%d"
		  check {
		    type     = "http"
		    path     = "/check"
		    interval = "1s"
		    timeout  = "1s"
		    header { X-Token = ["${secret.s.token}"] }
		  }
		}`, server.Listener.Addr().(*net.TCPAddr).Port)}
	setVariable(t, n, "nomad/jobs", nomad.VariableItems{"token": "for-the-server"})
	n.Deploy(probed)
	// Without a block, such a text is the task's own, as it was for earlier releases.
	n.Deploy(operator.Spec{ID: "plain", Task: "env { OWN = \"$${secret.a.b}\" }\nservice {\nname = \"plain\"\ntags = [\"$${secret.a.b}\"]\n}"})
	expectEnv(t, n.Running("plain", 1)[0], "OWN=${secret.a.b}")
	n.Deploy(spec)
	n.Until(`secret "own" is missing variable nomad/jobs/app`, "why", "app")
	setVariable(t, n, "nomad/jobs/app", nomad.VariableItems{"tag": "a-secret-tag"})
	n.Until(`secret "own" is missing the key "token" of variable nomad/jobs/app`, "why", "app")
	file := n.File("app.nomad", spec.String())
	n.Run("render", "--data-dir", n.DataDir, file).Expect(1, `secret "own": missing the key "token" of variable nomad/jobs/app`)
	setVariable(t, n, "nomad/jobs/app", nomad.VariableItems{"tag": "a-secret-tag", "token": "for-the-server"})
	n.Run("render", "--data-dir", n.DataDir, file).Expect(0, regexp.QuoteMeta("|first-of-v2"))

	alloc := n.Running("app", 1)[0]
	awaitFile(t, n, alloc, "main/local/arg", "first-of-v2")
	awaitFile(t, n, alloc, "main/local/file", "hello for-the-server")
	awaitFile(t, n, alloc, "main/local/out", awkward+"|first-of-v2")
	environ := expectEnv(t, alloc, "AWKWARD="+awkward, "PORT=54321", "V2=first-of-v2")
	if files, _ := filepath.Glob(n.Path(alloc, "main/secrets/*")); strings.Contains(environ, "never-referenced") || strings.Contains(environ, "for-the-server") ||
		slices.ContainsFunc(files, func(name string) bool {
			return !strings.HasSuffix(name, "/vault_token") && !strings.HasSuffix(name, ".sock")
		}) {
		t.Errorf("the task has the files %q and the environment %q", files, environ)
	}
	awaitTag := func() {
		t.Helper()
		testenv.Eventually(t, "Consul has the tags", func() bool {
			services, _, _ := consul.Client.Catalog().Services(nil)
			return slices.Equal(services["tagged"], []string{"a-secret-tag"}) && slices.Equal(services["plain"], []string{"${secret.a.b}"})
		})
	}
	awaitTag()
	n.Says("probed", `hello \[redacted\]`)

	// A version whose secret is wrong stops nothing.
	wrong := spec
	wrong.Group = strings.Replace(spec.Group, `engine = "kv_v2"`, "", 1)
	n.Deploy(wrong)
	n.Until(`secret "v2" is missing the key "password" of Vault path secret/app \(its config needs engine = "kv_v2"\)`, "why", "app")
	wrong.Group = strings.Replace(spec.Group, "secret/app", "secret/foreign", 1)
	job, err := n.API.Jobs().ParseHCL(wrong.String(), false)
	operator.Check(t, err)
	plan, _, err := n.API.Jobs().Plan(job, true, nil)
	operator.Check(t, err)
	if text, _ := json.Marshal(plan); !strings.Contains(string(text), "secret/foreign") || plan.Annotations.DesiredTGUpdates["g"].DestructiveUpdate != 1 {
		t.Errorf("the plan is %s", text)
	}
	n.Deploy(wrong)
	n.Until(`secret "v2" cannot read Vault path secret/foreign: .*denied`, "why", "app")
	wrong = spec
	wrong.Task = strings.Replace(spec.Task, `["app"]`, `["other"]`, 1)
	n.Deploy(wrong)
	n.Until(`secret "v1" cannot read Vault path kv/app: .*denied`, "why", "app")
	n.Deploy(spec)

	// A run keeps its values, and the next has the newest.
	v.write("secret/data/app", fields{"data": fields{"password": "second-of-v2"}})
	n.Undisturbed(alloc)
	n.Kill(operator.MainTask(alloc).PID, syscall.SIGKILL)
	alloc = nextRun(n, alloc)
	expectEnv(t, alloc, "V2=second-of-v2")
	awaitFile(t, n, alloc, "main/local/out", awkward+"|second-of-v2")

	// Without Vault, a new agent and a restart both have the last values.
	v.Stop()
	log := n.Agent.Stop().Stderr
	services, err := consul.Client.Agent().Services()
	operator.Check(t, err)
	for id := range services {
		operator.Check(t, consul.Client.Agent().ServiceDeregister(id))
	}
	n.Again()
	awaitTag()
	n.Undisturbed(alloc)
	n.Must("restart", "app")
	expectEnv(t, nextRun(n, alloc), "AWKWARD="+awkward, "V2=second-of-v2")
	n.Says("app", "it starts with the last known values of its secrets")

	// A variable needs the rights that a template would, and faults quote no value.
	setVariable(t, n, "nomad/jobs/start", nomad.VariableItems{"word": `sesame"street//bigbird`})
	own := secretBlock("s", "nomad", "nomad/jobs/start", "")
	n.Deploy(operator.Spec{ID: "foreign", Group: operator.Once, Task: own})
	n.Deploy(operator.Spec{ID: "fetch", Group: operator.Once, Task: secretBlock("s", "nomad", "nomad/jobs", "") + `artifact { source = "` + server.URL + `/gone/${secret.s.token}" }`})
	n.Submit(strings.Replace(operator.Spec{ID: "start", Group: operator.Once, Task: own}.String(), "${APP}", "/no/${secret.s.word}", 1))
	expectFailure(t, n, "foreign", `cannot read variable nomad/jobs/start: a task reads only the variables of its own job`)
	expectFailure(t, n, "start", `/no/.* was not found`)
	n.Says("fetch", `/gone/\[redacted\]`)
	expectNoLeak(t, n, log, "quince", "-of-v2", "for-the-server", "a-secret-tag", "never-referenced", "sesame", "street", "bigbird")
}
