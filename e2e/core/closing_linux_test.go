package core_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/test/testenv"
)

func readsAs(id uint32, path string) bool {
	cmd := exec.Command("sh", "-c", `: <"$0"`, path)
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: id, Gid: id}}
	return cmd.Run() == nil
}

func TestAnUpgradeClosesAllocationsAndConfinesTheNextStartUnderTheOldKeeper(t *testing.T) {
	testenv.Require(t, os.Geteuid() == 0, "root, for tasks of other users")
	testenv.Binary(t, "setpriv")
	n := newNode(t)
	n.NoReplay = true // only the release can replay its part of the journal
	current := n.Binary
	n.Binary = buildRelease(t, n.Dir)
	n.Setenv("AGENT_ONLY", "inherited")
	const counts = `i=0; while ls $NOMAD_ALLOC_DIR/data; do echo $((i+=1)); sleep 0.1; done`
	n.Boot("").Deploy(operator.Spec{ID: "finished", Type: "batch", Script: "echo done"})
	n.Deploy(operator.Spec{ID: "user", Script: counts, Task: `user = "www-data"`})
	n.Deploy(operator.Spec{ID: "reads", Script: counts, Task: `
		env { HAIRPIN = "${attr.nomad.bridge.hairpin_mode}" }
		template {
			data        = "<{{ env \"AGENT_ONLY\" }}|{{ env \"attr.nomad.bridge.hairpin_mode\" }}|{{ env \"HAIRPIN\" | len }}>"
			destination = "local/f"
			splay       = "0s"
		}`})
	n.Deploy(operator.Spec{ID: "drops", Script: "exec setpriv --reuid 4243 --regid 4243 --clear-groups sh -c '" + counts + "'"})
	n.Deploy(operator.Spec{ID: "isolated", Driver: "exec", Script: counts})
	n.Deploy(operator.Spec{ID: "ends", Type: "batch", Driver: "exec", Group: operator.Once, Script: "until [ -e /local/end ]; do sleep 0.1; done; exit 7"})
	running := []api.Alloc{n.Running("user", 1)[0], n.Running("drops", 1)[0], n.Running("isolated", 1)[0], n.Running("reads", 1)[0]}
	finished, ends, keeper := n.Dead("finished").Allocs[0], n.Running("ends", 1)[0], n.Keeper()
	for _, alloc := range running {
		n.Counts(alloc)
	}
	n.Agent.Stop().Expect(0)

	n.Binary = current
	n.Boot("")
	for _, alloc := range append(running, finished) {
		if log := n.Path(alloc, "alloc/logs/main.stdout.0"); readsAs(4242, log) || readsAs(65534, log) {
			t.Errorf("another user reads the log of %s", alloc.Placement.Job.ID)
		}
	}
	for _, alloc := range running {
		n.Counts(alloc)
		n.Counts(alloc)
	}
	n.Undisturbed(running...)
	if text := n.Read(running[3], "main/local/f"); text != "<inherited||33>" {
		t.Errorf("the template of a running task has become %q", text)
	}
	n.Must("restart", string(running[3].ID))
	operator.Eventually(t, func() error {
		text := n.Read(running[3], "main/local/f")
		return operator.Want(text == "<|true|4>", "the template of the next run is %q", text)
	})

	n.Must("stop", string(running[1].ID))
	n.Counts(n.Await("drops", "a replacement", func(j operator.Job) bool { return j.Runs(1) && j.Live()[0].ID != running[1].ID }).Live()[0])

	n.Must("restart", string(running[2].ID))
	confined := n.Await("isolated", "a new process", func(j operator.Job) bool {
		return j.Runs(1) && operator.MainTask(j.Live()[0]).PID != operator.MainTask(running[2]).PID
	}).Live()[0]
	pid := operator.MainTask(confined).PID
	if !strings.Contains(operator.Proc(pid, "status"), "Seccomp:\t2") || readsAs(65534, fmt.Sprintf("/proc/%d/environ", pid)) {
		t.Errorf("the restarted task is not confined:\n%s", operator.Proc(pid, "status"))
	}
	n.Agent.Kill()
	n.Again()
	n.Undisturbed(confined)
	n.Run("exec", "isolated", "grep", "Seccomp:", "/proc/self/status").Expect(0, "2")

	// The old keeper is still the parent of its tasks, and so knows how they end.
	operator.Check(t, os.WriteFile(n.Path(ends, "main/local/end"), nil, 0o644))
	if exit := operator.MainTask(n.Dead("ends").Allocs[0]).Exit; exit == nil || exit.Code != 7 || !operator.Alive(keeper) {
		t.Errorf("the exit is %+v", exit)
	}
	n.Agent.Stop().Expect(0)
	n.Must("suspend")
	operator.Eventually(t, func() error { return operator.Want(len(n.Processes()) == 0, "%v are left", n.Processes()) })
}
