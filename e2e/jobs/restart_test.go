//go:build linux

package jobs

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestNoTaskIsStoppedWhileTheAllocationsAreReadOnly(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) { // for a mount namespace of its own
		return
	}
	const replicas = 10
	version := func(name string) op.Spec {
		return op.Spec{
			ID: "web", Group: op.Once + "count = 10\nupdate { max_parallel = 0 }", Script: "echo " + name + " $(cat secrets/k); exec sleep 600",
			Task: "template {\ndata = \"{{ key \\\"k\\\" }}\"\ndestination = \"secrets/k\"\nsplay = \"0s\"\n}",
		}
	}
	n := op.New(t)
	consul := n.UseConsul()
	n.SetKey(consul, "k", "one")
	n.Boot("").Deploy(version("v1"))
	before := n.Running("web", replicas)

	// The secrets directories below it stay writable, so the render succeeds.
	dir := filepath.Join(n.DataDir, "alloc")
	op.Check(t, unix.Mount(dir, dir, "", unix.MS_BIND|unix.MS_REC, ""))
	op.Check(t, unix.Mount("", dir, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	n.SetKey(consul, "k", "two")
	n.Await("web", "each task waiting, or one that has stopped", func(j op.Job) bool {
		return !j.Runs(replicas) || !slices.ContainsFunc(j.Live(), func(a api.Alloc) bool { return op.MainTask(a).Waiting == "" })
	})
	n.Until("it keeps running, since it could not start again: .*read-only file system", "why", "web")
	n.Deploy(version("v2"))
	n.Until("the node could not start its new version: .*read-only file system", "why", "web")
	n.Undisturbed(before...)

	op.Check(t, unix.Unmount(dir, unix.MNT_DETACH))
	n.Await("web", "the new version with the new value", func(j op.Job) bool {
		return j.Runs(replicas) && !slices.ContainsFunc(j.Live(), func(a api.Alloc) bool { return n.Stdout(a) != "v2 two\n" })
	})
}

func TestARestartBringsBackTheProgramThatItNeeds(t *testing.T) {
	t.Parallel()
	const script = "#!/bin/sh\nrm local/run.sh\nexec sleep 600\n"
	n := op.New(t).Boot("")
	n.Submit(fmt.Sprintf(`job "rendered" {
		task "main" {
			driver = "raw_exec"
			config { command = "local/run.sh" }
			template {
				data        = %q
				destination = "local/run.sh"
				perms       = "755"
			}
		}
	}`, script))
	n.Submit(`job "built" {
		group "g" {
			task "build" {
				driver = "raw_exec"
				lifecycle { hook = "prestart" }
				` + op.Shell(`printf '#!/bin/sh\nrm alloc/run.sh\nexec sleep 600\n' > alloc/run.sh; chmod +x alloc/run.sh`) + `
			}
			task "main" {
				driver = "raw_exec"
				config { command = "${NOMAD_ALLOC_DIR}/run.sh" }
			}
		}
	}`)
	for job, program := range map[string]string{"rendered": "main/local/run.sh", "built": "alloc/run.sh"} {
		alloc := n.Running(job, 1)[0]
		testenv.Eventually(t, "the program to delete itself", func() bool { return n.Read(alloc, program) == "" })
	}
	n.Must("restart", "--timeout", "30s", "rendered/main")
	n.Must("restart", "--timeout", "30s", "--all-tasks", "built")
}
