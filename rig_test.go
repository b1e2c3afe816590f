package troupe_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/test/journaltest"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

// errWithoutHelper is what Open said before RunHelper had been called.
var errWithoutHelper error

func TestMain(m *testing.M) {
	_, errWithoutHelper = troupe.Open(context.Background(), troupe.Config{})
	troupe.RunHelper()
	os.Exit(m.Run())
}

// rig is a node on real processes. At the end of its test it stops all tasks, and
// checks that nothing is left, that nothing panicked and that the journal replays.
type rig struct {
	*troupe.Node
	t      *testing.T
	ctx    context.Context
	config troupe.Config
	log    sharedBuffer
	// secrets must be neither in the journal nor in the log.
	secrets []string
}

func newRig(t *testing.T, config troupe.Config) *rig {
	t.Helper()
	r := &rig{t: t, ctx: patient(t)}
	config.DataDir, config.Address = filepath.Join(t.TempDir(), "data dir"), "127.0.0.1"
	config.Logger = zerolog.New(&r.log)
	if config.Consul.Address == "" {
		config.Consul.Address = fmt.Sprintf("127.0.0.1:%d", testenv.FreePort(t))
	}
	config.Docker.Host = cmp.Or(config.Docker.Host, "unix://"+filepath.Join(t.TempDir(), "no-engine"))
	r.config = config
	r.open()
	t.Cleanup(r.finish)
	return r
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 90*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func (r *rig) open() {
	r.t.Helper()
	node, err := troupe.Open(r.ctx, r.config)
	r.ok(err)
	r.Node = node
}

func (r *rig) reopen() {
	r.t.Helper()
	r.ok(r.Close(r.ctx, troupe.LeaveTasks))
	r.open()
}

func (r *rig) finish() {
	r.ctx = patient(r.t)
	select {
	case <-r.Done():
		r.open()
	default:
	}
	if err := r.Close(r.ctx, troupe.StopTasks); err != nil {
		r.t.Errorf("closing: %v", err)
	}
	wantNoProcesses(r.t, r.config.DataDir)
	if !r.config.DisableJournal {
		journaltest.Replay(r.t, r.config.DataDir)
	}
	written := r.log.String()
	if strings.Contains(written, `"level":"error"`) {
		r.t.Error("an error was logged")
	}
	for _, path := range must(filepath.Glob(filepath.Join(r.config.DataDir, "journal", "*"))) {
		written += string(must(os.ReadFile(path)))
	}
	for _, secret := range r.secrets {
		if strings.Contains(written, secret) {
			r.t.Errorf("the journal or the log holds %q", secret)
		}
	}
	if r.t.Failed() {
		r.t.Logf("the node's log:\n%s", &r.log)
	}
}

// wantNoProcesses waits until no process has dir in its command line, environment or working directory.
func wantNoProcesses(t *testing.T, dir string) {
	t.Helper()
	testenv.Eventually(t, "the end of every process in "+dir, func() bool {
		for _, process := range must(filepath.Glob("/proc/[0-9]*")) {
			command, _ := os.ReadFile(process + "/cmdline")
			environment, _ := os.ReadFile(process + "/environ")
			cwd, _ := os.Readlink(process + "/cwd")
			if strings.Contains(string(command)+string(environment)+cwd, dir) {
				return false
			}
		}
		return true
	})
}

func waitGone(t *testing.T, pid int) {
	t.Helper()
	testenv.Eventually(t, "the end of the process", func() bool {
		_, err := os.Stat(fmt.Sprint("/proc/", pid))
		return err != nil
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (r *rig) ok(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// fails checks an error's kind and text.
func fails(t *testing.T, err, kind error, text string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v; want %q with %q", err, kind, text)
	}
}

func errOf[T any](_ T, err error) error { return err }

func parse(text string) *jobspec.File {
	return must(jobspec.Parse("test.hcl", []byte(text), jobspec.Options{}))
}

// script is a job with one group g, whose one task t runs a shell script.
type script struct{ id, job, group, task, run string }

// idle runs until it is stopped, and lets a trap run soon.
const idle = "while :; do sleep 0.05; done"

func (s script) text() string { return testenv.ShellJob(s.id, s.job, s.group, s.task, s.run) }

func (s script) file() *jobspec.File { return parse(s.text()) }

func (s script) key() troupe.JobKey { return troupe.JobKey{ID: s.id} }

func (r *rig) submit(s script) troupe.Receipt {
	r.t.Helper()
	receipt, err := r.Submit(r.ctx, s.file())
	r.ok(err)
	return receipt
}

// latest returns the task of a job's newest allocation.
func (r *rig) latest(job troupe.JobKey) troupe.TaskRef {
	r.t.Helper()
	allocs, err := r.Allocs(r.ctx, troupe.AllocFilter{Job: job})
	if r.ok(err); len(allocs) == 0 {
		r.t.Fatalf("job %s has no allocation", job)
	}
	return troupe.TaskRef{Alloc: allocs[len(allocs)-1].ID, Name: "t"}
}

// start submits a job, and returns its task once that runs.
func (r *rig) start(s script) troupe.Task {
	r.t.Helper()
	return r.running(r.latest(r.submit(s).Job), 1)
}

func (r *rig) running(ref troupe.TaskRef, run int) troupe.Task {
	r.t.Helper()
	alloc, err := r.WaitAlloc(r.ctx, ref.Alloc, func(a troupe.Alloc) bool {
		return a.State.Final() || a.Tasks[0].Phase == messages.TaskRunning && a.Tasks[0].Run >= run
	})
	if err != nil || alloc.State.Final() {
		r.t.Fatalf("waiting for run %d: %v; %s %s: %+v", run, err, alloc.State, alloc.Reason, alloc.Tasks)
	}
	return alloc.Tasks[0]
}

func (r *rig) finished(id troupe.AllocID) troupe.Alloc {
	r.t.Helper()
	alloc, err := r.WaitAlloc(r.ctx, id, nil)
	r.ok(err)
	return alloc
}

func (r *rig) output(ref troupe.TaskRef, options troupe.LogOptions) string {
	r.t.Helper()
	logs, err := r.Logs(r.ctx, ref, options)
	r.ok(err)
	defer logs.Close()
	text, err := io.ReadAll(logs)
	r.ok(err)
	return string(text)
}

func (r *rig) prints(ref troupe.TaskRef, text string) {
	r.t.Helper()
	testenv.Eventually(r.t, fmt.Sprintf("the output %q", text), func() bool {
		return strings.Contains(r.output(ref, troupe.LogOptions{}), text)
	})
}

type sharedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *sharedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *sharedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
