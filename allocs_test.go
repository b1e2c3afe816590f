package troupe_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
)

func TestASchedulerChoosesIdsAndPorts(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	s := script{id: "web", group: "network {\nport \"http\" {}\nport \"admin\" {}\n}", run: "echo $NOMAD_ALLOC_INDEX $NOMAD_PORT_http; exec sleep 600"}
	port := testenv.FreePort(t)
	placement := troupe.Placement{ID: "mine-1", Index: 4, Ports: map[string]int{"http": port}}
	must(r.Place(r.ctx, s.file(), placement))
	ref := troupe.TaskRef{Alloc: "mine-1"}
	r.prints(ref, fmt.Sprintln(4, port))
	if !must(r.Place(r.ctx, s.file(), placement)).Unchanged {
		t.Error("the same placement is a change")
	}
	fails(t, errOf(r.Place(r.ctx, s.file(), troupe.Placement{ID: "mine-1", Index: 5})), troupe.ErrNotInPlace, "new id")
	if found := must(r.Allocs(r.ctx, troupe.AllocFilter{Prefix: "min"})); len(found) != 1 {
		t.Errorf("by prefix: %+v", found)
	}

	for text, bad := range map[string]troupe.Placement{
		`id "" is not valid`: {}, `id "../x" is not valid`: {ID: "../x"}, `id "-x" is not valid`: {ID: "-x"},
		`no group "h"`: {ID: "x", Group: "h"}, "negative": {ID: "x", Index: -1},
		`no port "db"`: {ID: "x", Ports: map[string]int{"db": 1}}, "65535": {ID: "x", Ports: map[string]int{"http": 70000}},
		"both 9": {ID: "x", Ports: map[string]int{"http": 9, "admin": 9}},
	} {
		fails(t, errOf(r.Place(r.ctx, s.file(), bad)), troupe.ErrInvalid, text)
	}
	fails(t, errOf(r.Submit(r.ctx, s.file())), troupe.ErrConflict, "scheduler")
	fails(t, errOf(r.Plan(r.ctx, s.file())), troupe.ErrConflict, "scheduler")

	r.ok(r.StopAlloc(r.ctx, ref.Alloc, troupe.StopOptions{}))
	r.finished(ref.Alloc)
	if all := must(r.Allocs(r.ctx, troupe.AllocFilter{})); len(all) != 1 {
		t.Errorf("a placed allocation was replaced: %+v", all)
	}
}

func TestOfJobsThatRaceForAnIdOneGetsIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	var racers sync.WaitGroup
	var winners atomic.Int32
	for i := range 8 {
		racers.Go(func() {
			if _, err := r.Place(r.ctx, script{id: fmt.Sprint("job", i), run: "exec sleep 600"}.file(), troupe.Placement{ID: "wanted"}); err != nil {
				fails(t, err, troupe.ErrConflict, "belongs to job")
			} else {
				winners.Add(1)
			}
		})
	}
	if racers.Wait(); winners.Load() != 1 {
		t.Errorf("%d got it", winners.Load())
	}
}

