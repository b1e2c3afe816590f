//go:build linux

package faults

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/test/testenv"
)

// bootWithLimit starts an agent that, like its keeper, can have only so many descriptors.
func bootWithLimit(t *testing.T, n *op.Node, limit int) {
	binary := n.Binary
	n.Binary = filepath.Join(n.Dir, "limited")
	op.Check(t, testenv.WriteProgram(n.Binary, fmt.Appendf(nil, "#!/bin/sh\nulimit -n %d\nexec %s \"$@\"\n", limit, binary)))
	n.Boot("")
	n.Binary = binary
}

func starve(t *testing.T, pid int) (feed func()) {
	var usual unix.Rlimit
	op.Check(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &usual))
	op.Check(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: usual.Max}, nil))
	return func() { op.Check(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &usual, nil)) }
}

func pause(t *testing.T, pid int) (resume func()) {
	op.Check(t, op.Want(pid > 1, "there is no process to pause"))
	op.Check(t, syscall.Kill(pid, syscall.SIGSTOP))
	return func() { op.Check(t, syscall.Kill(pid, syscall.SIGCONT)) }
}

// awaitDriverTrouble waits until every view of the node says that a driver does not work, and that a job's task is unknown.
func awaitDriverTrouble(t *testing.T, n *op.Node, driver, cause, job string) {
	t.Helper()
	n.Until("the "+driver+" driver does not work: "+cause, "events")
	op.Eventually(t, func() error {
		health := n.Health()
		return op.Want(!health.OK && len(health.Drivers) == 1 && health.Drivers[driver] != "", "the agent's health is %+v", health)
	})
	n.Await(job, "an unknown state", func(j op.Job) bool { return op.MainTask(j.Live()[0]).Unknown != "" })
	status := n.Run("status")
	op.Check(t, op.Want(strings.Count(status.Stderr, "warning: trouble with the "+driver+" driver: ") == 1, "want one warning in %s", status))
	metrics, err := n.Get("/v1/metrics")
	op.Check(t, err)
	op.Check(t, op.Want(strings.Contains(string(metrics), `troupe_trouble{part="driver.`+driver+`"} 1`), "the metrics show no trouble"))
	nodes, _, err := n.API.Nodes().List(nil)
	op.Check(t, err)
	op.Check(t, op.Want(!nodes[0].Drivers[driver].Healthy, "Nomad's API says that it is healthy"))
}

// reloader says what its file holds at each SIGHUP, which it gets when the key k changes.
func reloader(count int) op.Spec {
	spec := follower("web")
	spec.Group += fmt.Sprintf("count = %d\nnetwork {\nport \"http\" {}\n}", count)
	spec.Script = `say() { read -r word <local/config; echo $word; }; trap say HUP; say; sleep 600 & while ! wait; do :; done`
	return spec
}

func awaitWord(t *testing.T, n *op.Node, allocs []api.Alloc, word string) {
	t.Helper()
	for _, alloc := range allocs {
		op.Eventually(t, func() error {
			return op.Want(strings.HasSuffix(n.Stdout(alloc), word+"\n"), "%s has printed %q, want %s last", alloc.ID, n.Stdout(alloc), word)
		})
	}
}

func TestAHundredTasksWithALimitOf256Descriptors(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	consul := n.UseConsul()
	n.SetKey(consul, "k", "one")
	bootWithLimit(t, n, 256)
	n.Deploy(reloader(100))
	allocs := n.Running("web", 100)
	awaitWord(t, n, allocs, "one")
	n.SetKey(consul, "k", "two")
	awaitWord(t, n, allocs, "two")

	n.Kill(n.Keeper(), syscall.SIGKILL)
	n.SetKey(consul, "k", "three")
	awaitWord(t, n, allocs, "three")
	n.Agent.Kill()
	n.Again()
	n.SetKey(consul, "k", "four")
	awaitWord(t, n, allocs, "four")
	for _, now := range n.Running("web", 100) {
		op.Check(t, op.Want(strings.HasPrefix(n.Stdout(now), "one\ntwo\nthree\n") && op.MainTask(now).Restarts == 0, "%s has printed %q", now.ID, n.Stdout(now)))
	}
	n.Stop("web")
}

