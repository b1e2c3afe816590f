//go:build linux

package faults

import (
	"context"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe"
	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

// The built program has no clock but the machine's, so this node is embedded. Its tasks are real.
func TestPeriodicJobsFollowAClockThatJumpsAndTimersDoNot(t *testing.T) {
	t.Parallel()
	var offset atomic.Int64
	wall := func() time.Time { return time.Now().Add(time.Duration(offset.Load())) }
	ctx := context.Background()
	node, err := troupe.Open(ctx, troupe.Config{DataDir: t.TempDir(), Address: "127.0.0.1", WallClock: wall})
	op.Check(t, err)
	defer func() { op.Check(t, node.Close(ctx, troupe.StopTasks)) }()
	submit := func(spec op.Spec) {
		file, err := jobspec.Parse("job.hcl", []byte(spec.String()), jobspec.Options{})
		op.Check(t, err)
		_, err = node.Submit(ctx, file)
		op.Check(t, err)
	}
	awaitTask := func(id string, phase messages.TaskPhase, restarts int) {
		t.Helper()
		op.Eventually(t, func() error {
			allocs, err := node.Allocs(ctx, troupe.AllocFilter{Job: troupe.JobKey{ID: id}})
			return op.Want(len(allocs) == 1 && allocs[0].Tasks[0].Phase == phase && allocs[0].Tasks[0].Restarts == restarts,
				"want %s in phase %s after %d restarts; it has %+v (%v)", id, phase, restarts, allocs, err)
		})
	}
	awaitLaunch := func() {
		t.Helper()
		from := wall().Unix()
		op.Eventually(t, func() error {
			jobs, err := node.Jobs(ctx)
			for _, job := range jobs {
				if at, _ := strconv.ParseInt(strings.TrimPrefix(job.Key.ID, "tick/periodic-"), 10, 64); at > from && at <= wall().Unix() {
					return nil
				}
			}
			return op.Want(false, "no launch since %s (%v)", time.Unix(from, 0), err)
		})
	}
	submit(op.Spec{ID: "tick", Type: "batch", Script: "true", Job: `periodic { cron = "* * * * * * *" }`})
	submit(op.Spec{ID: "web", Script: "exec sleep 600"})
	submit(op.Spec{ID: "resting", Script: "false", Group: "restart {\nattempts = 2\ndelay = \"1h\"\ninterval = \"24h\"\n}"})
	awaitTask("resting", messages.TaskBackoff, 1)
	awaitLaunch()

	const year = 365 * 24 * time.Hour
	for i, jumped := range []time.Duration{year, 0, -year} {
		// Its one restart is due after the jump.
		id := "brief" + strconv.Itoa(i)
		submit(op.Spec{ID: id, Script: "test -e ran && exec sleep 600; touch ran", Group: `restart { delay = "1s" }`})
		op.Eventually(t, func() error {
			allocs, err := node.Allocs(ctx, troupe.AllocFilter{Job: troupe.JobKey{ID: id}})
			return op.Want(len(allocs) == 1 && allocs[0].Tasks[0].Exit != nil, "%s has not ended (%v)", id, err)
		})
		offset.Store(int64(jumped))
		awaitLaunch()
		awaitTask(id, messages.TaskRunning, 1)
		awaitTask("resting", messages.TaskBackoff, 1)
		awaitTask("web", messages.TaskRunning, 0)
	}
}
