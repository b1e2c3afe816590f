//go:build linux

package faults

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/test/testenv"
)

// notes adds a line to its sticky data when it starts, and another when it is asked to stop.
func notes(version int) op.Spec {
	return op.Spec{
		ID: "notes", Group: "ephemeral_disk { sticky = true }\nupdate { max_parallel = 0 }\n" + op.Persistent,
		Script: fmt.Sprintf("trap 'echo stop >> alloc/data/db; exit' INT; echo v%d >> alloc/data/db; while :; do sleep 0.1; done", version),
	}
}

func awaitNotes(t *testing.T, n *op.Node, want string) api.Alloc {
	t.Helper()
	return n.Await("notes", "the data "+want, func(j op.Job) bool {
		return j.Runs(1) && n.Read(j.Live()[0], "alloc/data/db") == want
	}).Live()[0]
}

func storePath(n *op.Node) string { return filepath.Join(n.DataDir, "state.db") }

// backUp stops the agent for as long as it takes to copy the store. restore needs it stopped again.
func backUp(t *testing.T, n *op.Node) (restore func()) {
	t.Helper()
	n.Agent.Stop()
	backup, err := os.ReadFile(storePath(n))
	op.Check(t, err)
	n.Again()
	return func() { op.Check(t, os.WriteFile(storePath(n), backup, 0o600)) }
}

func describeFiles(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	op.Check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			files[path] = fmt.Sprint(info.Mode(), info.Size(), info.ModTime())
		}
		return err
	}))
	return files
}

// refuses requires that neither the agent nor up starts, and that they change no file.
func refuses(t *testing.T, n *op.Node, patterns ...string) {
	t.Helper()
	before := describeFiles(t, n.DataDir)
	for _, args := range [][]string{{"agent"}, {"up", n.File("job.hcl", notes(9).String())}} {
		refused := n.Start(args...)
		refused.Await("--start-afresh|is ready|Started")
		if !strings.Contains(refused.Output(), "--start-afresh") {
			t.Fatalf("%s has started: %s", args[0], refused.Output())
		}
		refused.Wait().Expect(1, patterns...)
	}
	if after := describeFiles(t, n.DataDir); !maps.Equal(before, after) {
		t.Fatalf("a refused start has changed the files from\n%v\nto\n%v", before, after)
	}
}

func setAside(t *testing.T, n *op.Node, name string) string {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(n.DataDir, "set-aside", "*", name))
	op.Check(t, op.Want(len(paths) == 1, "want one %s set aside, got %q", name, paths))
	text, err := os.ReadFile(paths[0])
	op.Check(t, err)
	return string(text)
}

func TestALostStoreIsRefusedAndAFreshStartKeepsTheData(t *testing.T) {
	t.Parallel()
	for found, lose := range map[string]func(*testing.T, *op.Node) error{
		"is missing":  func(_ *testing.T, n *op.Node) error { return os.Remove(storePath(n)) },
		"it is empty": func(_ *testing.T, n *op.Node) error { return os.Truncate(storePath(n), 0) },
		"another node": func(t *testing.T, n *op.Node) error {
			other := op.New(t).Boot("")
			other.Deploy(op.Spec{ID: "foreign", Type: "batch", Job: "parameterized {}"})
			other.Agent.Stop()
			return os.Rename(storePath(other), storePath(n))
		},
	} {
		t.Run(found, func(t *testing.T) {
			t.Parallel()
			n := op.New(t).Boot("")
			n.Deploy(notes(1))
			first := awaitNotes(t, n, "v1\n")
			pid := op.MainTask(first).PID
			n.Agent.Stop()
			op.Check(t, lose(t, n))
			refuses(t, n, "state.db", found)
			op.Check(t, op.Want(op.Alive(pid), "the refusal has ended the task"))

			fresh := n.Harness.Agent("--start-afresh")
			fresh.Await("moved.*set-aside")
			op.Check(t, op.Want(!op.Alive(pid), "the task runs on, and no job has it"))
			if jobs, _, err := n.API.Jobs().List(nil); err != nil || len(jobs) > 0 {
				t.Errorf("a fresh start has the jobs %v (%v)", jobs, err)
			}
			if found != "is missing" {
				setAside(t, n, "state.db")
			}
			fresh.Stop()
			n.Again()
			n.Deploy(notes(2))
			awaitNotes(t, n, "v2\n")
			if data := setAside(t, n, string(first.ID)+"/alloc/data/db"); data != "v1\nstop\n" {
				t.Errorf("the data that was set aside is %q", data)
			}
		})
	}
}

