//go:build linux

package crash

import (
	"os"
	"path/filepath"
	"testing"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

// A script stands in for systemctl here. The tests of e2e/machine have the real one.
func TestAShutdownStopsTasksAndKeepsTheirJobs(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	systemd := func(state string) {
		op.Check(t, os.MkdirAll(filepath.Join(n.Dir, "bin"), 0o755))
		op.Check(t, testenv.WriteProgram(filepath.Join(n.Dir, "bin/systemctl"), []byte("#!/bin/sh\necho "+state+"\nexit 1\n")))
	}
	systemd("degraded")
	n.Setenv("PATH", filepath.Join(n.Dir, "bin")+":"+os.Getenv("PATH"))
	n.Setenv("NOTIFY_SOCKET", filepath.Join(n.Dir, "notify"))
	noted := func(want string) {
		t.Helper()
		op.Eventually(t, func() error {
			got, _ := os.ReadFile(filepath.Join(n.Dir, "notes"))
			return op.Want(string(got) == want, "the task has noted %q, want %q", got, want)
		})
	}
	n.Run("suspend").Expect(0, "no task is running")
	n.Boot("").Deploy(op.Spec{
		ID: "web", Group: op.Once, Task: "kill_signal = \"SIGUSR1\"\nkill_timeout = \"1m\"",
		Script: "trap 'echo down >>${DIR}/notes; exit' USR1; echo up >>${DIR}/notes; sleep 600 & wait",
	})
	web := n.Running("web", 1)[0]
	noted("up\n")
	n.Run("suspend").Expect(1, "stop the agent first")
	n.Agent.Stop().Expect(0, "its tasks go on")
	n.Again()
	n.Undisturbed(web)

	systemd("stopping")
	n.Agent.Stop().Expect(0)
	n.Run("suspend").Expect(0, "no task is running")
	noted("up\ndown\n")
	n.Again()
	noted("up\ndown\nup\n")

	n.Agent.Kill()
	n.Must("suspend")
	noted("up\ndown\nup\ndown\n")
	op.Check(t, op.Want(len(n.Processes()) == 0, "these are left: %v", n.Processes()))
	n.Again()
	noted("up\ndown\nup\ndown\nup\n")
	n.Stop("web")
}
