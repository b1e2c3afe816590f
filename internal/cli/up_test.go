package cli_test

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	consulapi "github.com/hashicorp/consul/api"

	"github.com/troupe/troupe/internal/test/e2e"
	"github.com/troupe/troupe/internal/test/testenv"
)

// newHarness is for a test that runs side by side with the others.
func newHarness(t *testing.T) *e2e.Harness {
	t.Helper()
	t.Parallel()
	return e2e.New(t)
}

// shellJob has one group and one task, "main", which runs a script.
type shellJob struct {
	name, kind, script string
	job, group, task   string // more HCL for each block
}

const (
	noRetries = "restart {\nattempts = 0\nmode = \"fail\"\n}\nreschedule {\nattempts = 0\nunlimited = false\n}\n"
	quickly   = "update {\nmin_healthy_time = \"10ms\"\n}\n"
	forever   = "echo up; exec sleep 600"
)

func (j shellJob) file(r *e2e.Harness) string {
	if j.kind == "" {
		j.kind = "service"
	}
	return r.File(j.name+".hcl", fmt.Sprintf(`job %q {
  type = %q
  %s
  group %[1]q {
    %[4]s
    task "main" {
      driver = "raw_exec"
      config {
        command = "sh"
        args = ["-c", %q]
      }
      %s
    }
  }
}`, j.name, j.kind, j.job, j.group, j.script, j.task))
}

func example(t *testing.T, name string) string {
	return filepath.Join(testenv.Root(t), "examples", name+".nomad.hcl")
}

func putKey(t *testing.T, consul *testenv.Consul, key, value string) {
	t.Helper()
	if _, err := consul.Client.KV().Put(&consulapi.KVPair{Key: key, Value: []byte(value)}, nil); err != nil {
		t.Fatal(err)
	}
}

func services(t *testing.T, consul *testenv.Consul) int {
	t.Helper()
	registered, err := consul.Client.Agent().Services()
	if err != nil {
		t.Fatal(err)
	}
	return len(registered)
}

func TestUpShowsAllOutputOfABatchJobInOrderAndLeavesNothing(t *testing.T) {
	r := newHarness(t)
	r.Unprivileged()
	job := shellJob{name: "count", kind: "batch", script: "mkdir local/ro; touch local/ro/x; chmod 500 local/ro; echo oops >&2; seq 20000; printf last"}
	out := r.Launch(r.Command("up", job.file(r))).Wait().Expect(0, `count\[0\]/main ! oops$`, `(?s)Started: .*\| 1\n.*\| 20000\n.*\| last\n`).Stdout
	if n := len(regexp.MustCompile(`(?m)\| \d+$`).FindAllString(out, -1)); n != 20000 {
		t.Errorf("%d of 20000 lines were shown", n)
	}
	r.ExpectNothingLeft()
}

func TestUpFailsUnlessEveryBatchJobSucceeds(t *testing.T) {
	r := newHarness(t)
	good := shellJob{name: "good", kind: "batch", script: "echo fine"}
	bad := shellJob{name: "bad", kind: "batch", script: "echo broken; exit 3", group: noRetries}
	result := r.Up(good.file(r), bad.file(r)).Wait().Expect(1, `\| fine$`, `\| broken$`, `^error: job "bad" failed: .*exit code 3`)
	if strings.Contains(result.Stderr, "good") {
		t.Errorf("the job that succeeded is blamed: %s", result)
	}
	r.ExpectNothingLeft()
}

func TestUpSaysWhyAFailedBatchJobIsNotOverYet(t *testing.T) {
	r := newHarness(t)
	up := r.Up(shellJob{name: "retry", kind: "batch", script: "exit 1"}.file(r))
	up.Await(`Waiting: the job fails only when its retries are used up \(restart attempts: 3, 15s apart; reschedule attempts: 1\)`)
	up.Stop().Expect(1, "stopped before the batch jobs had finished")

	up = r.Up(shellJob{name: "later", kind: "batch", script: "exit 1", group: "restart {\nattempts = 0\n}\nreschedule {\ndelay = \"1h\"\n}"}.file(r))
	up.Await(`Waiting: .* is replaced 1h0m0s after it ended, by its reschedule policy`)
	up.Stop().Expect(1)
	r.ExpectNothingLeft()
}

func TestUpEndsWhenNothingCanRun(t *testing.T) {
	r := newHarness(t)
	misfit := shellJob{name: "misfit", script: forever, job: "constraint {\nattribute = \"${attr.kernel.name}\"\nvalue = \"plan9\"\n}"}
	quitter := shellJob{name: "quitter", script: "exit 0", group: noRetries}
	r.Up(misfit.file(r), quitter.file(r)).Wait().Expect(1, `^error: job "misfit" cannot be placed: .*plan9`, `^error: job "quitter"`)
	r.ExpectNothingLeft()
}

