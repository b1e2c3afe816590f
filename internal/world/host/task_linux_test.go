package host

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

func TestARunStartsOnceAndReportsItsExit(t *testing.T) {
	r := newRig(t)
	e := r.shell("raw_exec", "web", "", "echo out; echo err >&2; exit 3")
	r.fails(effect.InspectTask{Run: e.Run}, effect.NotFound, "")
	if r.keeper().PID != 0 {
		t.Error("a keeper runs before it is needed")
	}
	r.start(e)
	r.start(e)
	if exit := r.wait(e); exit != (messages.Exit{Code: 3}) || r.log(e, "stdout") != "out\n" || r.log(e, "stderr") != "err\n" {
		t.Errorf("%v, %q, %q", exit, r.log(e, "stdout"), r.log(e, "stderr"))
	}
	r.fails(effect.SignalTask{Run: e.Run}, effect.NotFound, "")
	r.fails(effect.RunScript{Run: e.Run, Script: messages.Script{Command: "true"}}, effect.NotFound, "")
	r.ok(effect.KillTask{Run: e.Run})
	r.ok(effect.RemoveRun{Run: e.Run})
	r.fails(effect.InspectTask{Run: e.Run}, effect.NotFound, "")
	if exit := r.wait(e); !exit.Unknown {
		t.Errorf("a removed run: %v", exit)
	}
}

func TestStartsThatCanNeverWorkAreFatal(t *testing.T) {
	r := newRig(t)
	e := r.shell("raw_exec", "web", "", "")
	r.write(e, "local/crlf", "#!/bin/sh\r\n")
	for text, config := range map[string]object{
		`"nope" was not found`: {"command": "nope"},
		"is not executable":    {"command": "/etc/passwd"},
		"interpreter":          {"command": "crlf"},
		"/nowhere":             {"command": "true", "work_dir": "/nowhere"},
		"command":              {},
	} {
		e.Config = encoded(config)
		r.fails(e, effect.Fatal, text)
		r.fails(effect.InspectTask{Run: e.Run}, effect.NotFound, "")
	}
	r.fails(effect.PrepareTask{Task: e.Run.Task, Driver: "raw_exec", User: "no-such-user"}, effect.Fatal, "no-such-user")
}

func TestTheTasksOwnProgramComesFirstAndIsMadeExecutable(t *testing.T) {
	r := newRig(t)
	e := r.shell("raw_exec", "web", "", "")
	r.write(e, "local/false", "#!/bin/sh\npwd")
	e.Config = encoded(object{"command": "false", "work_dir": "/usr"})
	r.expect(e, "/usr\n")
}

func TestTasksInheritNoSignalSettingsOrDescriptors(t *testing.T) {
	signal.Ignore(syscall.SIGHUP, syscall.SIGTTOU)
	defer signal.Reset(syscall.SIGHUP, syscall.SIGTTOU)
	stray, err := syscall.Open(os.DevNull, syscall.O_RDONLY, 0)
	must(t, err)
	defer syscall.Close(stray)
	r := newSerialRig(t)
	e := r.shell("raw_exec", "web", "", "ls /proc/$$/fd; exec grep -E '^Sig(Blk|Ign)' /proc/self/status")
	r.expect(e, "0\n1\n2\nSigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n")
}

// The ways for a child to get away: a new session, a double fork, a cleared environment.
const escapes = `sleep 600 & echo $!; setsid sleep 600 & echo $!; (setsid env -i sleep 600 & echo $!); echo ready; `

func TestNothingOfARunOutlastsIt(t *testing.T) {
	r := newRig(t)
	for _, how := range []string{"kill", "exit", "new-keeper"} {
		e := r.shell("raw_exec", how, "", escapes+until("go"))
		r.start(e)
		r.prints(e, "ready")
		family := processes(r.log(e, "stdout"))
		bystander := r.start(r.shell("raw_exec", how+"-other", "", "exec sleep 600"))
		if len(family) != 3 {
			t.Fatalf("the task has the processes %v", family)
		}
		want := messages.Exit{}
		switch how {
		case "kill":
			r.ok(effect.KillTask{Run: e.Run})
			want = messages.Exit{Code: 137, Signal: "SIGKILL"}
		case "new-keeper":
			kill(r.keeper())
			want.Unknown = true
			fallthrough
		default:
			r.write(e, "go", "")
		}
		if exit := r.wait(e); exit != want {
			t.Errorf("%s: %v", how, exit)
		}
		for _, p := range family {
			if p.Check() == nil {
				t.Errorf("%s: process %d is left", how, p.PID)
				kill(p)
			}
		}
		must(t, bystander.Check())
	}
}

