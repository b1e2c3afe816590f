package foreground

import (
	"context"
	"time"

	"github.com/troupe/troupe/internal/sys/wait"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/cli/console"
)

const (
	// noteTimeout is how long a blocked stdout may delay the run itself.
	noteTimeout = time.Second
	// drainTimeout is how long to wait for a blocked stdout once everything has stopped.
	drainTimeout = 3 * time.Second
)

// runUnless runs output, and reports whether it returned before giveUp was true. If not, it keeps
// running in the background.
func runUnless(output func(), giveUp func() bool) bool {
	running, done := context.WithCancel(context.Background())
	go func() {
		defer done()
		output()
	}()
	for wait.Sleep(running, 50*time.Millisecond) == nil {
		if giveUp() {
			return false
		}
	}
	return true
}

// showBriefly runs output, but does not wait long for a blocked or slow stdout.
func (r *run) showBriefly(output func()) {
	start := time.Now()
	runUnless(output, func() bool { return max(r.out.Blocked(), time.Since(start)) > noteTimeout })
}

func (r *run) note(job troupe.JobKey, title, text string) {
	r.showBriefly(func() { r.show.note(job, title, text) })
}

// drain shows the rest of the output, and reports whether all of it was shown. After stop has
// ended it waits only while stdout is being read, and after force only briefly.
func drain(stop, force context.Context, t *tail, out *console.Console) (whole bool) {
	unstopped, unforced := time.Now(), time.Now()
	return runUnless(t.wait, func() bool {
		if stop.Err() == nil {
			unstopped = time.Now()
		}
		if force.Err() == nil {
			unforced = time.Now()
		}
		return min(out.Blocked(), time.Since(unstopped)) > drainTimeout || time.Since(unforced) > noteTimeout
	})
}