func TestUpRunsAServiceWithATemplateAndStopsItCleanly(t *testing.T) {
	r := newHarness(t)
	consul := testenv.StartConsul(t, testenv.ConsulOptions{})
	up := r.Up("--consul-addr", consul.Addr, example(t, "greeter"))
	up.Await(`\| serving: Hello$`)
	testenv.Eventually(t, "the service is registered", func() bool { return services(t, consul) == 1 })
	putKey(t, consul, "greeter/message", "Grüezi")
	up.Await(`\| reloaded: Grüezi$`)

	up.Signal(os.Interrupt)
	up.Wait().Expect(0, "Stopping: got SIGINT", `\| goodbye$`)
	if n := services(t, consul); n != 0 {
		t.Errorf("%d services are left", n)
	}
	r.ExpectNothingLeft()
	if logs, _ := filepath.Glob(r.DataDir + "/alloc/*/alloc/logs/greet.stdout.0"); len(logs) != 1 {
		t.Errorf("the logs that stay are %q", logs)
	}
}

func TestUpKillsAtTheSecondSignal(t *testing.T) {
	r := newHarness(t)
	up := r.Up(shellJob{name: "deaf", script: "trap '' INT TERM; " + forever, task: `kill_timeout = "10m"`}.file(r))
	up.Await(`\| up$`)
	up.Signal(syscall.SIGTERM)
	up.Await("Killing: ")
	up.Stop().Expect(1, "stopped by force")
	r.ExpectNothingLeft()
}

func TestUpStopsInOrderWhenItsTerminalHangsUp(t *testing.T) {
	if signal.Ignored(syscall.SIGHUP) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP) // so that children do not inherit nohup
	}
	r := newHarness(t)
	up := r.Up(shellJob{name: "slow", script: "trap 'sleep 0.3; echo done; exit' INT; echo up; while true; do sleep 0.05; done"}.file(r))
	up.Await(`\| up$`)
	up.Signal(syscall.SIGHUP)
	up.Await("Stopping: got SIGHUP")
	_ = syscall.Kill(up.PID(), syscall.SIGHUP) // it may have ended
	up.Wait().Expect(0, `\| done$`)
	r.ExpectNothingLeft()
}

// upIntoPipe starts a run whose stdout is for the test to read, or not to.
func upIntoPipe(t *testing.T, r *e2e.Harness, job shellJob) (*e2e.Process, *os.File) {
	t.Helper()
	read, write, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { read.Close() })
	defer write.Close()
	cmd := r.Command("up", job.file(r))
	cmd.Stdout = write
	return r.Launch(cmd), read
}

func TestUpStopsItsTasksAndLosesNoOutputWhileItsReaderStalls(t *testing.T) {
	r := newHarness(t)
	up, read := upIntoPipe(t, r, shellJob{name: "loud", script: "seq 50000; touch " + r.Dir + "/said; exec sleep 600"})
	testenv.Eventually(t, "the task has had its say", func() bool {
		_, err := os.Stat(r.Dir + "/said")
		return err == nil
	})
	up.Signal(syscall.SIGTERM)
	testenv.Eventually(t, "nothing runs but up", func() bool { return len(r.Processes()) <= 1 })
	out, _ := io.ReadAll(read)
	equal(t, strings.Count(string(out), " | "), 50000)
	up.Wait().Expect(0)
	r.ExpectNothingLeft()
}

func TestUpStopsWhenItsReaderHasGone(t *testing.T) {
	r := newHarness(t)
	up, read := upIntoPipe(t, r, shellJob{name: "chatty", script: "while sleep 0.02; do echo more; done"})
	if _, err := io.ReadFull(read, make([]byte, 500)); err != nil {
		t.Fatal(err)
	}
	read.Close()
	up.Wait().Expect(1, "cannot write the output")
	r.ExpectNothingLeft()
}

func TestASecondUpRunsTheJobsAfresh(t *testing.T) {
	r := newHarness(t)
	job := shellJob{name: "tally", kind: "batch", script: "echo x >> " + r.Dir + "/runs; echo run $(wc -l < " + r.Dir + "/runs)"}.file(r)
	r.Up(job).Wait().Expect(0, `\| run 1$`)
	if second := r.Up(job).Wait().Expect(0, `\| run 2$`); strings.Contains(second.Stdout, "run 1") {
		t.Errorf("old output is shown again: %s", second)
	}
}

func TestUpKeepsStickyDataForTheNext(t *testing.T) {
	r := newHarness(t)
	const sticky, count = "ephemeral_disk { sticky = true }\n", "echo x >> alloc/data/db; n=$(wc -l < alloc/data/db); echo run $n; "
	notes := shellJob{name: "notes", group: sticky, script: count + "exec sleep 600"}.file(r)
	tally := shellJob{name: "tally", kind: "batch", group: sticky + noRetries, script: count + "[ $n != 1 ]"}.file(r)

	up := r.Up(notes)
	equal(t, up.Await(`\| run (\d)$`)[1], "1")
	up.Stop().Expect(0)
	r.Up(tally).Wait().Expect(1, `\| run 1$`)
	r.Up(tally).Wait().Expect(0, `\| run 2$`) // The failure of the run before is not this one's.
	r.Up(tally).Wait().Expect(0, `\| run 3$`)
	up = up.Again()
	equal(t, up.Await(`\| run (\d)$`)[1], "2")
	up.Kill()
	up = up.Again()
	equal(t, up.Await(`\| run (\d)$`)[1], "3")
	up.Stop().Expect(0)
}