func TestSignalExecAndRestartReachTheTask(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	first := r.start(script{id: "web", run: "trap 'n=$((n+1)); echo hup $n' HUP; echo ready; " + idle})
	ref := first.Task
	r.prints(ref, "ready")
	for i, name := range []string{"hup", "SIGHUP", " SigHup"} {
		r.ok(r.Signal(r.ctx, ref, name))
		r.prints(ref, fmt.Sprint("hup ", i+1))
	}
	fails(t, r.Signal(r.ctx, ref, "HOP"), troupe.ErrInvalid, "HOP")
	fails(t, r.Signal(r.ctx, troupe.TaskRef{Alloc: ref.Alloc, Name: "u"}, "HUP"), troupe.ErrNotFound, `its tasks are ["t"]`)

	var out strings.Builder
	command := driver.Command{Args: []string{"/bin/sh", "-c", "echo $NOMAD_TASK_NAME; cat; exit 3"}, Stdin: strings.NewReader("in"), Stdout: &out}
	if code, err := r.Exec(r.ctx, ref, command); code != 3 || err != nil || out.String() != "t\nin" {
		t.Errorf("exec: %d, %v, %q", code, err, &out)
	}
	fails(t, errOf(r.Exec(r.ctx, ref, driver.Command{})), troupe.ErrInvalid, "command")

	r.ok(r.Restart(r.ctx, ref.Alloc, troupe.RestartOptions{Task: "t"}))
	if second := r.running(ref, 2); second.PID == first.PID {
		t.Error("the process is the same")
	}
	r.ok(r.StopJob(r.ctx, troupe.JobKey{ID: "web"}, troupe.StopOptions{Force: true}))
	r.finished(ref.Alloc)
	fails(t, errOf(r.Exec(r.ctx, ref, command)), troupe.ErrConflict, "not running")
}

func TestFollowingLogsSpansRestartsAndEndsWithTheAllocation(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	s := script{id: "twice", job: batch, group: "restart {\nattempts = 1\ndelay = \"1ms\"\n}", run: "echo run; [ -e local/ran ] || { touch local/ran; exit 1; }"}
	if got := r.output(r.latest(r.submit(s).Job), troupe.LogOptions{Follow: true}); got != "run\nrun\n" {
		t.Errorf("%q", got)
	}
}

func TestFilesServeNoSecretAndNothingOutside(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	ref := r.start(script{id: "web", run: "echo key > secrets/key; mkdir -p local/d/e; echo text > local/d/e/f; " +
		"ln -s ../secrets/key local/in; ln -s ../../../../state.db local/out; echo ready; exec sleep 600"}).Task
	r.prints(ref, "ready")
	files := must(r.Files(r.ctx, ref.Alloc))
	if err := fstest.TestFS(must(fs.Sub(files, "t/local/d")), "e/f"); err != nil {
		t.Error(err)
	}
	for name, want := range map[string]error{
		"t/secrets/key": fs.ErrPermission, "t/local/in": fs.ErrPermission, "t/local/out": fs.ErrPermission, "../../state.db": fs.ErrInvalid, "t/nope": fs.ErrNotExist,
	} {
		if _, err := fs.ReadFile(files, name); !errors.Is(err, want) {
			t.Errorf("%s: %v; want %v", name, err, want)
		}
	}
}

// instant is an embedder's driver, whose runs end at once.
type instant struct {
	driver.Driver
	configs chan string
}

func (instant) Traits() driver.Traits { return driver.Traits{} }

func (instant) Validate(config json.RawMessage) error {
	if !strings.Contains(string(config), "word") {
		return errors.New("word is required")
	}
	return nil
}

func (d instant) Start(_ context.Context, task *driver.Task) (driver.Handle, error) {
	d.configs <- string(task.Config)
	return driver.Handle{}, nil
}

func (instant) Wait(context.Context, driver.ID) (driver.Exit, error)    { return driver.Exit{}, nil }
func (instant) Signal(context.Context, driver.ID, syscall.Signal) error { return driver.ErrNotFound }
func (instant) Remove(context.Context, driver.ID) error                 { return nil }
func (instant) List(context.Context) ([]driver.ID, error)               { return nil, nil }

// deaf is a driver whose tasks run until they are killed, and get no signal.
type deaf struct {
	instant
	killed chan struct{}
}

func (deaf) Signal(context.Context, driver.ID, syscall.Signal) error { return errors.New("no line") }
func (d deaf) Kill(context.Context, driver.ID) error                 { close(d.killed); return nil }
func (d deaf) Wait(ctx context.Context, _ driver.ID) (driver.Exit, error) {
	select {
	case <-d.killed:
	case <-ctx.Done():
	}
	return driver.Exit{}, ctx.Err()
}

