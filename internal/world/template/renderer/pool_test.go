package renderer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/internal/text/lazy"
)

func TestMain(m *testing.M) {
	RunIfHelper()
	os.Exit(m.Run())
}

const spin = `{{ range loop 1000000000000 }}{{ end }}`

func newPool(t *testing.T) *Pool {
	p := NewPool()
	t.Cleanup(p.Close)
	return p
}

// everyKey answers each request as a key with one value.
func everyKey(value string) func(Question) Answer {
	body, _ := json.Marshal([]struct{ Value []byte }{{[]byte(value)}})
	return func(Question) Answer { return Answer{Status: http.StatusOK, Body: body, Rev: value} }
}

func run(t *testing.T, p *Pool, text, value string, env map[string]string) Outcome {
	t.Helper()
	outcome, err := p.Execute(t.Context(), Job{Template: Template{Text: text}, Env: env}, Caller{Answer: everyKey(value)})
	if err != nil {
		t.Errorf("%s: %v", text, err)
	}
	return outcome
}

func idlePID(p *Pool) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle == nil {
		return 0
	}
	return p.idle.cmd.Process.Pid
}

func TestRunawayTemplateFailsAlone(t *testing.T) {
	p := newPool(t)
	for text, cause := range map[string]string{
		`{{ define "x" }}{{ executeTemplate "x" }}{{ end }}{{ executeTemplate "x" }}`: "recurses|processor",
		`{{ define "x" }}{{ template "x" }}{{ end }}{{ template "x" }}`:               "recurses|depth|processor",
		`{{ $m := sprig_dict }}{{ sprig_set $m "m" $m }}`:                             "recurses|processor",
		`{{ $s := "x" }}{{ range loop 99 }}{{ $s = print $s $s }}{{ end }}`:           "memory|processor",
		`{{ sprig_repeat 100000000000 "x" }}`:                                         "memory",
		`{{ sprig_repeat 17000000 "x" }}`:                                             "limit is 16 MiB",
	} {
		failure := run(t, p, text, "", nil).Failure
		if failure == nil || !lazy.Regexp(cause)().MatchString(failure.Cause) {
			t.Errorf("%s: got %v, want %s", text, failure, cause)
		}
		if got := run(t, p, `{{ key "a" }}`, text, nil); string(got.Output) != text {
			t.Errorf("after %s: %+v", text, got)
		}
	}
}

func TestOthersRenderWhileReplicasSpinOnce(t *testing.T) {
	p := newPool(t)
	text := `{{ if env "SPIN" }}` + spin + `{{ end }}ok`
	var replicas sync.WaitGroup
	for range 20 {
		replicas.Go(func() {
			if f := run(t, p, text, "", map[string]string{"SPIN": "1"}).Failure; f == nil || !strings.Contains(f.Cause, "processor time") {
				t.Errorf("a spinning template got %v", f)
			}
		})
	}
	testenv.Eventually(t, "the spinning template to make way", func() bool { return len(p.slow) > 0 })
	for _, text := range []string{"ok", text} {
		if got := run(t, p, text, "", nil); string(got.Output) != "ok" {
			t.Errorf("an innocent template got %+v", got)
		}
	}
	if len(p.slow) == 0 {
		t.Error("the innocent templates waited for the end of the spinning one")
	}
	if replicas.Wait(); p.Executions() != 3 {
		t.Errorf("%d executions, want 3", p.Executions())
	}
}

func TestManySlowTemplatesLeaveTheQuickLaneFree(t *testing.T) {
	p := newPool(t)
	for range maxSlow {
		p.slow <- struct{}{}
	}
	ended := make(chan error)
	go func() {
		_, err := p.Execute(t.Context(), Job{Template: Template{Text: spin}}, Caller{})
		ended <- err
	}()
	testenv.Eventually(t, "the slow template to be evicted", func() bool { return p.Executions() == 1 && len(p.quick) == 0 })
	if got := run(t, p, "ok", "", nil); string(got.Output) != "ok" {
		t.Errorf("an innocent template got %+v", got)
	}
	<-p.slow
	testenv.Eventually(t, "the slow template to run again", func() bool { return p.Executions() == 3 })
	if p.Close(); !errors.Is(<-ended, errClosed) {
		t.Error("Close did not end the execution")
	}
}

func TestReplicasOfOneTextLeaveASlowSlotToOthers(t *testing.T) {
	p := newPool(t)
	var replicas sync.WaitGroup
	defer replicas.Wait()
	defer p.Close()
	const count = maxSlow + 1
	for i := range count {
		job := Job{Template: Template{Text: `{{ env "INDEX" }}` + spin}, Env: map[string]string{"INDEX": strconv.Itoa(i)}}
		replicas.Go(func() { _, _ = p.Execute(t.Context(), job, Caller{}) })
	}
	testenv.Eventually(t, "every replica to turn slow", func() bool { return p.Executions() >= count && len(p.quick)+len(p.suspect) == 0 })
	if len(p.slow) == maxSlow {
		t.Error("the replicas hold every slot")
	}
}

