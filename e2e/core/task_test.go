package core_test

import (
	"bufio"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	consulapi "github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

func environOf(pid int) map[string]string {
	env := map[string]string{}
	for entry := range strings.SplitSeq(operator.Proc(pid, "environ"), "\x00") {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	return env
}

const described = `job "shop" {
  meta = { tier = "job", "dotted.key" = "d", "my-key" = "k" }
  group "web" {
    meta { tier = "group" }
    network {
      port "admin-ui" {}
    }
    task "main" {
      driver = "raw_exec"
      config {
        command = "sleep"
        args    = ["600"]
      }
      env = { "a.b-c" = "${NOMAD_TASK_NAME} ${node.datacenter} ${attr.kernel.name} ${meta.rack}" }
    }
  }
}`

func TestATaskHasNomadsEnvironmentAndNoneOfTheAgentsSecrets(t *testing.T) {
	n := newNode(t)
	const secret = "the-agents-own-secret"
	for _, name := range strings.Fields(`CONSUL_TOKEN CONSUL_HTTP_TOKEN VAULT_TOKEN NOMAD_TOKEN NOMAD_LICENSE TROUPE_CONSUL_TEMPLATE_TOKEN
		AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN GOOGLE_APPLICATION_CREDENTIALS GITHUB_TOKEN DB_PASSWORD`) {
		n.Setenv(name, secret)
	}
	n.Setenv("CONSUL_HTTP_AUTH", "user:"+secret)
	n.Setenv("TZ", "UTC")
	n.Setenv("PWD", n.Dir)
	n.Boot(`meta = { rack = "r1" }`).Submit(described)
	alloc := n.Running("shop", 1)[0]
	pid, id, port := operator.MainTask(alloc).PID, string(alloc.ID), fmt.Sprint(alloc.Placement.Ports[0].Port)

	env := environOf(pid)
	for name, want := range map[string]string{
		"NOMAD_ALLOC_ID": id, "NOMAD_SHORT_ALLOC_ID": id[:8], "NOMAD_ALLOC_NAME": "shop.web[0]", "NOMAD_ALLOC_INDEX": "0",
		"NOMAD_JOB_ID": "shop", "NOMAD_JOB_NAME": "shop", "NOMAD_GROUP_NAME": "web", "NOMAD_TASK_NAME": "main",
		"NOMAD_NAMESPACE": "default", "NOMAD_REGION": "global", "NOMAD_DC": "dc1", "NOMAD_CPU_LIMIT": "100", "NOMAD_MEMORY_LIMIT": "300",
		"NOMAD_ALLOC_DIR": n.Path(alloc, "alloc"), "NOMAD_TASK_DIR": n.Path(alloc, "main/local"), "NOMAD_SECRETS_DIR": n.Path(alloc, "main/secrets"),
		"NOMAD_META_tier": "group", "NOMAD_META_TIER": "group", "NOMAD_META_dotted.key": "d", "NOMAD_META_my_key": "k",
		"NOMAD_PORT_admin_ui": port, "NOMAD_ALLOC_PORT_admin-ui": port, "NOMAD_HOST_PORT_admin_ui": port,
		"NOMAD_IP_admin_ui": "127.0.0.1", "NOMAD_HOST_IP_admin-ui": "127.0.0.1",
		"NOMAD_ADDR_admin_ui": "127.0.0.1:" + port, "NOMAD_HOST_ADDR_admin-ui": "127.0.0.1:" + port,
		"a.b-c": "main dc1 linux r1", "TZ": "UTC", "PWD": n.Path(alloc, "main"),
	} {
		if env[name] != want {
			t.Errorf("%s is %q, want %q", name, env[name], want)
		}
	}
	for name, pid := range map[string]int{"task": pid, "keeper": n.Keeper()} {
		if environ := operator.Proc(pid, "environ"); pid == 0 || strings.Contains(environ, secret) {
			t.Errorf("the %s, process %d, has the environment %q", name, pid, environ)
		}
	}
	if dir, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd", pid)); dir != n.Path(alloc, "main") {
		t.Errorf("the working directory is %q", dir)
	}
	for _, name := range strings.Fields("alloc/data alloc/logs alloc/tmp main/local main/secrets main/tmp") {
		if info, err := os.Stat(n.Path(alloc, name)); err != nil || !info.IsDir() {
			t.Errorf("%s is no directory: %v", name, err)
		}
	}
}

func TestATaskWithAUserCanWriteInItsDirectoriesAndNotReadTheAgents(t *testing.T) {
	testenv.Require(t, os.Geteuid() == 0, "root, to run a task as another user")
	n := newNode(t)
	n.Boot("").Deploy(operator.Spec{ID: "user", Type: "batch", Group: operator.Once, Task: `user = "nobody"`, Script: `set -e
		touch local/a secrets/a tmp/a ../alloc/data/a ../alloc/tmp/a
		echo $(id -un) $USER $(stat -f -c %T secrets)
		find ${DIR}/data -path ${DIR}/data/alloc -prune -o ! -type d -readable -size +0 -print 2>/dev/null || true`})
	if got, want := n.Output("user"), "nobody nobody tmpfs\n"; got != want {
		t.Errorf("the task says %q, want %q", got, want)
	}
}

func TestUpShowsRotatedOutputOrSaysThatItIsSkipped(t *testing.T) {
	n := newNode(t)
	const count, width = 6000, 1000
	job := operator.Spec{
		ID: "loud", Type: "batch", Group: operator.Once, Task: "logs {\nmax_files = 1\nmax_file_size = 1\n}",
		Script: fmt.Sprintf("head -c %d /dev/zero | tr -c x x | fold -w %d; echo; echo END", count*width, width),
	}
	out, err := n.Command("up", n.File("loud.hcl", job.String())).Output()
	operator.Check(t, err)
	shown := strings.Count(string(out), strings.Repeat("x", width))
	if skipped := strings.Contains(string(out), "skipped"); skipped == (shown == count) || !strings.Contains(string(out), "| END\n") {
		t.Errorf("%d of %d lines are shown, with:\n%s", shown, count, out[max(len(out)-500, 0):])
	}
}

func TestLogsSaysWhereASlowReaderMissedOutput(t *testing.T) {
	n := newNode(t).Boot("")
	n.Deploy(operator.Spec{
		ID: "loud", Type: "batch", Group: operator.Once, Task: "logs {\nmax_files = 1\nmax_file_size = 1\n}",
		Script: "echo BEGIN; until [ -e ${DIR}/go ]; do sleep 0.02; done; head -c 8000000 /dev/zero | tr -c x x | fold -w 1000; echo; echo END",
	})
	follow, warnings := n.Command("logs", "--data-dir", n.DataDir, "-f", "loud"), new(strings.Builder)
	follow.Stderr = warnings
	pipe, err := follow.StdoutPipe()
	operator.Check(t, err)
	operator.Check(t, follow.Start())
	out := bufio.NewReader(pipe)
	first, _ := out.ReadString('\n')
	n.File("go", "")
	n.Dead("loud")
	rest, _ := io.ReadAll(out)
	operator.Check(t, follow.Wait())
	if first != "BEGIN\n" || !strings.HasSuffix(string(rest), "\nEND\n") || !strings.Contains(warnings.String(), "/main has a gap") {
		t.Errorf("got %q, %d more bytes, and the warnings %q", first, len(rest), warnings)
	}
	if result := n.Run("logs", "loud").Expect(0, "^END$"); result.Stderr != "" {
		t.Errorf("what had gone before the reading began gave %q", result.Stderr)
	}
}

func TestUpLeavesNothingAfterSIGINT(t *testing.T) {
	for _, unprivileged := range []bool{false, true} {
		t.Run(fmt.Sprint("unprivileged=", unprivileged), func(t *testing.T) {
			n := newNode(t)
			if unprivileged {
				n.Unprivileged()
			}
			consul := n.UseConsul()
			n.SetKey(consul, "word", "hello")
			job := advertised("web")
			// One child leaves the session and its parent, and the task itself will not stop.
			job.Script = `(setsid sleep 600 &); trap '' INT; cat local/config; sleep 600`
			job.Task += "\nkill_timeout = \"100ms\"\n" + operator.Config("{{ key \"word\" }}\n")
			up := n.Launch(n.Command("up", n.File("web.hcl", job.String())))
			up.Await(`\| hello$`)
			awaitCheck(t, consul, "web", consulapi.HealthPassing)

			up.Signal(os.Interrupt)
			up.Wait().Expect(0)
			if services, err := consul.Client.Agent().Services(); err != nil || len(services) > 0 {
				t.Errorf("Consul still has %v: %v", services, err)
			}
			n.ExpectNothingLeft()
			operator.Check(t, filepath.WalkDir(n.Dir, func(path string, entry fs.DirEntry, err error) error {
				return operator.Want(err == nil && (entry.IsDir() || entry.Name() == "web.hcl"), "it left %s: %v", path, err)
			}))
		})
	}
}