// An ordinary user can make no cgroup and mount nothing.
func TestTasksAreKeptTheSameForAnOrdinaryUser(t *testing.T) {
	t.Parallel()
	needRoot(t)
	cmd := exec.Command("/proc/self/exe", "-test.v", "-test.run=^Test(NothingOfARun|NoStartIs|ARunStarts|Exec(Runs|Refuses)|Scripts|AClosed)")
	cmd.Dir, cmd.Env = "/", []string{"PATH=/usr/bin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	if out, err := cmd.CombinedOutput(); err != nil || strings.Count(string(out), "--- PASS") != 7 {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestANewAgentAdoptsRunsAndLearnsTheirExits(t *testing.T) {
	r := newRig(t)
	e := r.shell("raw_exec", "web", "", until("go")+"echo meanwhile; exit 7")
	e.Env = effect.Environment{Vars: map[string]string{"A": "a"}, Files: []string{"local/env"}}
	r.write(e, "local/env", "B=b")
	main := r.start(e)
	r.shutDown()
	r.write(e, "go", "")
	main.Await()

	r.boot()
	if pid := r.ok(effect.InspectTask{Run: e.Run}).(effect.TaskStarted).PID; pid != main.PID {
		t.Errorf("PID %d, want %d", pid, main.PID)
	}
	r.wait(e)
	kill(r.keeper()) // The exit is on disk too.
	if exit := r.wait(e); exit.Code != 7 || r.log(e, "stdout") != "meanwhile\n" {
		t.Errorf("%v, %q", exit, r.log(e, "stdout"))
	}
	lookup, err := r.Lookup(t.Context(), e.Run.Task)
	must(t, err)
	if got := lookup.Text("${A} ${B} ${node.datacenter}"); got != "a b dc1" {
		t.Error(got)
	}
}

func TestTasksAndTheirLogsOutliveTheKeeper(t *testing.T) {
	r := newRig(t)
	e := r.shell("raw_exec", "web", "", "trap 'echo hup' HUP; echo one; "+until("go")+"echo two; touch said; "+until("never"))
	main := r.start(e)
	r.prints(e, "one")
	old := r.keeper()
	r.shutDown()
	kill(old)
	r.write(e, "go", "")
	testenv.Eventually(t, "the task writes with no keeper", func() bool { return exists(r.dirs.Task(e.Run.Task).Path() + "/said") })

	r.boot()
	r.ok(effect.SignalTask{Run: e.Run, Signal: "SIGHUP"})
	r.prints(e, "one\ntwo\nhup\n")
	kill(r.keeper()) // This time it is the wait that starts another.
	must(t, main.Signal(syscall.SIGHUP))
	exited := make(chan messages.Exit, 1)
	go func() {
		defer close(exited)
		exited <- r.wait(e)
	}()
	r.prints(e, "hup\nhup\n")
	r.ok(effect.SignalTask{Run: e.Run})
	if exit := <-exited; !exit.Unknown {
		t.Error(exit)
	}
}

func TestNoStartIsDoubledOrOrphanedWhenTheKeeperIsKilled(t *testing.T) {
	r := newRig(t)
	r.start(r.shell("raw_exec", "first", "", "true"))
	random := rand.New(rand.NewPCG(1, 2))
	var tasks []effect.StartTask
	for range 8 {
		victim := r.keeper()
		var starts sync.WaitGroup
		for range 6 {
			e := r.shell("raw_exec", fmt.Sprint("t", len(tasks)), "", "echo $$; exec sleep 600")
			tasks = append(tasks, e)
			starts.Go(func() {
				if fault := r.do(e).Failure(); !fault.OK() {
					t.Error(fault)
				}
			})
		}
		time.Sleep(time.Duration(random.IntN(6000)) * time.Microsecond)
		kill(victim)
		starts.Wait()
	}
	for _, e := range tasks {
		pid := r.ok(effect.InspectTask{Run: e.Run}).(effect.TaskStarted).PID
		want := ""
		if pid != 0 {
			want = fmt.Sprintln(pid)
			r.prints(e, want)
		}
		running := processes(want)
		r.ok(effect.RemoveRun{Run: e.Run})
		if got := r.log(e, "stdout"); got != want || len(running) > 0 && running[0].Check() == nil {
			t.Errorf("%s is known as %d, and was started as %q", e.Run.Task, pid, got)
		}
	}
}

func TestATaskRunsAsItsUser(t *testing.T) {
	needRoot(t)
	r := newRig(t)
	r.shell("raw_exec", "other", "", "")
	e := r.shell("raw_exec", "web", "nobody", `id -un >/dev/stdout; id -G; echo $USER $LOGNAME; touch "$HOME/x" secrets/x; ls ../other/secrets || echo closed`)
	r.expect(e, "nobody\n65534\nnobody nobody\nclosed\n")
}

func TestEachStartBuildsItsEnvironmentFromTheLatestFilesInOrder(t *testing.T) {
	found, err := store.Inspect(t.TempDir() + "/state.db")
	if err != nil {
		t.Fatal(err)
	}
	db, err := found.Open()
	must(t, err)
	defer db.Close()
	held, err := tokens.Open(db, secret.New(nil))
	must(t, err)
	r := newRig(t, func(r *rig) { r.adjust = func(c *Config) { c.Tokens = held } })
	sealed := string(r.config.Secrets.Seal("${A}"))
	e := r.shell("raw_exec", "web", "", `echo $A $B $PATH $S $VAULT_TOKEN $CONSUL_HTTP_TOKEN "$RAW" '${A} ${node.datacenter} `+sealed+`'`)
	must(t, held.Vault.Put(tokens.Vault{Task: e.Run.Task, Login: tokens.Login{Token: "vt"}, Env: true}))
	must(t, held.Consul.Put(tokens.Consul{Task: e.Run.Task, Secret: "ct"}))
	e.Env = effect.Environment{
		Vars:  map[string]string{"A": "var", "PATH": "${PATH}:/opt", "S": sealed},
		Files: []string{"local/1", "local/2"}, VaultToken: true, ConsulToken: true,
	}
	r.config.HostEnv = append(r.config.HostEnv, "RAW=\xe9")
	r.write(e, "local/1", "A=1\nB=1")
	r.write(e, "local/2", "\ufeffexport B=\"b # 2\" # it's fine\r\n")
	first := "1 b # 2 /usr/bin:/bin:/opt ${A} vt ct \xe9 1 dc1 ${A}\n"
	r.expect(e, first)

	e.Run.Run++
	r.write(e, "local/1", `A={"a":"b"}`)
	if warnings := r.ok(e).(effect.TaskStarted).Warnings; len(warnings) != 1 || !strings.Contains(warnings[0], "local/1: line 1") || strings.Contains(warnings[0], " A ") {
		t.Errorf("warnings: %q", warnings)
	}
	r.expect(e, first+strings.NewReplacer("1 b", "{a:b} b", "1 dc1", "{a:b} dc1").Replace(first))

	r.write(e, "local/1", "A=1\nB=it's")
	r.ok(e) // It has started already.
	e.Run.Run++
	r.fails(e, effect.Failed, "local/1: line 2: unmatched '")
	r.write(e, "local/1", `B="\u0000"`)
	r.fails(e, effect.Fatal, "local/1: line 1: the value holds a NUL")
	r.write(e, "local/1", `B="\§"`)
	if fault := r.do(e).Failure(); fault.OK() || strings.Contains(fault.Text, "§") {
		t.Error(fault)
	}
}

func TestTheAgentsSecretsNeverReachATask(t *testing.T) {
	kept := []string{"PATH=/bin", "LANG=C", "LC_TIME=de_DE@euro", "TZ=UTC", "https_proxy=http://proxy:3128", "CONSUL_HTTP_ADDR=127.0.0.1:8500"}
	got := FilterEnv(append(strings.Fields(`CONSUL_HTTP_TOKEN=x CONSUL_HTTP_TOKEN_FILE=x CONSUL_HTTP_AUTH=x CONSUL_CLIENT_KEY=x VAULT_TOKEN=x
		NOMAD_TOKEN=x NOMAD_VAR_password=x TROUPE_TOKEN=x AWS_SECRET_ACCESS_KEY=x NOTIFY_SOCKET=x PWD=/ VAULT_ADDR=http://u:p@h
		GITHUB_TOKEN=x DB_PASSWORD=x ANYTHING=x LC_SECRET=x http_proxy=http://u:p@h HTTPS_PROXY=u:p@h`), kept...))
	if !slices.Equal(got, kept) {
		t.Error(got)
	}
}

func TestExecRunsInTheTasksPlace(t *testing.T) {
	r := newRig(t)
	e := r.shell("raw_exec", "web", "", "exec sleep 600")
	e.Env.Vars = map[string]string{"A": "a"}
	r.start(e)
	code, out := r.exec(e, driver.Command{Args: []string{"sh", "-c", "sleep 600 & cat; echo $A; ls -d local; exit 4"}, Stdin: strings.NewReader("in ")})
	if code != 4 || out != "in a\nlocal\n" {
		t.Errorf("%d, %q", code, out)
	}
	sizes := make(chan driver.Size, 1)
	sizes <- driver.Size{Rows: 30, Columns: 100}
	if code, out = r.exec(e, driver.Command{Args: []string{"sh", "-c", "stty size </dev/tty"}, TTY: true, Resize: sizes}); code != 0 || out != "30 100\r\n" {
		t.Errorf("%d, %q", code, out)
	}

	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		_, _ = r.Exec(ctx, e.Run, driver.Command{Args: []string{"sh", "-c", "setsid sleep 600 & echo $$ $! >t; mv t pids; wait"}})
	})
	var pids []byte
	testenv.Eventually(t, "the command runs", func() bool { pids, _ = r.dirs.Task(e.Run.Task).ReadFile("pids", 100); return pids != nil })
	family := processes(string(pids))
	cancel()
	running.Wait()
	testenv.Eventually(t, "the command is killed", func() bool { return family[0].Check() != nil && family[1].Check() != nil })
}

