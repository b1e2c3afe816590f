package troupe_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/test/journaltest"
	"github.com/troupe/troupe/messages"
)

const (
	batch   = `type = "batch"`
	noRetry = "restart { attempts = 0 }\nreschedule {\nattempts = 0\nunlimited = false\n}"
)

func TestOpenNeedsRunHelper(t *testing.T) {
	fails(t, errWithoutHelper, troupe.ErrInvalid, "call troupe.RunHelper() first")
}

func TestOpenNamesEverySettingThatIsWrong(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	_, err := troupe.Open(t.Context(), troupe.Config{
		DataDir: dir, Address: "localhost", MinPort: 40000, JournalSize: 10, TaskEnv: []string{"NAME"},
		HostVolumes: map[string]troupe.HostVolume{"v": {Path: "relative"}}, Templates: troupe.TemplateConfig{AllowFunctions: []string{"key"}},
	})
	for _, key := range []string{"address", "min_dynamic_port", "journal.max_size", "task_env", `host_volume "v"`, "template.allow_functions"} {
		fails(t, err, troupe.ErrInvalid, key)
	}
	if _, err := os.Stat(dir); err == nil {
		t.Error("a refused config made the data directory")
	}
	fails(t, errOf(troupe.Open(t.Context(), troupe.Config{})), troupe.ErrInvalid, "data_dir")
}

func TestAFailedOpenFreesTheDataDirectory(t *testing.T) {
	config := troupe.Config{DataDir: t.TempDir(), Address: "127.0.0.1", Consul: troupe.ConsulConfig{Address: "ftp://127.0.0.1"}}
	for range 2 {
		fails(t, errOf(troupe.Open(t.Context(), config)), troupe.ErrInvalid, "ftp://")
	}
}

func TestASecondNodeOnADataDirectoryIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	fails(t, errOf(troupe.Open(r.ctx, r.config)), troupe.ErrConflict, "another node")
}

func TestABatchJobRunsWithNoneOfTheProgramsEnvironment(t *testing.T) {
	t.Setenv("AGENT_ONLY", "leaked")
	r := newRig(t, troupe.Config{Name: "n1", Meta: map[string]string{"rack": "r7"}, TaskEnv: []string{"GIVEN=yes"}})
	events := must(r.Subscribe(r.ctx, troupe.EventFilter{}))
	s := script{id: "hello", job: batch, run: `echo "${node.unique.name} ${meta.rack} $GIVEN [$AGENT_ONLY]"; echo oops >&2`}
	job, err := r.WaitJob(r.ctx, r.submit(s).Job, nil)
	if r.ok(err); job.Failed {
		t.Error("the job failed")
	}
	task := r.latest(s.key())
	for want, options := range map[string]troupe.LogOptions{
		"n1 r7 yes []\n": {}, "oops\n": {Stderr: true}, "yes []\n": {Offset: 6, Follow: true}, "[]\n": {Offset: 3, FromEnd: true},
	} {
		if got := r.output(task, options); got != want {
			t.Errorf("logs with %+v: %q; want %q", options, got, want)
		}
	}
	r.ok(r.Close(r.ctx, troupe.StopTasks))
	var types []messages.EventType
	for event, err := events.Next(r.ctx); !errors.Is(err, troupe.ErrClosed); event, err = events.Next(r.ctx) {
		r.ok(err)
		types = append(types, event.Type)
	}
	if started := slices.Index(types, messages.EventStarted); started < 0 || slices.Index(types, messages.EventTerminated) < started {
		t.Errorf("events: %q", types)
	}
	if !strings.Contains(r.log.String(), `"event":"Started","job":"hello"`) {
		t.Error("the start is not in the log")
	}
}