func TestALostStoreIsRefusedWhateverIsLeftOfAnAllocationsDirectory(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		removed string
		running bool
	}{"running, with no alloc": {"alloc", true}, "running, with nothing": {".", true}, "stopped, with no alloc": {"alloc", false}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := op.New(t).Boot("")
			n.Deploy(op.Spec{ID: "web", Script: "exec sleep 600"})
			alloc := n.Running("web", 1)[0]
			if !c.running {
				n.Stop("web")
			}
			n.Agent.Stop()
			if c.removed == "." {
				_ = syscall.Unmount(n.Path(alloc, "main/secrets"), syscall.MNT_DETACH) // Only root has it mounted.
			}
			op.Check(t, os.RemoveAll(n.Path(alloc, c.removed)))
			op.Check(t, os.Remove(storePath(n)))
			refuses(t, n, "is missing", string(alloc.ID))
			op.Check(t, op.Want(op.Alive(op.MainTask(alloc).PID) == c.running, "the refusal has ended the task"))

			n.Harness.Agent("--start-afresh").Stop()
			op.Check(t, op.Want(!op.Alive(op.MainTask(alloc).PID), "the task runs on, and no job has it"))
			n.Again()
		})
	}
}

func TestSuspendStopsTheTasksOfAStoreThatIsRefusedAndKeepsAllElse(t *testing.T) {
	t.Parallel()
	for _, older := range []bool{false, true} {
		t.Run(fmt.Sprint("older=", older), func(t *testing.T) {
			t.Parallel()
			n := op.New(t).Boot("")
			n.Deploy(notes(1))
			known := awaitNotes(t, n, "v1\n")
			restoreOlder := backUp(t, n)
			n.Deploy(op.Spec{ID: "later", Script: "exec sleep 600"})
			later := n.Running("later", 1)[0]
			restoreLatest := backUp(t, n)
			n.Agent.Stop()
			if restoreOlder(); !older {
				op.Check(t, os.Remove(storePath(n)))
			}

			before := describeFiles(t, n.DataDir)
			n.Run("suspend").Expect(0, "state.db")
			op.Check(t, op.Want(!op.Alive(op.MainTask(known).PID) && !op.Alive(op.MainTask(later).PID), "a task runs on"))
			op.Check(t, op.Want(n.Read(known, "alloc/data/db") == "v1\nstop\n", "the task was not asked to stop"))
			after := describeFiles(t, n.DataDir)
			for _, files := range []map[string]string{before, after} {
				maps.DeleteFunc(files, func(path, _ string) bool {
					return strings.Contains(path, "/keeper") || strings.Contains(path, "/alloc/logs/") || strings.HasSuffix(path, "/data/db")
				})
			}
			op.Check(t, op.Want(maps.Equal(before, after), "the files have changed from\n%v\nto\n%v", before, after))
			refuses(t, n, string(later.ID))

			restoreLatest()
			n.Again()
			awaitNotes(t, n, "v1\nstop\nv1\n")
		})
	}
}