func TestUpAfterACrashReplacesItsOwnTasksAndSparesOthers(t *testing.T) {
	r := newHarness(t)
	first := r.Up(shellJob{name: "first", script: "echo pid $$; exec sleep 600"}.file(r))
	pid := first.Await(`\| pid (\d+)$`)[1]
	first.Kill()

	r.Up(shellJob{name: "other", script: forever}.file(r)).Wait().Expect(1, `other jobs that still run \(first\)`)
	if _, err := os.Stat("/proc/" + pid); err != nil {
		t.Fatalf("the refusal has cost the task its life: %v", err)
	}
	again := first.Again()
	if again.Await(`\| pid (\d+)$`)[1] == pid {
		t.Error("the job was not run afresh")
	}
	again.Stop().Expect(0)
	r.ExpectNothingLeft()
}

func TestUpStartsNothingUnlessEveryJobIsAllowed(t *testing.T) {
	r := newHarness(t)
	job := shellJob{name: "one", kind: "batch", script: "true"}.file(r)
	r.Up(job, job).Wait().Expect(1, `two of the files hold job "one"`)
	r.Launch(r.Command("up", "--config", r.File("c.hcl", "raw_exec { enabled = false }"), job)).Wait().Expect(1, `raw_exec\.enabled`)
	r.ExpectNothingLeft()
}

func TestUpPrintsJSONForPrograms(t *testing.T) {
	r := newHarness(t)
	out := r.Up("--log-format", "json", example(t, "hello")).Wait().Expect(0).Stdout
	var seen []string
	for line := range strings.Lines(out) {
		var record struct{ Time, Job, Task, Event, Stream, Message string }
		if err := json.Unmarshal([]byte(line), &record); err != nil || record.Time == "" || record.Job != "hello" {
			t.Fatalf("%q: %v", line, err)
		}
		seen = append(seen, record.Event+record.Stream+":"+record.Message)
	}
	if all := strings.Join(seen, "\n"); !strings.Contains(all, "\nstdout:Hello from hello.hello[0]\n") || !strings.Contains(all, "\nTerminated:exit code 0\n") {
		t.Errorf("the records are:\n%s", all)
	}
}

// onTerminal runs a command to its end, and returns what its terminal was sent.
func onTerminal(t *testing.T, r *e2e.Harness, interactive string, args ...string) (screen string, code int) {
	t.Helper()
	control, terminal, err := pty.Open()
	if err == nil {
		err = pty.Setsize(control, &pty.Winsize{Rows: 33, Cols: 111})
	}
	if err != nil {
		t.Fatal(err)
	}
	defer control.Close()
	cmd := r.Command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = terminal, terminal, terminal, true
	p := r.Launch(cmd)
	terminal.Close()
	sent := make(chan []byte)
	go func() {
		_, _ = control.WriteString(interactive)
		all, _ := io.ReadAll(control) // it ends with EIO
		sent <- all
	}()
	code = p.Wait().Code
	return string(<-sent), code
}

func TestATaskCannotDriveTheTerminal(t *testing.T) {
	r := newHarness(t)
	job := shellJob{name: "evil", kind: "batch", script: `printf '\033[31mred\033[0m \033]0;title\007\033[2J\rback\r\n'`}.file(r)
	const want = `red \x1b]0;title\a\x1b[2J\rback` + "\r\n"
	styles := regexp.MustCompile("\x1b\\[[0-9]+m")
	coloured, _ := onTerminal(t, r, "", "up", job)
	if !strings.Contains(coloured, want) || !styles.MatchString(coloured) || strings.Contains(styles.ReplaceAllString(coloured, ""), "\x1b") {
		t.Errorf("with colour: %q", coloured)
	}
	r.Setenv("NO_COLOR", "1")
	if plain, _ := onTerminal(t, r, "", "up", job); !strings.Contains(plain, want) || strings.Contains(plain, "\x1b") {
		t.Errorf("with NO_COLOR: %q", plain)
	}
}

func TestTheDemoRunsByItself(t *testing.T) {
	r := newHarness(t)
	testenv.Binary(t, "consul")
	r.Setenv("RUNTIME", r.Binary)
	cmd := r.Command()
	cmd.Path = filepath.Join(testenv.Root(t), "scripts", "demo.sh")
	cmd.Args = []string{cmd.Path}
	r.Launch(cmd).Wait().Expect(0, `^greeter$`, `\| reloaded: Hello again$`, "reloaded without a restart")
	r.ExpectNothingLeft()
}