func TestAnUpdateWaitsUntilTheKeeperHasRoomForAllOfIt(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("")
	web := op.Spec{ID: "web", Script: "exec sleep 600", Group: "count = 2\nupdate { max_parallel = 0 }\n"}
	n.Deploy(web)
	n.Deploy(op.Spec{ID: "other", Script: "exec sleep 600"})
	op.Check(t, unix.Prlimit(n.Keeper(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 44, Max: 44}, nil)) // for four tasks
	before := n.Running("web", 2)

	web.Group += `task "first" {
		driver = "raw_exec"
		lifecycle { hook = "prestart" }
		config { command = "true" }
	}`
	n.Submit(web.String())
	n.Says("web", "limit of 44")
	n.Undisturbed(before...)
	n.Stop("other")
	n.Await("web", "both replicas replaced", func(j op.Job) bool {
		return len(j.Live()) == 2 && !slices.ContainsFunc(j.Live(), func(a api.Alloc) bool {
			return a.ID == before[0].ID || a.ID == before[1].ID || op.MainTask(a).PID == 0
		})
	})
}

func TestASignalThatTheKeeperCannotSendKillsNothing(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	consul := n.UseConsul()
	n.SetKey(consul, "k", "one")
	n.Boot("").Deploy(reloader(2))
	allocs := n.Running("web", 2)
	awaitWord(t, n, allocs, "one")

	// A keeper needs a descriptor only to signal a task that it has taken over.
	n.Kill(n.Keeper(), syscall.SIGKILL)
	n.SetKey(consul, "k", "two")
	awaitWord(t, n, allocs, "two")

	feed := starve(t, n.Keeper())
	n.SetKey(consul, "k", "three")
	n.Says("web", "too many open files")
	feed()
	awaitWord(t, n, allocs, "three")
	n.Undisturbed(allocs...)
}

func TestARestartWaitsUntilTheTaskCanStartAgain(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	consul := n.UseConsul()
	n.SetKey(consul, "k", "one")
	program := filepath.Join(n.Dir, "program")
	op.Check(t, os.Symlink(n.App, program))
	n.Boot("").Submit(strings.Replace(op.Spec{ID: "web", Group: op.Once, Task: op.Config(`{{ key "k" }}`)}.String(), "${APP}", program, 1))
	web := n.Serves("web", 1, "one")[0]

	op.Check(t, os.Remove(program))
	feed := starve(t, n.Keeper())
	n.SetKey(consul, "k", "two")
	n.Says("web", "too many open files")
	feed()
	n.Says("web", "was not found")
	n.Undisturbed(web)

	op.Check(t, os.Symlink(n.App, program))
	op.Check(t, op.Want(n.Serves("web", 1, "two")[0].ID == web.ID, "the allocation was replaced"))
}

const (
	checkTimeout = time.Second
	// outage is long enough for a check to fail several times over.
	outage = 3 * checkTimeout
)

// checked is a service whose task is restarted when its check fails once.
func checked(provider, check string) string {
	return fmt.Sprintf(`service {
		name     = "web"
		port     = "http"
		provider = %q
		check {
			%s
			interval = "1s"
			timeout  = %q
			check_restart {
				limit = 1
				grace = "2s"
			}
		}
	}
	`, provider, check, checkTimeout)
}

func TestACheckThatCannotBeRunRestartsNothing(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	n.UseConsul()
	n.Boot("")
	n.Deploy(op.Spec{ID: "script", Task: op.Config("up") + checked("consul", "type = \"script\"\ncommand = \"/bin/sh\"\nargs = [\"-c\", \"echo >>runs; test ! -e broken\"]")})
	n.Deploy(op.Spec{ID: "tcp", Task: op.Config("up") + checked("nomad", `type = "tcp"`)})
	script, tcp := n.Serves("script", 1, "up")[0], n.Serves("tcp", 1, "up")[0]
	awaitRuns := func(more int) {
		want := len(n.Read(script, "main/runs")) + more
		op.Eventually(t, func() error { return op.Want(len(n.Read(script, "main/runs")) >= want, "the check does not run") })
	}
	awaitRuns(3) // past the grace

	for _, trouble := range []func() (end func()){
		func() func() { return starve(t, n.Keeper()) },
		func() func() { return starve(t, n.Agent.PID()) },
	} {
		end := trouble()
		time.Sleep(outage)
		end()
		awaitRuns(2)
		n.Undisturbed(script, tcp)
	}
	awaitHealth(t, n)
	resume := pause(t, n.Keeper())
	awaitDriverTrouble(t, n, "raw_exec", "the keeper did not answer", "tcp") // which takes longer than outage
	resume()
	awaitHealth(t, n)
	awaitRuns(2)
	n.Undisturbed(script, tcp)

	op.Check(t, os.WriteFile(n.Path(script, "main/broken"), nil, 0o644))
	op.Eventually(t, func() error {
		return op.Want(!op.Alive(op.MainTask(script).PID), "a check that does fail restarts nothing")
	})
}