func TestTheNextNodeAdoptsTasksAndLearnsWhatHappenedMeanwhile(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	gate := filepath.Join(t.TempDir(), "gate")
	web := r.start(script{id: "web", run: idle})
	once := r.start(script{id: "once", job: batch, group: noRetry, run: fmt.Sprintf("until [ -e %s ]; do sleep 0.02; done; echo alone; exit 7", gate)})
	index := r.Index()
	r.ok(r.Close(r.ctx, troupe.LeaveTasks))
	r.ok(os.WriteFile(gate, nil, 0o600))
	waitGone(t, once.PID)

	r.open()
	if jobs := must(r.Jobs(r.ctx)); len(jobs) != 2 || jobs[0].ModifyIndex <= index {
		t.Fatalf("right after Open: %+v", jobs)
	}
	if again := r.running(web.Task, 1); again.PID != web.PID || again.Restarts != 0 {
		t.Errorf("was %+v\nis  %+v", web, again)
	}
	alloc := r.finished(once.Task.Alloc)
	if exit := alloc.Tasks[0].Exit; alloc.State != messages.AllocFailed || exit == nil || exit.Code != 7 {
		t.Errorf("%s, %v", alloc.State, exit)
	}
	r.prints(once.Task, "alone")
}

func TestCloseStopsTasksInOrderAndTheyStayStopped(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	s := script{id: "web", run: "trap 'echo bye; exit 0' TERM; echo ready; " + idle}
	task := r.start(s).Task
	r.prints(task, "ready")
	r.ok(r.Close(r.ctx, troupe.StopTasks))
	wantNoProcesses(t, r.config.DataDir)

	fails(t, errOf(r.Submit(r.ctx, s.file())), troupe.ErrClosed, "closed")
	fails(t, errOf(r.Jobs(r.ctx)), troupe.ErrClosed, "closed")
	fails(t, errOf(r.WaitIndex(r.ctx, r.Index())), troupe.ErrClosed, "closed")
	r.ok(r.Close(r.ctx, troupe.LeaveTasks))

	r.open()
	r.prints(task, "bye")
	if job := must(r.Job(r.ctx, s.key())); !job.Stopped || job.State != messages.JobDead {
		t.Errorf("%+v", job)
	}
}

func TestCloseKillsWhatStillRunsWhenItsContextEnds(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	task := r.start(script{id: "stubborn", task: `kill_timeout = "9m"`, run: "trap 'echo no' TERM; echo ready; " + idle}).Task
	r.prints(task, "ready")
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	closed := make(chan error)
	go func() { closed <- r.Close(ctx, troupe.StopTasks) }()
	r.prints(task, "no")
	fails(t, errOf(r.Submit(r.ctx, script{id: "late", run: idle}.file())), troupe.ErrClosed, "closed")
	cancel()
	fails(t, <-closed, context.Canceled, "were killed")
	wantNoProcesses(t, r.config.DataDir)
}

func TestNoJobSlipsPastAClose(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	var submitters sync.WaitGroup
	for i := range 4 {
		submitters.Go(func() {
			for j := range 10 {
				if _, err := r.Submit(r.ctx, script{id: fmt.Sprint("job-", i, "-", j), run: "exec sleep 600"}.file()); err != nil {
					fails(t, err, troupe.ErrClosed, "closed")
					return
				}
			}
		})
	}
	must(must(r.Subscribe(r.ctx, troupe.EventFilter{Backlog: 1})).Next(r.ctx))
	r.ok(r.Close(r.ctx, troupe.StopTasks))
	submitters.Wait()
	r.open()
	for _, job := range must(r.Jobs(r.ctx)) {
		if !job.Stopped {
			t.Errorf("%s was not stopped", job.Key)
		}
	}
}

func TestASmallJournalRotatesAndStillReplays(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{JournalSize: 256 << 10})
	s := script{id: "web", run: "exec sleep 600"}
	task := r.start(s).Task
	for run := 2; run < 40; run++ {
		r.ok(r.Restart(r.ctx, task.Alloc, troupe.RestartOptions{}))
		r.running(task, run)
	}
	r.ok(r.Close(r.ctx, troupe.StopTasks))
	if report := journaltest.Replay(t, r.config.DataDir); report.First == 1 || report.Gaps != 0 {
		t.Errorf("%+v", report)
	}
}

func TestWithoutAJournalNoneIsWritten(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{DisableJournal: true})
	r.start(script{id: "web", run: idle})
	if _, err := os.Stat(filepath.Join(r.config.DataDir, "journal")); err == nil {
		t.Error("there is a journal")
	}
}
