package cli_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/engine/journal"
	"github.com/troupe/troupe/internal/test/testenv"
)

func TestAnIncidentIsOneFile(t *testing.T) {
	r := newHarness(t)
	r.Setenv("TZ", "UTC")
	consul := testenv.StartConsul(t, testenv.ConsulOptions{})
	putKey(t, consul, "shop/pool", "good-MARKED")
	job := shellJob{
		name: "shop", script: ": arg-MARKED; grep -q good local/pool || { cat local/pool >&2; exit 2; }; exec sleep 600",
		job: `meta { m = "meta-MARKED" }`, group: noRetries + quickly,
		task: `env { E = "env-MARKED" }
			template {
				data        = "text-MARKED {{ key \"shop/pool\" }}"
				destination = "local/pool"
				splay       = "0s"
			}
			service {
				name = "shop"
				check {
					type     = "script"
					command  = "sh"
					args     = ["-c", "echo $E check-MARKED; cat local/pool; exit 2"]
					interval = "1s"
					timeout  = "1s"
				}
			}`,
	}
	fetch := shellJob{name: "fetch", kind: "batch", script: "true", group: noRetries, task: fmt.Sprintf(`artifact {
		source = "http://user:password-MARKED@127.0.0.1:%d/file?token=query-MARKED"
		headers { Authorization = "header-MARKED" }
	}`, testenv.FreePort(t))}
	broken := shellJob{name: "broken", kind: "batch", script: "true", group: noRetries, task: `template {
		data        = "{{ printf \"%s\" \"literal-MARKED\" | parseInt }}"
		destination = "local/number"
	}`}
	r.Setenv("CONSUL_HTTP_ADDR", consul.Addr)
	agent := r.Agent()
	for _, job := range []shellJob{job, fetch, broken} {
		r.Must("run", "--detach", job.file(r))
	}
	r.Until("is critical .*check-MARKED", "events", "shop")
	putKey(t, consul, "shop/pool", "bad-MARKED")
	for _, name := range []string{"shop", "fetch", "broken"} {
		r.Until("Allocation: failed", "events", name)
	}
	agent.Stop()

	t.Run("lines", func(t *testing.T) {
		out := r.Run("replay", r.DataDir).Expect(0, `\A-- \d{4}-\d\d-\d\d UTC$`, "the actors did the same again",
			`^[\d:.]{12}  shop\[0\]/main +Terminated: exit code 2\n +because key shop/pool changed, at [\d:.]{12}$`).Stdout
		equal(t, strings.Contains(out, "StartTask"), false)
	})

	var crash journal.Event
	t.Run("JSON", func(t *testing.T) {
		for line := range strings.Lines(r.Must("replay", r.DataDir, "--json", "--job", "shop")) {
			e := decode[journal.Event](t, line)
			if equal(t, e.Job.ID, "shop"); e.Exit != nil && e.Exit.Code == 2 {
				crash = e
			}
		}
		if len(crash.Causes) == 0 || crash.Causes[0].Text != "key shop/pool changed" {
			t.Fatalf("the crash is %+v", crash)
		}
		r.Run("replay", r.DataDir, "-v", "--from", fmt.Sprint(crash.Message), "--until", fmt.Sprint(crash.Message)).Expect(0, `\A#\d+ .* <- TaskExited`)
		r.Run("replay", r.DataDir, "--json", "-v").Expect(2, "cannot go with")
	})

	t.Run("since", func(t *testing.T) {
		// A duration counts back from the last message that is replayed, however long ago that was.
		for _, since := range []string{crash.At.Std().Format(time.RFC3339Nano), "0s"} {
			out := r.Must("replay", r.DataDir, "--json", "--job", "shop", "--since", since, "--until", fmt.Sprint(crash.Message))
			if !strings.Contains(out, "exit code 2") || strings.Contains(out, "Restart Signaled") {
				t.Errorf("since %s:\n%s", since, out)
			}
		}
		r.Run("replay", r.DataDir, "--since", "2200-01-01").Expect(3, "no message matches --since 2200-01-01T00:00:00Z")
		r.Run("replay", r.DataDir, "--since", "soon").Expect(2, "want a duration")
	})

	t.Run("page", func(t *testing.T) {
		dir := t.TempDir()
		path := filepath.Join(dir, "incident.html")
		r.Run("replay", r.DataDir, "--html", path).Expect(0, `\AReplayed .*\nWrote .*incident.html\.$`)
		page, err := os.ReadFile(path)
		testenv.Check(t, err)
		for _, want := range []string{"key shop/pool changed", "template local/pool rendered", "Crashed: exit code 2", "of service shop is critical", "Failed Artifact Download", "local/number: line 1 has an error"} {
			if !bytes.Contains(page, []byte(want)) {
				t.Errorf("the page lacks %q", want)
			}
		}
		if leaks := regexp.MustCompile(`.{0,150}MARKED`).FindAll(page, -1); leaks != nil {
			t.Errorf("the page holds %s", bytes.Join(leaks, []byte("\n")))
		}

		r.Run("replay", r.DataDir, "--html", path, "--until", "999999").Expect(1, "was not written")
		r.Run("replay", r.DataDir, "--html", path, "--job", "nope").Expect(3, "no message matches")
		r.Run("replay", r.DataDir, "--html", dir).Expect(1, "not a regular file")
		r.Run("replay", r.DataDir, "--html", filepath.Join(dir, "no", "page.html")).Expect(1, "cannot create a file in .*no such file")
		again, _ := os.ReadFile(path)
		if files, _ := os.ReadDir(dir); len(files) != 1 || !bytes.Equal(again, page) {
			t.Errorf("a failure has changed the page, or left a file: %v", files)
		}
	})
}
