package cli_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/test/e2e"
	"github.com/troupe/troupe/internal/test/testenv"
)

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}

// pids returns those of the tasks that a name stands for.
func pids(t *testing.T, r *e2e.Harness, name string) (pids []int) {
	t.Helper()
	for _, alloc := range decode[api.Job](t, r.Must("status", "--json", name)).Allocs {
		for _, task := range alloc.Tasks {
			pids = append(pids, task.PID)
		}
	}
	return pids
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func TestAServiceFromRunToPurge(t *testing.T) {
	r := newHarness(t)
	r.Agent()
	r.Run("status").Expect(0, "No jobs")
	web := shellJob{
		name: "web", script: "trap 'echo hup' HUP; echo out $NOMAD_ALLOC_INDEX; echo err >&2; while true; do sleep 600 & wait; done",
		group: quickly + "count = 2\nnetwork {\nport \"http\" {}\n}\nservice {\nname = \"site\"\nprovider = \"nomad\"\nport = \"http\"\ntags = [\"a\"]\n}",
		task:  `kill_signal = "SIGTERM"`,
	}.file(r)
	r.Run("run", web).Expect(0, `web\[1\]/main +Started`, `^Job "web", version 0, is healthy\.$`)
	r.Run("run", web).Expect(0, `^Job "web" is unchanged`)
	r.Run("status").Expect(0, `^web +service +running +2/2 +2/2 +0 `)
	id := r.Until(`^web\[1\]/main +(\w{8}) +0 +running +\d+ +0 .* http 127\.0\.0\.1:\d+$`, "status", "we")[1]
	r.Run("status", id).Expect(0, `web\[1\]/main +Started: `)
	r.Run("services").Expect(0, `^site +nomad +127\.0\.0\.1:\d+ +- +web +`+id+` +a$`)
	r.Run("services", "nope").Expect(3)

	r.Until(`web\[0\]/main \| out 0\nweb\[1\]/main \| out 1\n`, "logs", "web")
	equal(t, r.Must("logs", id[:6]), "out 1\n")
	r.Until(`\Aerr\n\z`, "logs", "--stderr", "web[0]/main")
	equal(t, decode[struct{ Line string }](t, r.Must("logs", "--json", "web[0]")).Line, "out 0")

	follower, events := r.Start("logs", "-f", "web"), r.Start("events", "-f", "web[1]")
	follower.Await(`out 1`)
	r.Run("signal", "web[1]", "hup").Expect(0, `^web\[1\] \(`+id+`\) was signalled`)
	follower.Await(`^web\[1\]/main \| hup$`)
	events.Await(`Signaling: sending SIGHUP`)
	if strings.Contains(events.Output(), "web[0]") {
		t.Errorf("events of another replica:\n%s", events.Output())
	}
	r.Run("signal", "web", "SIGNOPE").Expect(1, "not the name of a signal")

	before := pids(t, r, "web")
	r.Run("restart", "web").Expect(0, `(?s)main +Started.*Allocation: restarting.*main +Started.*web\[0\] \(\w+\) has restarted.*web\[1\] \(\w+\) has restarted`)
	if after := pids(t, r, "web"); after[0] == before[0] || after[1] == before[1] || slices.Contains(after, 0) {
		t.Errorf("the processes were %v, and are %v", before, after)
	}
	r.Run("stop", "web/main").Expect(2, "cannot be stopped alone")
	r.Run("stop", id).Expect(0, "has stopped")
	follower.Await(`(?s)(out 1.*){3}`) // the first run, the restart and the replacement

	r.Run("stop", "we").Expect(3, `did you mean "web"`)
	r.Run("stop", "web").Expect(0, `^Job "web" has stopped`)
	follower.Wait().Expect(0)
	r.Run("status").Expect(0, `^web +service +stopped +0/2`)
	r.Run("restart", "web").Expect(1, "nothing of web is running")
	r.Run("stop", "--purge", "web").Expect(0, "is purged")
	r.Run("status", "web").Expect(3)
}

func TestAGroupOfSeveralTasks(t *testing.T) {
	r := newHarness(t)
	r.Agent()
	task := func(name, script, lifecycle string) string {
		return fmt.Sprintf("task %q {\ndriver = \"raw_exec\"\nconfig {\ncommand = \"sh\"\nargs = [\"-c\", %q]\n}\n%s\n}\n", name, script, lifecycle)
	}
	r.Must("run", shellJob{name: "app", script: forever, group: quickly +
		task("init", "echo prepared", "lifecycle {\nhook = \"prestart\"\n}") + task("side", forever, "lifecycle {\nhook = \"prestart\"\nsidecar = true\n}"),
	}.file(r))
	r.Run("exec", "app", "true").Expect(2, `name one of \["app.app/side" "app.app/main"\]`)
	equal(t, r.Must("exec", "app.app/side", "printenv", "NOMAD_TASK_NAME"), "side\n")
	r.Run("why", "init").Expect(0, `^app\[0\]/init has finished$`)

	before := pids(t, r, "app")
	r.Must("restart", "side")
	if after := pids(t, r, "app"); after[1] == before[1] || after[2] != before[2] {
		t.Errorf("the processes of init, side and main were %v, and are %v", before, after)
	}
	r.Must("restart", "app")
	equal(t, r.Must("logs", "init"), "prepared\n")
	r.Must("restart", "--all-tasks", "app")
	equal(t, r.Must("logs", "init"), "prepared\nprepared\n")
}

func TestRunSaysWhyAJobIsNotUp(t *testing.T) {
	r := newHarness(t)
	r.Agent()
	r.Run("run", shellJob{name: "crash", script: "exit 7", group: "restart {\nattempts = 0\nmode = \"fail\"\n}"}.file(r)).
		Expect(1, `^error: job "crash", version 0: crash\[0\] has failed: .*exit code 7`)
	r.Run("run", shellJob{name: "misfit", script: forever, group: "constraint {\nattribute = \"${meta.rack}\"\nvalue = \"7\"\n}"}.file(r)).
		Expect(1, `^error: .*group "misfit" does not fit this node: .*meta\.rack`)
	r.Run("why", "misfit").Expect(0, `^misfit is pending, and 0 of 1 replicas are healthy\n  group "misfit" does not fit this node`)

	needy := shellJob{name: "needy", script: forever, task: "template {\ndestination = \"local/x\"\ndata = \"{{ nomadVar \\\"nomad/jobs/needy\\\" }}\"\n}"}.file(r)
	r.Run("run", "--detach", needy).Expect(0, "is submitted")
	r.Until(`^needy\[0\]/main is waiting to start\n  template local/x is missing .*nomad/jobs/needy`, "why", "needy")
	r.Run("run", "--timeout", "2s", needy).Expect(1, "gave up waiting after 2s")

	r.Run("run", r.File("typo.hcl", "job \"typo\" {\n  tipe = \"batch\"\n}\n")).Expect(1, `typo\.hcl:2: .*did you mean "type"`)
	r.Run("run", shellJob{name: "sum", kind: "batch", script: "seq 30000"}.file(r)).Expect(0, `version 0, has finished`)
	equal(t, r.Must("logs", "-n", "2", "sum"), "29999\n30000\n")
	equal(t, strings.Count(r.Must("logs", "-n", "20000", "sum"), "\n"), 20000)
	equal(t, r.Must("logs", "-n", "0", "sum"), "")
	failed := r.Run("run", "--json", shellJob{name: "bad", kind: "batch", script: "exit 1", group: noRetries}.file(r)).Expect(1)
	equal(t, decode[struct{ OK bool }](t, failed.Stdout), struct{ OK bool }{false})
}

func TestWhyGivesTheChainOfARestartAndAHaltedRollout(t *testing.T) {
	r := newHarness(t)
	consul := testenv.StartConsul(t, testenv.ConsulOptions{})
	putKey(t, consul, "app/mode", "good")
	r.Agent("--consul-addr", consul.Addr)
	r.Must("run", shellJob{
		name: "app", script: "grep -q bad local/mode && exit 1; exec sleep 600",
		group: "count = 2\nupdate {\nmax_parallel = 1\nmin_healthy_time = \"1s\"\n}\nrestart {\ndelay = \"1h\"\ninterval = \"24h\"\n}",
		task:  "template {\ndestination = \"local/mode\"\ndata = \"{{ key \\\"app/mode\\\" }}\"\nsplay = \"10ms\"\n}",
	}.file(r))
	putKey(t, consul, "app/mode", "better")
	r.Until(`(?s)(is running, and started [^\n]*\n  what led to its last restart, at [^\n]*\n    1\. key app/mode changed\n    2\. template local/mode rendered\n.*){2}`, "why", "main")
	putKey(t, consul, "app/mode", "bad")
	r.Until(`(?s)is not healthy since its restart; 1 other replica will not restart.*is waiting to restart`, "why", "app")
}

func TestCanariesPromotionHistoryAndRevert(t *testing.T) {
	r := newHarness(t)
	r.Agent()
	job := shellJob{name: "app", script: forever, group: "count = 2\nupdate {\ncanary = 1\nmin_healthy_time = \"10ms\"\n}", task: "env {\nV = \"one\"\n}"}
	r.Must("run", job.file(r))
	r.Run("promote", "app").Expect(1, "nothing to promote")
	job.task = "env {\nV = \"two\"\n}"
	r.Run("run", job.file(r)).Expect(0, "version 1, has healthy canaries; go on with `runtime promote app`")
	r.Run("status", "app").Expect(0, ` 1 +running, canary `)
	r.Run("promote", "app").Expect(0, "version 1, is healthy")
	r.Run("history", "app").Expect(0, `^version 1, .*, stable\n  rollout successful: .*\n  app/main Env\[V\]: "one" -> "two"\nversion 0`)
	r.Run("revert", "app", "9").Expect(3)
	r.Run("revert", "app", "0").Expect(0, "version 2, has healthy canaries")
	r.Must("promote", "app")
	equal(t, r.Must("exec", "app", "sh", "-c", "echo $V"), "one\n")
}

func TestExecPassesStreamsExitCodesAndATerminal(t *testing.T) {
	r := newHarness(t)
	r.Agent()
	r.Must("run", shellJob{name: "box", script: forever, group: quickly}.file(r))
	result := r.RunWithInput("in\x00put", "exec", "box", "--task", "main", "--", "sh", "-c", "cat; echo $NOMAD_TASK_NAME >&2; exit 42").Expect(42)
	equal(t, result.Stdout+"|"+result.Stderr, "in\x00put|main\n")
	equal(t, r.RunWithInput(strings.Repeat("x", 3<<20), "exec", "box", "wc", "-c").Expect(0).Stdout, fmt.Sprintln(3<<20))
	r.Run("exec", "box", "no-such-program").Expect(1, "no-such-program")
	r.Run("exec", "box", "--task", "mane", "true").Expect(3, `its tasks are \["main"\]`)
	r.Run("exec", "box", "--").Expect(2, "an argument is missing")

	const script = `read word; until [ "$(stty size)" = "33 111" ]; do sleep 0.01; done; test -t 0 && echo "got-$word"; exit 5`
	screen, code := onTerminal(t, r, "typed\n", "exec", "--data-dir", r.DataDir, "box", "sh", "-c", script)
	if code != 5 || !strings.Contains(screen, "got-typed\r\n") {
		t.Errorf("exit code %d, and on the terminal %q", code, screen)
	}
}

func TestVariablesReachTemplates(t *testing.T) {
	r := newHarness(t)
	r.Agent()
	const path = "nomad/jobs/app"
	r.RunWithInput("s3cret\n2", "var", "put", path, "user=a=b", "--file", "password=-").Expect(0, "is saved")
	equal(t, r.Must("var", "get", path, "password"), "s3cret\n2")
	equal(t, r.Must("var", "get", path), "password=s3cret\\n2\nuser=a=b\n")
	r.Run("var", "get", path, "pass").Expect(3)
	r.Run("var", "list", "nomad/").Expect(0, `^nomad/jobs/app +default +\d+ `)
	if refused := r.Run("var", "put", "--check-index", "0", path, "a=b").Expect(1, "does not have that index"); strings.Contains(refused.Stderr, "s3cret") {
		t.Errorf("the refusal shows a secret: %s", refused)
	}
	r.Run("var", "put", path, "hunter2").Expect(2, "item 1 is not of the form NAME=VALUE")
	r.RunWithInput("\xff", "var", "put", path, "--file", "k=-").Expect(1, "not UTF-8")

	job := shellJob{name: "app", script: forever, task: "template {\ndestination = \"local/u\"\ndata = \"{{ with nomadVar \\\"" + path + "\\\" }}{{ .user }}{{ end }}\"\n}"}.file(r)
	equal(t, r.Must("render", "--data-dir", r.DataDir, job), "==> app/main local/u\na=b\n")
	r.Run("var", "purge", path).Expect(0, "is purged")
	r.Run("var", "purge", path).Expect(3)
}

func TestRenderShowsTemplatesOrWhatIsMissing(t *testing.T) {
	r := newHarness(t)
	consul := testenv.StartConsul(t, testenv.ConsulOptions{ACL: true, TLS: true, VerifyClients: true})
	job := shellJob{name: "app", script: "touch " + r.Dir + "/ran", task: "template {\ndestination = \"local/c\"\ndata = \"port={{ key \\\"app/port\\\" }}\"\n}"}.file(r)
	args := []string{
		"render", job, "--consul-addr", consul.URL, "--consul-token-file", r.File("token", consul.Token+"\r\n"),
		"--consul-ca-file", consul.CAFile, "--consul-client-cert", consul.CertFile, "--consul-client-key", consul.KeyFile,
	}
	r.Run(args...).Expect(1, `^==> app/main local/c: missing key app/port`)
	putKey(t, consul, "app/port", "80")
	equal(t, r.Must(args...), "==> app/main local/c\nport=80\n")
	r.Run("render", job).Expect(1, "Consul")
	r.ExpectNothingLeft()
}

func TestDispatchAndNamespaces(t *testing.T) {
	r := newHarness(t)
	r.Agent()
	job := shellJob{
		name: "echo", kind: "batch", script: "cat local/in; echo $NOMAD_META_to",
		job: "parameterized {\nmeta_required = [\"to\"]\n}", task: "dispatch_payload {\nfile = \"in\"\n}",
	}
	r.Run("run", job.file(r)).Expect(0, "is registered")
	r.Run("dispatch", "echo").Expect(1, `"?to"?`)
	child := decode[struct{ Job struct{ ID string } }](t, r.RunWithInput("hi ", "dispatch", "--json", "--meta", "to=you", "echo", "-").Expect(0).Stdout).Job.ID
	equal(t, r.Must("logs", child), "hi you\n")

	for _, namespace := range []string{"blue", "green"} {
		r.Run("run", shellJob{name: "tick", kind: "batch", script: "true", job: fmt.Sprintf("namespace = %q\nperiodic {\ncrons = [\"@yearly\"]\n}", namespace)}.file(r)).Expect(0)
	}
	r.Run("why", "tick").Expect(1, "name one of: tick@blue, tick@green")
	r.Run("why", "--namespace", "blue", "tick").Expect(0, `its next launch is at \S+ \S+ [A-Z+-]`)
	r.Run("dispatch", "tick@green").Expect(0, `^Job "tick/periodic-\d+@green", version 0, has finished`)
	r.Run("__complete", "stop", "t").Expect(0, `^tick@blue$`)
}
