package host

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/sys/proctab"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func pause(t *testing.T, p proctab.ID) (resume func()) {
	must(t, p.Signal(syscall.SIGSTOP))
	resume = func() { _ = p.Signal(syscall.SIGCONT) }
	t.Cleanup(resume)
	testenv.Eventually(t, "the process stops", func() bool {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID))
		return strings.Contains(string(status), "T (stopped)")
	})
	return resume
}

func scriptCheck(e effect.StartTask, script string, timeout time.Duration) effect.RunCheck {
	check := messages.Check{Type: messages.ScriptCheck, Command: "sh", Args: []string{"-c", script}, Timeout: timeout}
	return effect.RunCheck{Run: e.Run, Probe: messages.Probe{ID: "c", Alloc: e.Run.Task.Alloc, Check: check}}
}

func serverCheck(kind messages.CheckType, server *httptest.Server, timeout time.Duration) effect.RunCheck {
	port := server.Listener.Addr().(*net.TCPAddr).Port
	return effect.RunCheck{Probe: messages.Probe{ID: "c", Address: "127.0.0.1", Port: port, Check: messages.Check{Type: kind, Timeout: timeout}}}
}

// settles waits for a check to have run, which on a busy machine it may not at once.
func (r *rig) settles(e effect.RunCheck, want messages.CheckStatus) {
	r.t.Helper()
	var got effect.Checked
	testenv.Eventually(r.t, "the check runs", func() bool { got = r.do(e).(effect.Checked); return got.Kind != effect.NodeTrouble })
	if got.Status != want {
		r.t.Errorf("got %+v, want %s: %s", got, want, r.CheckOutput(e.Probe.ID))
	}
}

func TestAKeeperThatIsPausedFailsNoScript(t *testing.T) {
	r := newRig(t)
	e := r.shell("raw_exec", "web", "", "exec sleep 600")
	r.start(e)
	keeper := r.keeper()

	during := make(chan effect.Result)
	go func() { during <- r.do(scriptCheck(e, "touch begun; "+until("go"), 2*time.Second)) }()
	testenv.Eventually(t, "the check runs", func() bool { return exists(r.dirs.Task(e.Run.Task).Path() + "/begun") })
	resume := pause(t, keeper)
	r.write(e, "go", "")
	var calls sync.WaitGroup
	for range 500 { // more than the keeper's socket holds
		calls.Go(func() { r.fails(scriptCheck(e, "true", 100*time.Millisecond), effect.NodeTrouble, "keeper") })
	}
	calls.Wait()
	r.fails(effect.RunScript{Run: e.Run, Script: messages.Script{Command: "true", Timeout: 100 * time.Millisecond}}, effect.NodeTrouble, "keeper")
	for _, eff := range []effect.Effect{effect.SignalTask{Run: e.Run, Signal: "SIGCONT"}, next(e), effect.CheckNode{}, effect.InspectTask{Run: e.Run}} {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		if result, _ := r.Handle(ctx, eff, nil); result.Failure().Kind != effect.NodeTrouble {
			t.Errorf("%T: %+v", eff, result)
		}
		cancel()
	}
	if result := <-during; result.Failure().Kind != effect.NodeTrouble {
		t.Errorf("a check whose end the keeper did not report: %+v", result)
	}
	resume()
	r.settles(scriptCheck(e, "true", time.Minute), messages.Passing)
	r.settles(scriptCheck(e, "sleep 600", 200*time.Millisecond), messages.Critical)
}