func TestAStoreOlderThanAnUpdateIsRefusedAndKeepsItsJobsInAFreshStart(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	consul := n.UseConsul()
	n.Boot("")
	n.Deploy(notes(1))
	n.Deploy(op.Spec{ID: "bystander"})
	awaitNotes(t, n, "v1\n")
	bystander := n.Running("bystander", 1)[0]
	restore := backUp(t, n)
	n.Deploy(notes(2))
	newer := awaitNotes(t, n, "v1\nstop\nv2\n")
	n.Deploy(op.Spec{ID: "later", Group: `service { name = "later" }`})
	awaitServices(t, consul, 1)
	n.Agent.Stop()
	restore()
	refuses(t, n, "is older than", string(newer.ID))

	n.Harness.Agent("--start-afresh")
	n.Undisturbed(bystander)
	older := awaitNotes(t, n, "v1\n")
	awaitServices(t, consul, 0)

	// The data comes back as the manual says.
	n.Stop("notes")
	op.Check(t, os.WriteFile(n.Path(older, "alloc/data/db"), []byte(setAside(t, n, string(newer.ID)+"/alloc/data/db")), 0o644))
	n.Deploy(notes(3))
	awaitNotes(t, n, "v1\nstop\nv2\nstop\nv3\n")
}

func TestAStoreOlderThanARestartIsRefusedAndNeverRunsATaskTwice(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("")
	n.Deploy(notes(1))
	awaitNotes(t, n, "v1\n")
	restore := backUp(t, n)
	n.Must("restart", "notes")
	awaitNotes(t, n, "v1\nstop\nv1\n")
	n.Must("restart", "notes")
	later := awaitNotes(t, n, "v1\nstop\nv1\nstop\nv1\n")
	n.Agent.Stop()
	restore()
	refuses(t, n, "is older than", `task "main" of allocation `+string(later.ID)+" has had run 3")

	fresh := n.Harness.Agent("--start-afresh")
	awaitNotes(t, n, "v1\nstop\nv1\nstop\nv1\nstop\nv1\n")
	fresh.Stop()
	n.Again()
}

func TestACurrentBackupAndStrayFilesKeepNoAgentFromStarting(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("")
	n.Deploy(notes(1))
	alloc := awaitNotes(t, n, "v1\n")
	restore := backUp(t, n)
	n.Undisturbed(alloc)
	n.Agent.Stop()
	restore()
	strays := []string{"lost+found/#12/secrets/key", "backup/db", string(alloc.ID) + ".bak/alloc/data/db", "notes.txt"}
	for _, name := range strays {
		n.File("data/alloc/"+name, "mine")
	}
	n.Again()
	n.Undisturbed(alloc)
	n.Must("stop", "--purge", "notes")
	n.Agent.Stop()
	op.Check(t, os.Remove(storePath(n))) // with no allocation left, nothing is at stake
	n.Again()
	n.Agent.Await("state file is missing")
	n.Agent.Stop()
	for _, name := range strays {
		_, err := os.Stat(filepath.Join(n.DataDir, "alloc", name))
		op.Check(t, err)
	}
}

func TestAFreshStartLeavesARunningAgentAloneWhoseStoreWasDeleted(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("")
	n.Deploy(notes(1))
	alloc := awaitNotes(t, n, "v1\n")
	op.Check(t, os.Remove(storePath(n)))
	n.Run("agent", "--start-afresh").Expect(1, "another node is using it")
	n.Undisturbed(alloc)
}

func freshStartOnOwnDisk(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	allocs := filepath.Join(n.DataDir, "alloc")
	op.Check(t, os.MkdirAll(allocs, 0o755))
	op.Check(t, syscall.Mount("tmpfs", allocs, "tmpfs", 0, "size=8m,mode=755"))
	n.Boot("").Deploy(notes(1))
	alloc := awaitNotes(t, n, "v1\n")
	n.Agent.Stop()
	op.Check(t, os.Remove(storePath(n)))
	n.Harness.Agent("--start-afresh").Stop()
	n.Again()
	moved, _ := filepath.Glob(filepath.Join(allocs, "set-aside.*", string(alloc.ID), "alloc/data/db"))
	op.Check(t, op.Want(len(moved) == 1, "what was set aside is %q", moved))
}

func awaitServices(t *testing.T, consul *testenv.Consul, want int) {
	t.Helper()
	op.Eventually(t, func() error {
		services, err := consul.Client.Agent().Services()
		return op.Want(err == nil && len(services) == want, "Consul has %v (%v), want %d", services, err, want)
	})
}