func TestReplicasOfARunawayAreSparedItsWholeLimit(t *testing.T) {
	p := newPool(t)
	const count, text = 6, `{{ if ne (env "INDEX") "quick" }}` + spin + `{{ end }}ok`
	execute := func(index string) Outcome {
		outcome, err := p.Execute(t.Context(), Job{Template: Template{Text: text}, Env: map[string]string{"INDEX": index}}, Caller{Task: "web"})
		if err != nil {
			t.Error(err)
		}
		return outcome
	}
	var replicas sync.WaitGroup
	var whole atomic.Int32
	for i := range count {
		replicas.Go(func() {
			if f := execute(strconv.Itoa(i)).Failure; f == nil || !strings.Contains(f.Cause, "more than 2s of processor time") {
				t.Errorf("replica %d got %v", i, f)
			} else if f.Runaway {
				whole.Add(1)
			}
		})
	}
	testenv.Eventually(t, "a replica to turn slow", func() bool { return len(p.slow) > 0 })
	if got := execute("quick"); string(got.Output) != "ok" {
		t.Errorf("the replica that does not spin got %+v", got)
	}
	if replicas.Wait(); whole.Load() > maxSlowPerTemplate {
		t.Errorf("%d of %d replicas ran to the limit", whole.Load(), count)
	}
	if left := p.memos[Template{Text: text}].byTask; len(left) != 0 {
		t.Errorf("the verdict outlives its replicas: %v", left)
	}
}

func TestAVerdictHoldsOnlyForThoseWhoWaitedWithTheRunaway(t *testing.T) {
	p, text := newPool(t), Template{Text: "x"}
	first, waiting, other := p.enter(text, Caller{Task: "web"}), p.enter(text, Caller{Task: "web"}), p.enter(text, Caller{Task: "db"})
	first.replicas.runaway.Store(&Failure{})
	later := p.enter(text, Caller{Task: "web"})
	for v, want := range map[*request]bool{first: true, waiting: true, other: false, later: false} {
		if got := v.replicas.runaway.Load() != nil; got != want {
			t.Errorf("a caller for %s is under the verdict: %v", v.Task, got)
		}
		p.leave(v)
	}
}

