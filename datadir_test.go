package troupe_test

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/sim"
)

// The fresh start logs from within Open.
func TestANodeStartsAfreshAndClosesWhileItsLoggerBlocks(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	s := script{id: "web", run: "exec sleep 600"}
	r.submit(s)
	alloc := r.running(r.latest(s.key()), 1).Task.Alloc
	r.ok(r.Close(r.ctx, troupe.LeaveTasks))
	r.ok(os.Remove(filepath.Join(r.config.DataDir, "state.db")))
	fails(t, errOf(troupe.Open(r.ctx, r.config)), troupe.ErrStateLost, string(alloc))

	read, write := io.Pipe()
	defer read.Close()
	defer time.AfterFunc(time.Minute, func() {
		t.Error("the log holds the node up")
		read.Close()
	}).Stop()
	config := r.config
	config.StartAfresh, config.Logger = true, zerolog.New(write)
	node := must(troupe.Open(r.ctx, config))
	r.ok(node.Close(context.Background(), troupe.StopTasks))
	if moved, _ := filepath.Glob(filepath.Join(config.DataDir, "set-aside", "*", string(alloc), "alloc", "data")); len(moved) != 1 {
		t.Errorf("what was set aside is %q", moved)
	}
}

func TestHaltStopsTheTasksAndTheKeeperOfAClosedNode(t *testing.T) {
	t.Parallel()
	r := newRig(t, troupe.Config{})
	task := r.start(script{id: "web", run: "exec sleep 600"})
	fails(t, troupe.Halt(r.ctx, r.config), troupe.ErrConflict, "")
	r.ok(r.Close(r.ctx, troupe.LeaveTasks))
	r.ok(troupe.Halt(r.ctx, r.config))
	waitGone(t, task.PID)
	wantNoProcesses(t, r.config.DataDir)
}

// refusedUnchanged checks that the closed node does not open with a config, and that its files stay as they are.
func (r *rig) refusedUnchanged(config troupe.Config, texts ...string) {
	r.t.Helper()
	files := func() string {
		state, _ := os.ReadFile(filepath.Join(config.DataDir, "state.db"))
		return string(state) + string(must(os.ReadFile(filepath.Join(config.DataDir, "node.json"))))
	}
	before := files()
	node, err := troupe.Open(r.ctx, config)
	if err == nil {
		r.t.Fatal("it opens", node.Close(r.ctx, troupe.LeaveTasks))
	}
	for _, text := range texts {
		fails(r.t, err, troupe.ErrInvalid, text)
	}
	if files() != before {
		r.t.Error("the refusal has changed the directory")
	}
}

func TestANodeHasTheIdThatItsConfigGives(t *testing.T) {
	const id, other = "3f2b8c1e-7a4d-4e9b-b6c5-0d1e2f3a4b5c", "00000000-0000-0000-0000-000000000001"
	onBoth(t, troupe.Config{NodeID: id}, func(t *testing.T, r either) {
		if r.restart(); r.Info().ID != id {
			t.Errorf("its id is %s", r.Info().ID)
		}
		for _, bad := range []string{"node-1", strings.ToUpper(id), "urn:uuid:" + id, "00000000-0000-0000-0000-000000000000"} {
			fails(t, errOf(troupe.Open(r.ctx, troupe.Config{DataDir: t.TempDir(), NodeID: bad})), troupe.ErrInvalid, "node_id")
		}
		if r.sim != nil {
			if sim.New(sim.Config{Name: "a"}).Info().ID == sim.New(sim.Config{Name: "b"}).Info().ID {
				t.Error("two simulated nodes have one id")
			}
			return
		}
		r.ok(r.Close(r.ctx, troupe.LeaveTasks))
		config, state := r.config, filepath.Join(r.config.DataDir, "state.db")
		config.NodeID = other
		r.refusedUnchanged(config, id, other, config.DataDir)
		r.ok(os.WriteFile(state, nil, 0o600))
		config.StartAfresh = true
		r.refusedUnchanged(config, id)
		r.ok(os.Remove(state))
		r.refusedUnchanged(config, id)
		r.config.NodeID = ""
		if r.open(); r.Info().ID != id {
			t.Errorf("without the setting its id is %s", r.Info().ID)
		}
	})
}

// lasting is a driver whose one task outlives a node.
type lasting struct{ deaf }

func (lasting) Inspect(context.Context, driver.ID) (driver.Handle, error) {
	return driver.Handle{}, nil
}

func TestANodeDoesNotOpenWithoutTheDriverOfATaskThatHasNotFinished(t *testing.T) {
	t.Parallel()
	own := lasting{deaf{instant{configs: make(chan string, 9)}, make(chan struct{})}}
	r := newRig(t, troupe.Config{Drivers: map[string]driver.Driver{"own": own, "brief": own.instant}})
	r.place(parse("job \"vm\" {\n"+task("own", `word = "w"`, `kill_timeout = "1ms"`)+"\n}"), troupe.Placement{ID: "x"})
	setup := strings.Replace(task("brief", `word = "w"`, `lifecycle { hook = "prestart" }`), `"t"`, `"setup"`, 1)
	r.place(script{id: "web", group: setup, run: sleep}.file(), troupe.Placement{ID: "y", Group: "g"})
	r.runs("x", 1)
	pid := func() int {
		return r.await("y", "its main task", func(a troupe.Alloc) bool { return a.Tasks[1].Phase == messages.TaskRunning }).Tasks[1].PID
	}
	before := pid()
	r.ok(r.Close(r.ctx, troupe.LeaveTasks))

	config := r.config
	config.Drivers = nil
	r.refusedUnchanged(config, `task "t" of job "vm", in allocation x, needs the driver "own"`)

	// A finished task needs no driver, and a disabled driver still adopts.
	r.config.Drivers, r.config.DisableRawExec = map[string]driver.Driver{"own": own}, true
	if r.open(); r.runs("x", 1).Run != 1 || pid() != before {
		t.Error("a task was restarted")
	}
	r.ok(r.StopAlloc(r.ctx, "x", troupe.StopOptions{}))
	r.finished("x")
	r.config.Drivers = nil
	if r.reopen(); pid() != before {
		t.Error("the task was restarted")
	}
}
