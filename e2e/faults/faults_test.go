//go:build linux

package faults

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe"
	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestMain(m *testing.M) {
	troupe.RunHelper()
	op.Main(m)
}

const service = `service {
	name = "${NOMAD_JOB_NAME}"
	port = "http"
}
`

// follower reloads when the key k changes. It has one try, which no fault may use up.
func follower(id string) op.Spec {
	return op.Spec{ID: id, Group: op.Once, Task: op.Ticking + service +
		op.Config(`{{ key "k" }}`, `change_mode = "signal"`, `change_signal = "SIGHUP"`, `splay = "0s"`)}
}

// withFollower boots a node that runs the follower "web".
func withFollower(n *op.Node) (*testenv.Consul, api.Alloc) {
	consul := n.UseConsul()
	n.SetKey(consul, "k", "one")
	n.Boot("").Deploy(follower("web"))
	return consul, n.Serves("web", 1, "one")[0]
}

func TestADamagedStoreIsRefusedAndLeftAsItIs(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("")
	n.Deploy(op.Spec{ID: "web", Task: op.Ticking})
	web := n.Running("web", 1)[0]
	n.Agent.Stop()
	path := filepath.Join(n.DataDir, "state.db")
	good, err := os.ReadFile(path)
	op.Check(t, err)
	headers := 2 * os.Getpagesize()

	for name, damaged := range map[string][]byte{
		"empty":       {},
		"cut short":   good[:headers+100],
		"no header":   append(make([]byte, headers), good[headers:]...),
		"overwritten": append(bytes.Clone(good[:headers]), bytes.Repeat([]byte{0xa5}, len(good)-headers)...),
		"one word":    bytes.ReplaceAll(good, []byte("raw_exec"), []byte("raw_exeq")),
	} {
		t.Log(name)
		op.Check(t, os.WriteFile(path, damaged, 0o600))
		n.Run("agent").Expect(1, "state.db", "damaged", "restore it from a backup")
		after, err := os.ReadFile(path)
		op.Check(t, op.Want(bytes.Equal(after, damaged), "the agent has written to a store that is %s (%v)", name, err))
	}
	n.Counts(web)

	op.Check(t, os.WriteFile(path, good, 0o600))
	n.Again()
	n.Undisturbed(web)
}

func TestAFreshStartRemovesTheServicesOfALostStore(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	consul, _ := withFollower(n)
	awaitServices(t, consul, 1)
	n.Agent.Stop()
	op.Check(t, os.Remove(storePath(n)))
	n.Harness.Agent("--start-afresh")
	awaitServices(t, consul, 0)
}

func TestNoFileDescriptorsLeft(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	consul, web := withFollower(n)
	n.Deploy(op.Spec{ID: "crasher", Task: op.Config("up"), Group: "restart {\nattempts = 1\ndelay = \"10ms\"\nmode = \"fail\"\n}"})
	crasher := n.Serves("crasher", 1, "up")[0]

	var usual unix.Rlimit
	op.Check(t, unix.Prlimit(n.Agent.PID(), unix.RLIMIT_NOFILE, nil, &usual))
	op.Check(t, unix.Prlimit(n.Agent.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: usual.Max}, nil))
	n.SetKey(consul, "k", "two")
	n.Kill(op.MainTask(crasher).PID, syscall.SIGKILL)
	n.Agent.Await(`too many open files.*job=web|web.*too many open files`)
	n.Agent.Await(`too many open files.*job=crasher|crasher.*too many open files`)
	n.Kill(n.Keeper(), syscall.SIGKILL)
	n.Agent.Await(`keeper.*too many open files`)
	submitted := make(chan error, 1)
	go func() { submitted <- n.Offer(follower("new").String()) }()
	n.Agent.Await(`(?i)accept.*too many open files`)
	op.Check(t, op.Want(op.Ask(web) == "one", "the running task answers %q", op.Ask(web)))

	op.Check(t, unix.Prlimit(n.Agent.PID(), unix.RLIMIT_NOFILE, &usual, nil))
	op.Check(t, <-submitted)
	n.Serves("new", 1, "two")
	n.Serves("web", 1, "two")
	op.Check(t, op.Want(n.Serves("crasher", 1, "up")[0].ID == crasher.ID, "the fault has used up the task's restarts"))
	n.Undisturbed(web)
	n.Counts(web)
}

func TestAConsulThatAcceptsAndNeverAnswers(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	consul, web := withFollower(n)
	awaitServices := func(want string) {
		op.Eventually(t, func() error {
			names, _, err := consul.Client.Catalog().Services(nil)
			return op.Want(fmt.Sprint(names) == want, "Consul has %v (%v), want %s", names, err, want)
		})
	}
	n.Deploy(follower("old"))
	awaitServices("map[consul:[] old:[] web:[]]")

	// The kernel goes on accepting for a process that is stopped.
	op.Check(t, syscall.Kill(consul.PID(), syscall.SIGSTOP))
	n.Deploy(op.Spec{ID: "plain", Task: service})
	n.Deploy(op.Spec{ID: "waiter", Group: op.Once, Task: op.Config(`{{ keyOrDefault "other" "none" }}`)})
	n.Running("plain", 1)
	n.Stop("old")
	op.Eventually(t, func() error {
		return op.Want(n.Health().Consul != "", "the agent does not say that Consul has trouble")
	})
	n.Until("cannot read key other: Consul .* did not answer in time", "why", "waiter")
	n.Counts(web)

	op.Check(t, syscall.Kill(consul.PID(), syscall.SIGCONT))
	n.SetKey(consul, "k", "two")
	n.Serves("web", 1, "two")
	n.Serves("waiter", 1, "none")
	awaitServices("map[consul:[] plain:[] web:[]]")
	awaitHealth(t, n)
	n.Undisturbed(web)
}

func awaitHealth(t *testing.T, n *op.Node) {
	t.Helper()
	op.Eventually(t, func() error {
		health := n.Health()
		return op.Want(health.OK && health.Journal == "" && health.Panics == 0, "the agent's health is %+v", health)
	})
}

func TestAPortThatAnotherProgramHas(t *testing.T) {
	t.Parallel()
	taken, free := testenv.FreePort(t), testenv.FreePort(t)
	other, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", taken))
	op.Check(t, err)
	defer other.Close()
	n := op.New(t).Boot(fmt.Sprintf("min_dynamic_port = %d\nmax_dynamic_port = %[1]d", free))
	n.Deploy(op.Spec{ID: "first", Task: op.Config("up")})
	n.Serves("first", 1, "up")

	n.Deploy(op.Spec{ID: "static", Script: "exec ${APP}", Task: op.Config("up"), Group: op.Once + fmt.Sprintf("network {\nport \"http\" { static = %d }\n}", taken)})
	n.Deploy(op.Spec{ID: "dynamic", Task: op.Config("up"), Group: op.Once})
	n.Until(fmt.Sprintf("port %d: in use", taken), "why", "static")
	n.Until("no dynamic port is free", "why", "dynamic")

	other.Close()
	n.Stop("first")
	n.Serves("static", 1, "up")
	n.Serves("dynamic", 1, "up")
}