func TestKilledRendererBlamesNobody(t *testing.T) {
	p := newPool(t)
	run(t, p, "first", "", nil)
	pid := idlePID(p)
	kill := sync.OnceFunc(func() { _ = syscall.Kill(pid, syscall.SIGKILL) })
	got, err := p.Execute(t.Context(), Job{Template: Template{Text: `{{ key "a" }}`}}, Caller{Answer: func(q Question) Answer {
		kill()
		return everyKey("v")(q)
	}})
	if err != nil || string(got.Output) != "v" || idlePID(p) == pid {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestRendererEndsWhenIdleLeakyOrAbandoned(t *testing.T) {
	p := newPool(t)
	if run(t, p, `{{ range loop 200 }}{{ range loop 2 }}{{ break }}{{ end }}{{ end }}`, "", nil); idlePID(p) != 0 {
		t.Error("a renderer that leaked goroutines was kept")
	}
	p = newPool(t)
	p.idleTimeout = 10 * time.Millisecond
	run(t, p, "x", "", nil)
	testenv.Eventually(t, "the idle renderer to go", func() bool { return idlePID(p) == 0 })

	proc, err := startProcess()
	if err != nil {
		t.Fatal(err)
	}
	defer proc.end()
	proc.out.Close() // as when the agent dies
	if _, err := readFrame(proc.reader); err == nil {
		t.Error("an abandoned renderer went on")
	}
}

func TestOnlyIdenticalRendersAreShared(t *testing.T) {
	p := newPool(t)
	var tasks sync.WaitGroup
	for i := range 1000 {
		tasks.Go(func() {
			zone, value := strconv.Itoa(i%2), strconv.Itoa(i%3)
			got := run(t, p, `{{ env "ZONE" }} {{ key "a" }}`, value, map[string]string{"ZONE": zone, "ID": strconv.Itoa(i)})
			if string(got.Output) != zone+" "+value {
				t.Errorf("task %d got %q", i, got.Output)
			}
		})
	}
	if tasks.Wait(); p.Executions() != 6 {
		t.Errorf("%d executions for 6 distinct renders", p.Executions())
	}
	const random = `{{ sprig_randInt 0 1000000000000000 }}`
	if a, b := run(t, p, random, "", nil), run(t, p, random, "", nil); bytes.Equal(a.Output, b.Output) {
		t.Errorf("two random renders both gave %q", a.Output)
	}
}

func TestTemplatesSeeOnlyTheTasksEnvironment(t *testing.T) {
	t.Setenv("AGENT_ONLY", "leak")
	got := run(t, newPool(t), `{{ spew_dump 1 }}[{{ env "AGENT_ONLY" }}] {{ envOrDefault "AGENT_ONLY" "d" }} {{ envOrDefault "E" "d" }}{{ mustEnv "A" }}`,
		"", map[string]string{"A": "a=b", "E": ""})
	if string(got.Output) != "[] d a=b" {
		t.Errorf("got %+v", got)
	}
}

func TestErrorsNameLineAndCauseButNoFetchedValue(t *testing.T) {
	p := newPool(t)
	for text, want := range map[string]string{
		`{{ key "a" | parseInt }}`:                  "strconv.ParseInt: parsing [redacted]: invalid syntax",
		`{{ key "a" | toUpper | parseBool }}`:       "parseBool",
		`{{ key "a" | base64Encode | sprig_fail }}`: "sprig_fail",
		`{{ range key "a" }}{{ end }}`:              "range can't iterate over",
		`{{ key "a" | mustEnv }}`:                   "required environment variable",
		`{{ (key "a").Port }}`:                      "can't evaluate field Port in type string",
		`{{ mustEnv "PORT" }}`:                      "variable PORT is empty",
		`{{ plugin "true" }}`:                       "so it is denied",
		`{{ writeToFile "a" "" "" "0644" "x" }}`:    "template.allow_functions",
		`{{ define "x" }}{{ key "a" | parseInt }}{{ end }}` + "\n" + `{{ executeTemplate "x" }}`: "invalid syntax",
	} {
		f := run(t, p, "\n"+text, `hunter2 "qq`, nil).Failure
		if f == nil || f.Line != 2 || !strings.Contains(f.Cause, want) || lazy.Regexp(`(?i)hunter|aHVudG|qq`)().MatchString(f.Cause) {
			t.Errorf("%s: got %v, want line 2 and %q", text, f, want)
		}
	}
}

func TestAllowedPluginRunsWithoutEnvironment(t *testing.T) {
	job := Job{Template: Template{Text: `{{ plugin "/bin/echo" "hi" }}[{{ plugin "/usr/bin/env" }}]`, AllowPlugin: true}}
	if got, err := newPool(t).Execute(t.Context(), job, Caller{}); err != nil || string(got.Output) != "hi[]" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAPluginIsFoundByNameAndItsErrorsAreClear(t *testing.T) {
	p := newPool(t)
	for text, want := range map[string]string{
		`{{ plugin "echo" "hi" }}`:                           `^hi$`,
		`{{ key "a" }}{{ plugin "no-such" }}`:                `: the plugin "no-such" was not found on the agent's PATH$`,
		`{{ plugin "/no/such" }}`:                            `: the plugin "/no/such" cannot be run: no such file or directory$`,
		`{{ plugin (key "a") }}`:                             `: the plugin "\*" was not found on the agent's PATH$`,
		`{{ plugin "sh" "-c" "echo $0; exit 3" (key "a") }}`: `: the plugin "sh" failed: exit status 3$`,
	} {
		outcome, err := p.Execute(t.Context(), Job{Template: Template{Text: text, AllowPlugin: true, PluginPath: ".:/usr/bin:/bin"}}, Caller{Answer: everyKey("hunter2")})
		got := string(outcome.Output)
		if outcome.Failure != nil {
			got = outcome.Failure.Cause
		}
		if err != nil || !lazy.Regexp(want)().MatchString(got) {
			t.Errorf("%s: got %q, %v, want %s", text, got, err, want)
		}
	}
}

func TestFramesOfAnotherVersionOrSizeAreRefused(t *testing.T) {
	for wire, want := range map[string]string{"\x02\x00\x00\x00\x01\xa0": "version 2", "\x01\xff\xff\xff\xff": "too large"} {
		if _, err := readFrame(strings.NewReader(wire)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: %v", wire, err)
		}
	}
}

func FuzzFrame(f *testing.F) {
	for _, seed := range []frame{
		{Job: &Job{Template: Template{Text: "\xff"}, Env: map[string]string{"a": "b"}}},
		{Answer: &Answer{Status: 200, Body: []byte("x")}},
		{End: &end{Outcome: Outcome{Failure: &Failure{Line: 1}, Reads: []Read{{Absent: true}}}}},
	} {
		var wire bytes.Buffer
		_ = writeFrame(&wire, seed)
		f.Add(wire.Bytes())
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		read, err := readFrame(bytes.NewReader(wire))
		var once, twice bytes.Buffer
		if err != nil || writeFrame(&once, read) != nil {
			return
		}
		again, err := readFrame(bytes.NewReader(once.Bytes()))
		if err != nil || writeFrame(&twice, again) != nil || !bytes.Equal(once.Bytes(), twice.Bytes()) {
			t.Errorf("a frame changed on the wire: %v", err)
		}
	})
}

func TestAnUnknownFunctionFailsThoughItIsNeverCalled(t *testing.T) {
	got := run(t, newPool(t), "{{ key \"a\" }}\n{{ if false }}{{ quote 1 }}{{ end }}", "value", nil)
	const want = `line 2: function "quote" not defined; did you mean "sprig_quote"?`
	if got.Failure == nil || got.Failure.Error() != want || len(got.Reads) > 0 {
		t.Errorf("the outcome is %+v, with the failure %v; want %s", got, got.Failure, want)
	}
}