func TestASignalThatIsNotDeliveredIsAnError(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{Drivers: map[string]driver.Driver{"deaf": deaf{instant{configs: make(chan string, 1)}, make(chan struct{})}}})
	must(r.Place(r.ctx, parse("job \"j\" {\n"+task("deaf", `word = "w"`, `kill_timeout = "1ms"`)+"\n}"), troupe.Placement{ID: "x"}))
	must(r.WaitAlloc(r.ctx, "x", func(a troupe.Alloc) bool { return a.Tasks[0].Phase == messages.TaskRunning }))
	fails(t, r.Signal(r.ctx, troupe.TaskRef{Alloc: "x"}, "HUP"), troupe.ErrConflict, "SIGHUP was not delivered: no line")
}

// piped is a driver whose task's output the test writes.
type piped struct {
	deaf
	stdout chan string
	waits  *atomic.Int32
}

func (d piped) Wait(ctx context.Context, id driver.ID) (driver.Exit, error) {
	d.waits.Add(1)
	return d.deaf.Wait(ctx, id)
}

func (d piped) Start(_ context.Context, task *driver.Task) (driver.Handle, error) {
	d.stdout <- task.Stdout
	return driver.Handle{}, nil
}

func TestANewKeeperCopiesTheLogsOfAnEmbeddersDriver(t *testing.T) {
	t.Parallel()
	d := piped{deaf{killed: make(chan struct{})}, make(chan string, 1), new(atomic.Int32)}
	r := newRig(t, troupe.Config{Drivers: map[string]driver.Driver{"piped": d}})
	must(r.Place(r.ctx, parse("job \"j\" {\n"+task("piped", `word = "w"`, `kill_timeout = "1ms"`)+"\n}"), troupe.Placement{ID: "x"}))
	ref := troupe.TaskRef{Alloc: "x", Name: "t"}
	r.running(ref, 1)
	stdout := must(os.OpenFile(<-d.stdout, os.O_RDWR, 0))
	defer stdout.Close()
	for _, line := range []string{"first", "second"} {
		keeper := 0
		for _, path := range must(filepath.Glob("/proc/[0-9]*/cmdline")) {
			if command, _ := os.ReadFile(path); string(command) == "troupe-keeper\x00"+r.config.DataDir+"/keeper\x00" {
				keeper = must(strconv.Atoi(filepath.Base(filepath.Dir(path))))
			}
		}
		if keeper == 0 {
			t.Fatal("there is no keeper")
		}
		r.ok(syscall.Kill(keeper, syscall.SIGKILL))
		waitGone(t, keeper)
		must(stdout.WriteString(line + "\n"))
		r.prints(ref, line)
	}
	// A driver may hold the pipes open only while it waits, and a pipe that nobody holds loses its content.
	if waits := d.waits.Load(); waits != 1 {
		t.Errorf("the driver's Wait was called %d times; the keeper's death must not interrupt it", waits)
	}
}

func TestAnEmbeddersDriverValidatesAndRunsTasks(t *testing.T) {
	t.Parallel()
	d := instant{configs: make(chan string, 1)}
	r := newRig(t, troupe.Config{Drivers: map[string]driver.Driver{"instant": d}})
	job := func(config string) string {
		return "job \"j\" {\n" + batch + "\nconstraint {\nattribute = \"${attr.driver.instant}\"\nvalue = \"1\"\n}\n" + task("instant", config, "") + "\n}"
	}
	fails(t, errOf(r.Submit(r.ctx, parse(job("other = 1")))), troupe.ErrInvalid, "word is required")
	must(r.Place(r.ctx, parse(job(`word = "${NOMAD_JOB_ID}"`)), troupe.Placement{ID: "x"}))
	if alloc := r.finished("x"); alloc.State != messages.AllocComplete || <-d.configs != `{"word":"j"}` {
		t.Errorf("%+v", alloc)
	}
}