func TestScriptsAndScriptChecks(t *testing.T) {
	r := newRig(t)
	e := r.shell("raw_exec", "web", "", "exec sleep 600")
	r.start(e)
	script := func(text string, timeout time.Duration) effect.RunScript {
		return effect.RunScript{Run: e.Run, Script: messages.Script{Command: "sh", Args: []string{"-c", text}, Timeout: timeout}}
	}
	r.ok(script("true", 0))
	for _, word := range []string{"first", "second"} {
		if fault := r.do(script("seq 100000; exit 1", 0)).Failure(); fault.Kind != effect.Failed {
			t.Error(fault)
		}
		fault := r.do(script("echo "+word+"; exit 2", 0)).Failure()
		if want := "sh exited with code 2; its output is in " + r.dirs.Task(e.Run.Task).Path() + "/change_script.log"; fault.Text != want {
			t.Errorf("got %q, want %q", fault.Text, want)
		}
	}
	if log, _ := r.dirs.Task(e.Run.Task).ReadFile("change_script.log", 64<<10); !regexp.MustCompile(`(?s)code 2\nfirst\n.*code 2\nsecond\n$`).Match(log) {
		t.Errorf("the scripts' log has %d bytes, and not both outputs", len(log))
	}
	var fault effect.Fault
	testenv.Eventually(t, "the script starts in time", func() bool {
		fault = r.do(script("sleep 600", 50*time.Millisecond)).Failure()
		return fault.Kind != effect.NodeTrouble
	})
	if want := (effect.Fault{Kind: effect.Failed, Text: "sh timed out after 50ms"}); fault != want {
		t.Error(fault)
	}
	r.fails(effect.RunScript{Run: e.Run, Script: messages.Script{Command: "nope"}}, effect.Failed, "not found")
	for code, want := range []messages.CheckStatus{messages.Passing, messages.Warning, messages.Critical} {
		check := messages.Check{Type: messages.ScriptCheck, Command: "sh", Args: []string{"-c", fmt.Sprint("seq 100000; exit ", code)}}
		got := r.ok(effect.RunCheck{Run: e.Run, Probe: messages.Probe{ID: "c", Alloc: "a1", Check: check}}).(effect.Checked).Status
		if out := r.CheckOutput("c"); got != want || len(out) != maxOutput || !strings.HasPrefix(out, "1\n2\n") {
			t.Errorf("exit %d: %s with %d bytes", code, got, len(out))
		}
	}
}
