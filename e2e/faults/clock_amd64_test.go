//go:build linux

package faults

import (
	"encoding/binary"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	op "github.com/troupe/troupe/e2e/internal/operator"
	"github.com/troupe/troupe/internal/test/testenv"
	"github.com/troupe/troupe/messages"
)

// The program here is linked with a wall clock that the test sets. The machine's is never touched.
func TestPeriodicJobsFollowAClockThatJumpsAndTimersDoNot(t *testing.T) {
	t.Parallel()
	n := op.New(t)
	n.Binary = testenv.BuildStatic(t, "./testdata/runtime")
	clock, err := os.Create(n.Binary + ".offset")
	op.Check(t, err)
	defer clock.Close()
	var offset time.Duration
	jump := func(to time.Duration) {
		offset = to
		_, err := clock.WriteAt(binary.NativeEndian.AppendUint64(nil, uint64(to/time.Second)), 0)
		op.Check(t, err)
	}
	awaitTask := func(id string, phase messages.TaskPhase, restarts int) {
		t.Helper()
		n.Await(id, "its task to be "+string(phase), func(job op.Job) bool {
			return len(job.Allocs) == 1 && op.MainTask(job.Allocs[0]).Phase == phase && op.MainTask(job.Allocs[0]).Restarts == restarts
		})
	}
	awaitLaunch := func() {
		t.Helper()
		from := time.Now().Add(offset).Unix()
		op.Eventually(t, func() error {
			for _, id := range n.Children("tick") {
				if at, _ := strconv.ParseInt(strings.TrimPrefix(id, "tick/periodic-"), 10, 64); at > from && at <= time.Now().Add(offset).Unix() {
					return nil
				}
			}
			return op.Want(false, "no launch since %s", time.Unix(from, 0))
		})
	}
	jump(0)
	consul := n.UseConsul()
	n.SetKey(consul, "word", "first")
	n.Boot("")
	n.Deploy(op.Spec{ID: "tick", Type: "batch", Script: "true", Job: `periodic { cron = "* * * * * * *" }`})
	n.Deploy(op.Spec{ID: "web", Task: op.Config(`{{ key "word" }}`, `change_mode = "signal"`, `change_signal = "SIGHUP"`, `splay = "0s"`)})
	n.Deploy(op.Spec{ID: "resting", Script: "false", Group: "restart {\nattempts = 2\ndelay = \"1h\"\ninterval = \"24h\"\n}"})
	web := n.Serves("web", 1, "first")
	awaitTask("resting", messages.TaskBackoff, 1)
	awaitLaunch()

	const year = 365 * 24 * time.Hour
	for i, step := range []struct {
		offset time.Duration
		shown  string
	}{{year, "set ahead by 8760h"}, {0, ""}, {-year, "set back by 8760h"}} {
		// Its one restart is due after the jump.
		id := "brief" + strconv.Itoa(i)
		n.Deploy(op.Spec{ID: id, Script: "test -e ran && exec sleep 600; touch ran", Group: `restart { delay = "1s" }`})
		n.Await(id, "an exit", func(job op.Job) bool { return len(job.Allocs) == 1 && op.MainTask(job.Allocs[0]).Exit != nil })
		jump(step.offset)
		n.SetKey(consul, "word", id)
		n.Serves("web", 1, id)
		awaitLaunch()
		awaitTask(id, messages.TaskRunning, 1)
		awaitTask("resting", messages.TaskBackoff, 1)
		if said := n.Run("status").Expect(0).Stderr; !strings.Contains(said, step.shown) || (said == "") != (step.shown == "") || !n.Health().OK {
			t.Errorf("with an offset of %s the status says %q, and the health is %+v", step.offset, said, n.Health())
		}
	}

	// The next agent takes the new date, and keeps the tasks and their delays.
	n.Agent.Kill()
	n.Again()
	awaitLaunch()
	awaitTask("resting", messages.TaskBackoff, 1)
	n.Undisturbed(web...)
	if health := n.Health(); health.Clock != "" {
		t.Errorf("a new agent says %q", health.Clock)
	}
}
