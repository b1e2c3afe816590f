//go:build linux

package jobs

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	op "github.com/troupe/troupe/e2e/internal/operator"
)

// nextSecond returns once a launch gets another name than the last.
func nextSecond() { time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second))) }

func TestAParentShowsItsRunsAlsoOnceTheyAreCollected(t *testing.T) {
	t.Parallel()
	n := op.New(t).Boot("")
	mended := filepath.Join(n.Dir, "mended")
	n.Deploy(op.Spec{
		ID: "nightly", Type: "batch", Job: `periodic { crons = ["0 0 1 1 * 2099"] }`, Group: op.Once,
		Script: "test -e " + mended + " && exec echo saved; echo disk full >&2; exit 1",
	})
	metric := func(name, value string) {
		t.Helper()
		text, err := n.Get("/metrics")
		op.Check(t, err)
		line := regexp.MustCompile(`(?m)^troupe_job_` + name + `\{job_id="nightly",namespace="default"\} ` + value + `$`)
		op.Check(t, op.Want(line.Match(text), "no metric matches %s", line))
	}
	const now = `1\.\d+e\+09`

	n.Run("logs", "nightly").Expect(1, "nightly has had no run yet")
	metric("last_success_timestamp_seconds", "0")
	metric("created_timestamp_seconds", now)
	metric("last_run_failed", "0")

	var children []string
	for range 2 {
		n.Run("dispatch", "nightly")
		children = n.Children("nightly")
		n.Dead(children[len(children)-1])
		nextSecond()
	}
	second := children[1]
	failure := second + ` failed \d+s ago: task "main" failed: .*exit code 1`
	n.Run("status").Expect(0, `nightly +periodic +running, last run failed`, failure)
	n.Run("status", "nightly").Expect(0, "no run has succeeded yet", second+` +\S+.* failed +task "main" failed`)
	n.Run("why", "nightly").Expect(0, "nightly is running, and its last run failed", failure, second+`\S*/main has failed`, "disk full", "OUTCOME")
	if wrong := n.Run("why").Expect(0, failure, "disk full").Stdout; strings.Count(wrong, "disk full") != 1 || strings.Contains(wrong, children[0]) {
		t.Errorf("want one finding, got:\n%s", wrong)
	}
	for _, flags := range [][]string{{"--stderr"}, {"--stderr", "-f", "--task", "main"}} {
		if logs := n.Run(append([]string{"logs", "nightly"}, flags...)...).Expect(0, failure); logs.Stdout != "disk full\n" {
			t.Errorf("with %q, the output is %q", flags, logs.Stdout)
		}
	}
	n.Run("logs", "nightly", "--task", "other").Expect(3, `has no task "other"`)
	metric("last_run_failed", "1")

	for _, child := range children {
		n.Must("stop", "--purge", child)
	}
	op.Eventually(t, func() error { return op.Want(len(n.Children("nightly")) == 0, "children are left") })
	n.Deploy(op.Spec{ID: "other", Type: "batch", Job: "parameterized {}"}) // It returns once all before it is in the store.
	n.Agent.Kill()
	n.Again()
	n.Run("why", "nightly").Expect(0, failure, children[0])
	n.Run("logs", "nightly").Expect(1, "the output of "+second+" is gone", children[0]+` .* failed`)

	op.Check(t, os.WriteFile(mended, nil, 0o644))
	follower := n.Start("logs", "-f", "nightly")
	follower.Await("waiting for the next run")
	n.Must("dispatch", "nightly")
	follower.Await("saved")
	n.Until("its last success was", "status", "nightly")
	n.Run("why").Expect(0, "Nothing is wrong")
	metric("last_success_timestamp_seconds", now)
	metric("last_run_failed", "0")
}
