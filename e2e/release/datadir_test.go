package release

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/internal/cli"
	"github.com/troupe/troupe/internal/engine/journal"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
)

func TestEveryStoredDataDirectoryOpensWhole(t *testing.T) {
	testdata := filepath.Join(testenv.Root(t), "e2e/release/testdata")
	current := filepath.Join(testdata, fmt.Sprintf("store%s-journal%s.tar.gz", formatOf(t, "state/store"), formatOf(t, "engine/journal")))
	if *record {
		recordDataDirectory(t, current)
	}
	archives, err := filepath.Glob(filepath.Join(testdata, "*.tar.gz"))
	must(t, err)
	if !slices.Contains(archives, current) {
		t.Errorf("there is no %s; add it with `go test ./e2e/release -run DataDirectory -record`", filepath.Base(current))
	}
	for _, archive := range archives {
		t.Run(filepath.Base(archive), func(t *testing.T) {
			dir := t.TempDir()
			run(t, "tar", "-xzf", archive, "-C", dir)
			checkTimeline(t, dir)
			checkEvents(t, dir)
			checkNode(t, dir)
		})
	}
}

// formatOf reads the version of a package's format from its source.
func formatOf(t *testing.T, pkg string) string {
	source, err := os.ReadFile(filepath.Join(testenv.Root(t), "internal", pkg, "format.go"))
	must(t, err)
	match := regexp.MustCompile(`\bformat(?:Version)? += (\d+)`).FindSubmatch(source)
	if match == nil {
		t.Fatalf("found no format version in package %s; has it moved?", pkg)
	}
	return string(match[1])
}

// recordDataDirectory works in namespaces, so that no name or path of this machine is kept.
// The program has a version, as a release would, so later actors only show its journal.
func recordDataDirectory(t *testing.T, archive string) {
	program := filepath.Join(t.TempDir(), "record")
	run(t, "go", "build", "-buildvcs=true", "-o", program, "./e2e/release/testdata/record")
	const script = `hostname example && mount -t tmpfs tmpfs /var/lib && "$1" /var/lib/troupe &&
		tar -C /var/lib/troupe --sort=name --numeric-owner -czf "$2" state.db journal alloc`
	run(t, "unshare", "--uts", "--net", "--pid", "--fork", "--mount-proc", "sh", "-c", script, "sh", program, archive)
}

func checkTimeline(t *testing.T, dir string) {
	var timeline strings.Builder
	report, err := journal.Replay(t.Context(), dir, journal.Options{Kinds: actors.Kinds(), Timeline: &timeline, Verbose: true})
	must(t, err)
	if report.Messages == 0 || report.Messages != int(report.Last) || report.Difference != nil {
		t.Errorf("the journal was not read from its first message to its last: %+v", report)
	}
	for _, want := range []string{"finished", "greet", "local/greeting", "StartTask", "on-demand"} {
		if !strings.Contains(timeline.String(), want) {
			t.Errorf("the timeline lacks %q:\n%s", want, &timeline)
		}
	}
}

// checkEvents reads the journal as a person would, in the terminal and as a page.
func checkEvents(t *testing.T, dir string) {
	var out strings.Builder
	page := filepath.Join(t.TempDir(), "page.html")
	for _, args := range [][]string{{"replay", dir}, {"replay", dir, "--since", "1h", "--html", page}} {
		if code := cli.Run(args, nil, nil, &out, &out); code != 0 {
			t.Fatalf("%v exits %d:\n%s", args, code, &out)
		}
	}
	if !regexp.MustCompile(`(?m)^[\d:.]{12}  finished\S+/greet +Terminated: exit code 0$`).MatchString(out.String()) {
		t.Errorf("the end of the task is not shown:\n%s", &out)
	}
	html, err := os.ReadFile(page)
	must(t, err)
	if !regexp.MustCompile(`aria-label="finished\S+/greet".*tl-running.*Terminated: exit code 0`).Match(html) {
		t.Errorf("the page has no lane with the task's run:\n%s", html)
	}
}

func checkNode(t *testing.T, dir string) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	node, err := troupe.Open(ctx, troupe.Config{DataDir: dir, Address: "127.0.0.1", KeepFor: 100 * 365 * 24 * time.Hour})
	must(t, err)
	defer func() { must(t, node.Close(ctx, troupe.StopTasks)) }()

	ranOnce := func(key troupe.JobKey, want string) troupe.Task {
		t.Helper()
		job, err := node.WaitJob(ctx, key, nil)
		must(t, err)
		allocs, err := node.Allocs(ctx, troupe.AllocFilter{Job: key})
		must(t, err)
		if job.Failed || len(allocs) != 1 || allocs[0].State != messages.AllocComplete {
			t.Fatalf("want one complete allocation of %s, got %+v", key, allocs)
		}
		task, _ := allocs[0].Task("greet")
		log, err := node.Logs(ctx, task.Task, troupe.LogOptions{})
		must(t, err)
		defer log.Close()
		if got, err := io.ReadAll(log); string(got) != want {
			t.Errorf("the log of %s is %q, %v; want %q", key, got, err, want)
		}
		return task
	}

	task := ranOnce(troupe.JobKey{ID: "finished"}, "Hello, Zoë\n")
	if task.Exit == nil || task.Exit.Code != 0 || task.StartedAt == 0 || task.FinishedAt < task.StartedAt || len(task.Events) == 0 {
		t.Errorf("the finished task has lost some of its history: %+v", task)
	}
	variable, err := node.Variable(ctx, "", "nomad/jobs")
	if err != nil || variable.Items["name"] != "Zoë" || variable.ModifyIndex == 0 {
		t.Errorf("the variable is %+v, %v", variable, err)
	}

	// Both stored versions still run.
	onDemand := troupe.JobKey{ID: "on-demand"}
	dispatch := func(want string) {
		t.Helper()
		child, err := node.Dispatch(ctx, onDemand, nil, nil)
		must(t, err)
		ranOnce(child.Job, want)
	}
	dispatch("Good evening, Zoë\n")
	source, err := node.Source(ctx, onDemand, 0)
	must(t, err)
	if text := *source.Job.TaskGroups[0].Tasks[0].Templates[0].EmbeddedTmpl; !strings.HasPrefix(text, "Good morning") {
		t.Errorf("the source of version 0 has the template %q", text)
	}
	_, err = node.Revert(ctx, onDemand, 0)
	must(t, err)
	dispatch("Good morning, Zoë\n")
}
