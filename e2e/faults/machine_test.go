//go:build linux

package faults

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
)

// These share their namespaces, as each process builds the program anew.
func TestInNamespaces(t *testing.T) {
	t.Parallel()
	if testenv.InNetns(t) {
		t.Run("a full disk", fullDisk)
		t.Run("a fresh start with the allocations on their own disk", freshStartOnOwnDisk)
		t.Run("a read-only disk", readOnlyDisk)
		t.Run("Docker restarts", dockerRestarts)
		t.Run("a deep directory is purged", deepPurge)
	}
}

// onSmallDisk puts the data directory on a file system of its own.
func onSmallDisk(t *testing.T) *op.Node {
	t.Parallel()
	n := op.New(t)
	n.NoReplay = true // the disk is gone by then
	op.Check(t, os.Mkdir(n.DataDir, 0o755))
	op.Check(t, syscall.Mount("tmpfs", n.DataDir, "tmpfs", 0, "size=8m,mode=755"))
	return n
}

func fullDisk(t *testing.T) {
	const cause = "no space left on device"
	n := onSmallDisk(t)
	consul, web := withFollower(n)
	n.Deploy(op.Spec{ID: "loud", Group: op.Once, Script: "until [ -e ${DIR}/go ]; do sleep 0.1; done; seq 100000; touch ${DIR}/said; until [ ! -e ${DIR}/go ]; do sleep 0.1; done; echo again; exec sleep 600"})
	n.Deploy(op.Spec{ID: "unwanted"})
	loud, unwanted := n.Running("loud", 1)[0], n.Running("unwanted", 1)[0]

	filler := filepath.Join(n.DataDir, "filler")
	if err := os.WriteFile(filler, make([]byte, 8<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk gives %v", err)
	}
	// A task that prints more than its pipe holds is not held up.
	signal := n.File("go", "")
	op.Eventually(t, func() error { _, err := os.Stat(filepath.Join(n.Dir, "said")); return err })
	n.SetKey(consul, "k", "two")
	n.Says("web", cause)

	// The store has spare pages, which this job does not fit in.
	big := follower("big")
	big.Job = "meta { a = \"" + strings.Repeat("x", 100<<10) + "\" }"
	n.Refuses(big, cause)
	n.Run("why", "big").Expect(0, "the store.*"+cause)
	health := n.Health()
	op.Check(t, op.Want(!health.OK && strings.Contains(health.Store, cause), "the agent's health is %+v", health))
	_, _, _ = n.API.Jobs().Deregister("unwanted", false, nil) // it says that this is not on disk
	op.Eventually(t, func() error {
		return op.Want(!op.Alive(op.MainTask(unwanted).PID), "a full disk keeps a task from stopping")
	})
	n.Undisturbed(web, loud)

	op.Check(t, os.Remove(filler))
	op.Check(t, os.Remove(signal))
	n.Serves("web", 1, "two")
	n.Serves("big", 1, "two")
	op.Eventually(t, func() error {
		return op.Want(strings.HasSuffix(n.Stdout(loud), "again\n"), "the task's output is not kept again")
	})
	awaitHealth(t, n)

	// An agent that starts on a full disk adopts its tasks too.
	n.Agent.Kill()
	_ = os.WriteFile(filler, make([]byte, 8<<20), 0o600)
	n.Again()
	n.Undisturbed(web, loud)
	n.Dead("unwanted")
	n.SetKey(consul, "k", "three")
	op.Check(t, os.Remove(filler))
	n.Serves("web", 1, "three")
	awaitHealth(t, n)
	n.Undisturbed(web, loud)
}

// readOnlyDisk covers the disk with a read-only view of itself, since the kernel
// remounts none that has files open for writing. Those files stay writable.
func readOnlyDisk(t *testing.T) {
	const cause = "read-only file system"
	n := onSmallDisk(t)
	consul, web := withFollower(n)
	protect := func() {
		op.Check(t, syscall.Mount(n.DataDir, n.DataDir, "", syscall.MS_BIND|syscall.MS_REC, ""))
		op.Check(t, syscall.Mount("", n.DataDir, "", syscall.MS_REMOUNT|syscall.MS_BIND|syscall.MS_RDONLY, ""))
	}
	release := func() { op.Check(t, syscall.Unmount(n.DataDir, syscall.MNT_DETACH)) }

	protect()
	n.SetKey(consul, "k", "two")
	n.Deploy(follower("new"))
	n.Says("web", cause)
	n.Says("new", cause)
	n.Counts(web)
	release()
	n.Serves("web", 1, "two")
	n.Serves("new", 1, "two")

	n.Agent.Kill()
	protect()
	n.Run("agent").Expect(1, n.DataDir+".*"+cause)
	n.Counts(web)
	release()
	n.Again()
	n.Undisturbed(web)
	awaitHealth(t, n)
}

func dockerRestarts(t *testing.T) {
	t.Parallel()
	docker := testenv.StartDocker(t, "--live-restore")
	n := op.New(t)
	docker.ImportImage("app:1", map[string]string{"/app": n.App}, `ENTRYPOINT ["/app"]`)
	n.Setenv("TROUPE_DOCKER_HOST", docker.Host)
	container := func(id, policy string) string {
		return `job "` + id + `" {
			group "g" {
				` + policy + `
				network {
					port "http" {}
				}
				task "main" {
					driver = "docker"
					config {
						image        = "app:1"
						network_mode = "host"
					}
					` + op.Ticking + op.Config("up") + `
				}
			}
		}`
	}
	n.Boot("").Submit(container("web", op.Persistent))
	web := n.Serves("web", 1, "up")[0]
	n.Counts(web)

	// The engine can drop from its own log a line that it reads as it shuts down, so the task is silent then.
	pid := op.MainTask(web).PID
	op.Check(t, op.Want(pid > 1, "the task has the process %d", pid))
	op.Check(t, syscall.Kill(pid, syscall.SIGSTOP))
	time.Sleep(200 * time.Millisecond)
	docker.Stop()
	op.Check(t, syscall.Kill(pid, syscall.SIGCONT))
	n.Submit(container("new", op.Once))
	n.Until("the Docker engine at .* is unreachable", "why", "new")
	awaitDriverTrouble(t, n, "docker", "the Docker engine at .* is unreachable", "web")
	op.Check(t, op.Want(op.Ask(web) == "up", "the running task answers %q", op.Ask(web)))
	docker.Start("--live-restore")
	n.Serves("new", 1, "up")
	awaitHealth(t, n)
	n.Await("web", "a known state", func(j op.Job) bool { return op.MainTask(j.Live()[0]).Unknown == "" })
	events := n.Run("events").Stdout
	op.Check(t, op.Want(strings.Count(events, "driver does not work") == 1 && strings.Count(events, "driver works again") == 1, "one outage has the events\n%s", events))
	n.Undisturbed(web)
	n.Counts(web)
	n.Stop("new")

	// Work that ends meanwhile is not repeated: the engine will tell how it went.
	n.Submit(strings.Replace(container("batch", op.Once), "{", "{\ntype = \"batch\"", 1))
	batch := n.Serves("batch", 1, "up")[0]
	docker.Stop()
	n.Kill(op.MainTask(batch).PID, syscall.SIGUSR1)
	n.Until("it has ended, but its exit status cannot be read yet: the Docker engine", "why", "batch")
	n.Undisturbed(web)
	docker.Start("--live-restore")
	if task := op.MainTask(n.Dead("batch").Allocs[0]); task.Exit == nil || task.Exit.Code != 7 {
		t.Errorf("the batch task ended with %v, want exit code 7", task.Exit)
	}

	// A service's container that dies meanwhile does not stay running.
	n.Submit(container("victim", op.Once))
	victim := n.Serves("victim", 1, "up")[0]
	docker.Stop()
	n.Kill(op.MainTask(victim).PID, syscall.SIGKILL)
	if dead := n.Dead("victim").Allocs[0]; dead.State != messages.AllocFailed || !op.MainTask(dead).Exit.Unknown {
		t.Errorf("its allocation is %s, and its exit %v", dead.State, op.MainTask(dead).Exit)
	}

	// Without live restore, an engine ends its containers, and the restart policy applies before it is back.
	docker.Start()
	n.Await("web", "a restart", func(j op.Job) bool { return j.Runs(1) && op.MainTask(j.Live()[0]).Restarts > 0 })
	n.Submit(container("once", op.Once))
	n.Serves("once", 1, "up")
	restarts := op.MainTask(n.Serves("web", 1, "up")[0]).Restarts
	docker.Stop()
	n.Await("web", "the task's end", func(j op.Job) bool { return !j.Runs(1) && op.MainTask(j.Live()[0]).Restarts > restarts })
	n.Until("the Docker engine at .* is unreachable", "why", "web")
	n.Until(`web +service +running +0/1`, "status")
	n.Dead("once")
	docker.Start()
	n.Serves("web", 1, "up")
	n.Stop("web")
	op.Eventually(t, func() error {
		left := strings.TrimSpace(string(docker.Call("GET", "/containers/json?all=true", "")))
		return op.Want(left == "[]", "containers are left: %s", left)
	})
	t.Run("and hangs", func(t *testing.T) { dockerHangs(t, docker) })
}