// dockerHangs needs the image app:1.
func dockerHangs(t *testing.T, docker *testenv.Docker) {
	n := op.New(t)
	n.UseConsul()
	n.Setenv("TROUPE_DOCKER_HOST", docker.Host)
	n.Boot("").Submit(`job "web" {
		group "g" {
			network {
				port "http" {}
			}
			task "main" {
				driver = "docker"
				config {
					image        = "app:1"
					network_mode = "host"
				}
				` + op.Config("up") + checked("consul", "type = \"script\"\ncommand = \"/app\"\nargs = [\"/local/runs\"]") + `
			}
		}
	}`)
	web := n.Serves("web", 1, "up")[0]
	awaitRuns := func(more int) {
		want := len(n.Read(web, "main/local/runs")) + more
		op.Eventually(t, func() error { return op.Want(len(n.Read(web, "main/local/runs")) >= want, "the check does not run") })
	}
	awaitRuns(3)
	text, err := os.ReadFile(filepath.Join(filepath.Dir(docker.Socket), "pid"))
	op.Check(t, err)
	engine, _ := strconv.Atoi(string(text))
	resume := pause(t, engine)
	awaitDriverTrouble(t, n, "docker", "the Docker engine at .* is unreachable: no answer in 2s", "web") // which takes longer than outage
	resume()
	awaitHealth(t, n)
	awaitRuns(2)
	n.Undisturbed(web)

	// The check now blocks, as it reads a pipe.
	op.Check(t, syscall.Mkfifo(n.Path(web, "main/local/pipe"), 0o666))
	op.Check(t, os.Rename(n.Path(web, "main/local/pipe"), n.Path(web, "main/local/runs")))
	op.Eventually(t, func() error { return op.Want(!op.Alive(op.MainTask(web).PID), "a check that hangs restarts nothing") })
	n.Stop("web")
}

func deepPurge(t *testing.T) {
	n := onSmallDisk(t)
	bootWithLimit(t, n, 256)
	n.Deploy(op.Spec{ID: "deep", Script: "exec sleep 600"})
	deep := n.Running("deep", 1)[0]
	dir, err := unix.Open(n.Path(deep, "main/local"), unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	for level := 0; err == nil && level < 20_000; level++ {
		op.Check(t, unix.Mkdirat(dir, "d", 0o755))
		outer := dir
		dir, err = unix.Openat(outer, "d", unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		unix.Close(outer)
	}
	op.Check(t, err)
	unix.Close(dir)

	n.Must("stop", "--purge", "deep")
	op.Eventually(t, func() error {
		_, err := os.Stat(n.Path(deep, "."))
		return op.Want(os.IsNotExist(err), "the allocation's directory is left")
	})
}

func TestLogsAreFollowedAfterTheyAreDeleted(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("")
	n.Deploy(op.Spec{ID: "web", Script: "while :; do cat ${DIR}/word; sleep 0.05; done 2>/dev/null"})
	web := n.Running("web", 1)[0]
	following := n.Start("logs", "-f", "web")
	for _, path := range []string{"alloc/logs/main.stdout.0", "alloc/logs"} {
		n.File("word", "before "+path+"\n")
		following.Await("^before " + path + "$")
		op.Eventually(t, func() error { return os.RemoveAll(n.Path(web, path)) }) // It may be begun again meanwhile.
		n.File("word", "after "+path+"\n")
		following.Await("^after " + path + "$")
		n.Run("logs", "web").Expect(0, "^after "+path+"$")
	}
}
