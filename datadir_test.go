package troupe_test

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe"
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
