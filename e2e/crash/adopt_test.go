//go:build linux

package crash

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
)

const onKey = `{{ key "k" }}`

func TestTasksKeepTheirProcessAndOutput(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	program, err := os.ReadFile(n.Binary)
	op.Check(t, err)
	install := func(release string) {
		// A process of its own writes it, as a file that any child has open cannot be executed.
		cmd := exec.Command("sh", "-c", "cat >runtime.new && chmod +x runtime.new && mv runtime.new runtime")
		cmd.Dir, cmd.Stdin = n.Dir, bytes.NewReader(append(program, release...))
		op.Check(t, cmd.Run())
	}
	install("1")
	n.Binary = filepath.Join(n.Dir, "runtime")
	n.Boot("").Deploy(op.Spec{ID: "web", Task: op.Ticking + op.Config("steady")})
	web := n.Serves("web", 1, "steady")[0]

	for _, end := range []func(){
		func() { n.Agent.Stop().Expect(0) },
		func() { n.Agent.Kill() },
		func() {
			install("2")
			// The old agent starts a helper although its file is gone.
			n.Kill(n.Keeper(), syscall.SIGKILL)
			n.Counts(web)
			n.Agent.Stop().Expect(0)
		},
	} {
		end()
		n.Counts(web)
		n.Again()
		n.Undisturbed(web)
		n.Counts(web)
	}
	if signals := n.Read(web, "alloc/logs/main.stderr.0"); signals != "" {
		t.Errorf("the task was signalled: %s", signals)
	}
	n.Deploy(op.Spec{ID: "new", Task: op.Config("on the old keeper")})
	n.Serves("new", 1, "on the old keeper")
	n.Stop("web")
	op.Check(t, op.Want(!op.Alive(op.MainTask(web).PID), "the adopted task outlives its job"))
}

func TestAnExitWhileTheAgentIsAwayIsLearnt(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("")
	n.Deploy(op.Spec{ID: "batch", Type: "batch", Group: op.Once, Task: op.Config("up")})
	batch := n.Serves("batch", 1, "up")[0]
	n.Agent.Kill()
	n.Kill(op.MainTask(batch).PID, syscall.SIGUSR1)
	n.Again()
	job := n.Dead("batch")
	if exit := op.MainTask(job.Allocs[0]).Exit; !job.Failed || exit == nil || *exit != (messages.Exit{Code: 7}) {
		t.Errorf("want a failure with exit code 7; the job is %s", job)
	}
}

func TestAdoptionNeedsNeitherConsulNorVault(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	consul, vault := n.UseConsul(), testenv.StartVault(t, testenv.VaultOptions{})
	n.SetKey(consul, "k", "one")
	op.Check(t, vault.Client.Sys().PutPolicy("read", `path "secret/*" { capabilities = ["read"] }`))
	_, err := vault.Client.KVv2("secret").Put(t.Context(), "db", map[string]any{"word": "sesame"})
	op.Check(t, err)
	n.Boot(fmt.Sprintf("vault {\naddress = %q\ntoken = %q\n}", vault.Addr, vault.Token))
	n.Deploy(op.Spec{ID: "web", Task: op.Ticking + op.Config(onKey+` {{ with secret "secret/data/db" }}{{ .Data.data.word }}{{ end }}`) + `
		vault { policies = ["read"] }
		service {
			name = "web"
			port = "http"
		}`})
	web := n.Serves("web", 1, "one sesame")[0]

	n.Agent.Kill()
	consul.Stop()
	vault.Stop()
	n.Again()
	n.Says("web", `"Type":"Adopted"`)
	op.Eventually(t, func() error { return op.Want(n.Health().Consul != "", "the agent does not say that Consul is down") })
	n.Counts(web)
	n.Undisturbed(web)

	// The secret is still known, with Vault gone for good.
	consul.Start()
	n.SetKey(consul, "k", "two")
	n.Serves("web", 1, "two sesame")
	op.Eventually(t, func() error {
		services, err := consul.Client.Agent().Services()
		return op.Want(len(services) == 1, "the services are %v (%v)", services, err)
	})
}

func TestATemplateChangeOutlivesTheAgent(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	consul := n.UseConsul()
	n.SetKey(consul, "k", "one")
	n.Boot("")
	// The app reads its file only when told to, so its answer shows what was delivered.
	const splay = `splay = "2s"`
	modes := map[string]string{
		"restart": `change_mode = "restart"`,
		"signal":  "change_mode = \"signal\"\nchange_signal = \"SIGHUP\"",
		"script": `change_mode = "script"
			change_script {
				command = "/bin/sh"
				args    = ["-c", "kill -HUP $(cat ${DIR}/pid)"]
			}`,
	}
	for id, mode := range modes {
		n.Deploy(op.Spec{ID: id, Task: op.Config(onKey, mode, splay)})
	}
	script, signal := n.Serves("script", 1, "one")[0], n.Serves("signal", 1, "one")[0]
	restart := n.Serves("restart", 1, "one")[0]
	n.File("pid", fmt.Sprint(op.MainTask(script).PID))
	deliver := func(value string) {
		n.Again()
		for id := range modes {
			n.Serves(id, 1, value)
		}
		n.Undisturbed(script, signal)
	}

	// The files are written, and the splay is passing.
	n.SetKey(consul, "k", "two")
	op.Eventually(t, func() error {
		files := n.Read(script, "main/local/config") + n.Read(signal, "main/local/config") + n.Read(restart, "main/local/config")
		return op.Want(files == "twotwotwo", "the files hold %q", files)
	})
	n.Agent.Kill()
	deliver("two")

	n.Agent.Kill()
	n.SetKey(consul, "k", "three")
	deliver("three")
}

func TestAReusedProcessIDIsLeftAlone(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("")
	n.Deploy(op.Spec{ID: "web", Group: op.Persistent, Task: op.Config("up")})
	was := op.MainTask(n.Serves("web", 1, "up")[0]).PID
	n.Agent.Kill()
	n.Kill(n.Keeper(), syscall.SIGKILL)
	n.Kill(was, syscall.SIGKILL)

	// No test can choose a process id, so the keeper's record gets that of a bystander.
	bystander := exec.Command("sleep", "600")
	bystander.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	other := n.Launch(bystander)
	records, _ := filepath.Glob(filepath.Join(n.DataDir, "keeper", "held", "*.run"))
	op.Check(t, op.Want(len(records) == 1, "the keeper's records are %q", records))
	record, err := os.ReadFile(records[0])
	op.Check(t, err)
	changed := strings.ReplaceAll(string(record), fmt.Sprintf(`"PID":%d,`, was), fmt.Sprintf(`"PID":%d,`, other.PID()))
	op.Check(t, op.Want(changed != string(record), "no process id in %s", record))
	op.Check(t, os.WriteFile(records[0], []byte(changed), 0o600))

	n.Again()
	n.Serves("web", 1, "up")
	n.Says("web", "exit status unknown")
	n.Stop("web")
	op.Check(t, op.Want(op.Alive(other.PID()), "the agent has ended a process that is not its own"))
}

func TestASecondAgentIsRefused(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("")
	n.Deploy(op.Spec{ID: "web"})
	web := n.Running("web", 1)
	n.Run("agent").Expect(1, "another node is using it", "use another data directory")
	n.Undisturbed(web...) // which needs the first one's socket
}
