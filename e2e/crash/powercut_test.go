//go:build linux

package crash

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
)

// The data directory is on a disk image. A copy of the image has only what was flushed, as the disk has after a power cut.
func TestAPowerCutLeavesWrittenFilesWholeAndTheStoreInStep(t *testing.T) {
	t.Parallel()
	_, err := os.Stat("/dev/loop-control")
	testenv.Require(t, err == nil, "loop devices")
	if !testenv.InNetns(t) {
		return
	}
	n := op.New(t)
	n.NoReplay = true // the disk is gone by then
	run := func(args ...string) {
		t.Helper()
		if out, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%q: %v: %s", args, err, out)
		}
	}
	disk, afterCut := n.File("disk", ""), filepath.Join(n.Dir, "after-cut")
	op.Check(t, os.Mkdir(n.DataDir, 0o755))
	run("mkfs.ext4", "-q", disk, "32M")
	run("mount", "-o", "loop,commit=600,noauto_da_alloc", disk, n.DataDir)
	consul := n.UseConsul()
	n.SetKey(consul, "k", "one")
	n.Boot("")
	// This leaves free pages in the store. One that has to grow flushes much else with it.
	n.Deploy(op.Spec{ID: "large", Type: "batch", Job: "parameterized {}", Script: strings.Repeat("x", 100_000)})
	n.Must("stop", "--purge", "large")
	n.Deploy(op.Spec{ID: "purged", Type: "batch", Script: "true"})
	n.Dead("purged")
	n.Deploy(op.Spec{ID: "web", Task: op.Config(`{{ key "k" }}`, `splay = "0s"`)})
	n.Serves("web", 1, "one")
	n.SetKey(consul, "k", "two")
	web := n.Serves("web", 1, "two")[0]
	n.Deploy(op.Spec{
		ID: "work", Type: "batch", Job: "parameterized {}", Task: `dispatch_payload { file = "in" }`,
		Script: "until [ -e ${DIR}/go ]; do sleep 0.1; done; cat local/in",
	})
	child, _, err := n.API.Jobs().Dispatch("work", nil, []byte("cargo"), "", nil)
	op.Check(t, err)
	work := n.Running(child.DispatchedJobID, 1)[0]
	n.Must("stop", "--purge", "purged")
	op.Eventually(t, func() error {
		_, err := n.Job("purged")
		return op.Want(err != nil, "the job is still there")
	})
	n.Deploy(op.Spec{ID: "last", Type: "batch", Job: "parameterized {}"}) // It returns once all before it is in the store.

	n.Agent.Kill()
	run("cp", "--sparse=always", disk, afterCut)
	consul.Stop()
	reboot(t, n, op.MainTask(web).PID, op.MainTask(work).PID)
	run("mount", "-o", "loop", afterCut, n.DataDir)
	t.Cleanup(func() { _ = syscall.Unmount(n.DataDir, syscall.MNT_DETACH) })
	n.File("go", "")
	n.Again()
	if got := n.Output(child.DispatchedJobID); got != "cargo" {
		t.Errorf("the payload is %q", got)
	}
	n.Serves("web", 1, "two")
}
