//go:build linux

package jobs

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

func isolating(t *testing.T) *op.Node {
	t.Parallel()
	testenv.Require(t, os.Geteuid() == 0, "root, for the exec driver")
	return op.New(t)
}

func volume(name string, readOnly bool) string {
	return fmt.Sprintf("volume %[1]q {\ntype = \"host\"\nsource = %[1]q\nread_only = %t\n}\n", name, readOnly)
}

func mount(name string) string {
	return fmt.Sprintf("volume_mount {\nvolume = %[1]q\ndestination = \"/%[1]s\"\n}\n", name)
}

func wantOutput(t *testing.T, n *op.Node, id, want string) {
	t.Helper()
	if got := n.Output(id); got != want {
		t.Errorf("%s has printed %q, want %q", id, got, want)
	}
}

func TestExecIsolatesItsTask(t *testing.T) {
	n := isolating(t).Boot("")
	n.Deploy(op.Spec{ID: "look", Type: "batch", Driver: "exec", Group: op.Once, Script: fmt.Sprintf(`
		id -u
		grep -E '^(NoNewPrivs|CapEff)' /proc/self/status
		awk '$2 == "/usr" { print substr($4, 1, 2) }' /proc/mounts | uniq
		test -e /proc/%d || echo no agent
		test -e ${DIR}/agent.hcl || echo no host files
		echo mine >/local/file && cat /local/file
		readlink /proc/self/ns/mnt /proc/self/ns/pid /proc/self/ns/ipc`, n.Agent.PID())})
	got := n.Output("look")
	const want = "65534\nCapEff:\t0000000000100000\nNoNewPrivs:\t1\nro\nno agent\nno host files\nmine\n"
	op.Check(t, op.Want(strings.HasPrefix(got, want), "the task has printed %q, want first %q", got, want))
	for _, kind := range []string{"mnt", "pid", "ipc"} {
		ours, err := os.Readlink("/proc/self/ns/" + kind)
		op.Check(t, err)
		op.Check(t, op.Want(strings.Contains(got, kind+":[") && !strings.Contains(got, ours), "the task shares %s: %s", ours, got))
	}
}

func TestExecReportsAnOOMKill(t *testing.T) {
	n := isolating(t)
	n.Boot(fmt.Sprintf(`host_volume "app" { path = %q }`, filepath.Dir(n.App)))
	n.Deploy(op.Spec{
		ID: "hungry", Type: "batch", Driver: "exec", Script: "EAT=1 exec /app/app",
		Group: op.Once + volume("app", true), Task: mount("app") + "resources { memory = 32 }",
	})
	job := n.Dead("hungry")
	exit := op.MainTask(job.Allocs[0]).Exit
	op.Check(t, op.Want(job.Failed && exit != nil && exit.OOM, "want an OOM kill; the job is %s", job))
	n.Until("(?i)memory|OOM", "why", "hungry")
	op.Check(t, op.Want(op.MainTask(job.Allocs[0]).OOMAt == 0, "the kill of the main process was taken for a child's"))
}

func TestExecRunsAsRootOnlyWithConsent(t *testing.T) {
	n := isolating(t).Boot("")
	spec := op.Spec{ID: "refused", Type: "batch", Driver: "exec", Script: "id -u", Group: op.Once, Task: `user = "root"`}
	n.Refuses(spec, "exec.allow_root")

	n.Agent.Stop()
	spec.ID = "allowed"
	n.Boot("exec { allow_root = true }").Deploy(spec)
	wantOutput(t, n, "allowed", "0\n")
}

func TestExecRefusesWhereItCannotIsolate(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	n.Unprivileged()
	n.Boot("")
	n.Deploy(op.Spec{ID: "look", Type: "batch", Driver: "exec", Script: "echo ran", Group: op.Once})
	n.Says("look", "cannot isolate tasks unless the agent runs as root")
	job := n.Dead("look")
	op.Check(t, op.Want(job.Failed && n.Stdout(job.Allocs[0]) == "", "the task has run; the job is %s", job))
}

func TestHostVolumes(t *testing.T) {
	n := isolating(t)
	data, assets := filepath.Dir(n.File("volume/keep", "")), filepath.Dir(n.File("assets/logo", "a logo\n"))
	op.Check(t, os.Chmod(data, 0o777))
	op.Check(t, os.Chmod(assets, 0o777))
	n.Boot(fmt.Sprintf("host_volume \"data\" { path = %q }\nhost_volume \"assets\" {\npath = %q\nread_only = true\n}", data, assets))
	n.Deploy(op.Spec{
		ID: "copy", Type: "batch", Driver: "exec", Script: "cp /assets/logo /data/ && (touch /assets/new || echo read-only)",
		Group: op.Once + volume("data", false) + volume("assets", true), Task: mount("data") + mount("assets"),
	})
	wantOutput(t, n, "copy", "read-only\n")

	// Removing the allocation must not reach into the volume.
	_, _, err := n.API.Jobs().Deregister("copy", true, nil)
	op.Check(t, err)
	op.Eventually(t, func() error {
		left, _ := os.ReadDir(filepath.Join(n.DataDir, "alloc"))
		return op.Want(len(left) == 0, "%v is left", left)
	})
	logo, err := os.ReadFile(filepath.Join(data, "logo"))
	op.Check(t, op.Want(string(logo) == "a logo\n", "the volume has %q (%v)", logo, err))

	n.Refuses(op.Spec{ID: "lost", Driver: "exec", Script: "true", Group: volume("photos", false), Task: mount("photos")}, `host volume "photos"`)
}
