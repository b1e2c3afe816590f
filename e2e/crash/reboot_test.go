//go:build linux

package crash

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestAfterARebootPrestartTasksRunFirst(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) {
		return
	}
	n := op.New(t).Boot("")
	n.Deploy(op.Spec{
		ID: "web", Script: "echo main $(cat secrets/word) >>${DIR}/order; exec sleep 600",
		Task: `service {
			name     = "web"
			provider = "nomad"
		}
		template {
			data        = "sesame"
			destination = "secrets/word"
		}`,
		Group: op.Once + `task "init" {
			driver = "raw_exec"
			lifecycle { hook = "prestart" }
			` + op.Shell("sleep 0.3; echo prestart >>${DIR}/order") + `
		}`,
	})
	n.Deploy(op.Spec{ID: "client", Job: `meta { troupe_wait_for = "web" }`, Script: "exec sleep 600"})
	n.Deploy(op.Spec{ID: "done", Type: "batch", Script: "echo once"})
	n.Deploy(op.Spec{ID: "stopped"})
	n.Stop("stopped")
	n.Dead("done")
	const boot = "prestart\nmain sesame\n"
	awaitOrder := func(want string) {
		op.Eventually(t, func() error {
			got, _ := os.ReadFile(filepath.Join(n.Dir, "order"))
			return op.Want(string(got) == want, "the tasks wrote %q, want %q", got, want)
		})
	}
	awaitOrder(boot)
	was := n.Running("web", 1)[0]

	reboot(t, n, op.MainTask(was).PID, op.MainTask(n.Running("client", 1)[0]).PID)
	n.Again()
	awaitOrder(boot + boot)
	if is := n.Running("web", 1)[0]; is.ID != was.ID {
		t.Errorf("the reboot has used up the one try of allocation %s", was.ID)
	}
	if web, client := op.MainTask(n.Running("web", 1)[0]), op.MainTask(n.Running("client", 1)[0]); client.StartedAt < web.StartedAt {
		t.Errorf("the client has started %s before the service that it waits for", web.StartedAt.Sub(client.StartedAt))
	}
	n.Stop("client")
	if got := n.Output("done"); got != "once\n" {
		t.Errorf("the finished batch job has printed %q", got)
	}
	n.Dead("stopped")
	n.Stop("web")
}

// reboot takes away what the kernel would, and gives this mount namespace another boot id.
func reboot(t *testing.T, n *op.Node, tasks ...int) {
	groups := ""
	n.Agent.Kill()
	n.Kill(n.Keeper(), syscall.SIGKILL)
	for _, task := range tasks {
		groups += op.Proc(task, "cgroup")
		n.Kill(task, syscall.SIGKILL)
	}
	for line := range strings.Lines(groups) {
		if _, path, _ := strings.Cut(strings.TrimSpace(line), ":/"); strings.HasPrefix(filepath.Base(path), "troupe-") {
			dirs, _ := filepath.Glob("/sys/fs/cgroup/*/" + path)
			for _, dir := range append(dirs, "/sys/fs/cgroup/"+path) {
				_ = syscall.Rmdir(dir) // it is in one of these
			}
		}
	}
	for _, point := range slices.Backward(slices.Sorted(slices.Values(n.Mounts()))) {
		op.Check(t, syscall.Unmount(point, syscall.MNT_DETACH))
	}
	id := n.File("boot_id", "00000000-0000-4000-8000-000000000002\n")
	op.Check(t, syscall.Mount(id, "/proc/sys/kernel/random/boot_id", "", syscall.MS_BIND, ""))
}