// Each limit makes another step the one that fails.
func TestNoShortageOfDescriptorsIsTakenForTheTasksFault(t *testing.T) {
	r := newSerialRig(t)
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", testenv.FreePort(t))) // which stays unused once it is closed
	must(t, err)
	server := &httptest.Server{Listener: listener}
	listener.Close() // so that it takes none of this process's descriptors
	e := r.shell("raw_exec", "web", "", "exec sleep 600")
	e.Env.Files = []string{"local/env"}
	r.write(e, "local/env", "WORD=yes")
	main := r.start(e)
	for _, pid := range []int{r.keeper().PID, os.Getpid()} {
		var usual unix.Rlimit
		must(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &usual))
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		must(t, err)
		troubles := 0
		for limit := len(open) - 1; limit < len(open)+10; limit++ {
			must(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(limit), Max: usual.Max}, nil))
			for _, eff := range []effect.Effect{
				scriptCheck(e, "test '${WORD}' = yes", 1500*time.Millisecond),
				effect.RunScript{Run: e.Run, Script: messages.Script{Command: "true", Timeout: 1500 * time.Millisecond}},
				effect.SignalTask{Run: e.Run, Signal: "SIGCONT"}, effect.InspectTask{Run: e.Run},
				effect.PrepareTask{Task: e.Run.Task, Driver: "raw_exec"}, next(e), e,
			} {
				result := r.do(eff)
				if checked, ok := result.(effect.Checked); result.Failure().Kind == effect.NodeTrouble {
					troubles++
				} else if !result.Failure().OK() || ok && checked.Status != messages.Passing {
					t.Errorf("%T with %d descriptors to spare in process %d: %+v %s", eff, limit-len(open), pid, result, r.CheckOutput("c"))
				}
			}
		}
		must(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &usual, nil))
		if troubles == 0 {
			t.Errorf("process %d never ran short", pid)
		}
	}
	must(t, main.Check())

	feed := starve(t, os.Getpid())
	r.fails(serverCheck(messages.TCPCheck, server, time.Minute), effect.NodeTrouble, "too many open files")
	r.fails(serverCheck(messages.HTTPCheck, server, time.Minute), effect.NodeTrouble, "too many open files")
	r.fails(effect.ProbeEnvoy{Alloc: "a1", Admin: server.Listener.Addr().String()}, effect.NodeTrouble, "too many open files")
	feed()
	r.settles(serverCheck(messages.TCPCheck, server, time.Minute), messages.Critical)
}

func TestAnAgentThatIsPausedFailsNoCheck(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) { // for a process of its own
		return
	}
	r := newSerialRig(t)
	asked := make(chan struct{}, 1000)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		asked <- struct{}{}
		<-req.Context().Done()
	}))
	defer server.Close()
	results := make(chan effect.Result)
	go func() { results <- r.do(serverCheck(messages.HTTPCheck, server, time.Second)) }()
	go func() {
		results <- r.do(effect.ProbeEnvoy{Admin: server.Listener.Addr().String(), Timeout: time.Second})
	}()
	<-asked
	<-asked
	must(t, exec.Command("sh", "-c", "kill -STOP $PPID; sleep 2; kill -CONT $PPID").Run())
	for range 2 {
		if result := <-results; result.Failure().Kind != effect.NodeTrouble {
			t.Errorf("got %+v", result)
		}
	}
	r.settles(serverCheck(messages.HTTPCheck, server, 200*time.Millisecond), messages.Critical)
}

func TestAKeeperTakesOverMoreTasksThanItHasDescriptorsFor(t *testing.T) {
	t.Parallel()
	if !testenv.InNetns(t) { // for a process of its own, since a hard limit cannot be raised again
		return
	}
	r := newSerialRig(t)
	var tasks []effect.StartTask
	for i := range 40 {
		e := r.shell("raw_exec", fmt.Sprint("t", i), "", "trap 'seq 30000; echo hup' HUP; echo up; sleep 600 & wait; wait")
		r.start(e)
		r.prints(e, "up")
		tasks = append(tasks, e)
	}
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 64, Max: 64}))
	kill(r.keeper())

	var signals sync.WaitGroup
	for _, e := range tasks {
		signals.Go(func() {
			if fault := r.do(effect.SignalTask{Run: e.Run, Signal: "SIGHUP"}).Failure(); !fault.OK() {
				t.Error(fault)
			}
		})
	}
	signals.Wait()
	for _, e := range tasks {
		r.prints(e, "30000\nhup\n")
		if strings.Count(r.log(e, "stdout"), "\n") != 30002 {
			t.Errorf("%s has lost output", e.Run.Task)
		}
	}
	extra := r.shell("raw_exec", "extra", "", "echo ran")
	r.fails(extra, effect.NodeTrouble, "limit of 64")
	r.ok(effect.ReleaseAlloc{Alloc: "a1"})
	r.expect(r.shell("raw_exec", "extra", "", "echo ran"), "ran\n")
}
