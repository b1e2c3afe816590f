package foreground

import (
	"context"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/cli/console"
)

const (
	// noteTimeout is how long a reader who has stalled can hold the run itself up.
	noteTimeout = time.Second
	// drainTimeout is how long such a reader has to come back, once all else has stopped.
	drainTimeout = 3 * time.Second
)

// await runs output, and reports whether it ended before giveUp said so. If not, it goes on unattended.
func await(output func(), giveUp func() bool) bool {
	done := make(chan struct{})
	go func() {
		defer close(done)
		output()
	}()
	for tick := time.Tick(50 * time.Millisecond); ; {
		select {
		case <-done:
			return true
		case <-tick:
			if giveUp() {
				return false
			}
		}
	}
}

// tell shows something, and does not wait for a reader who has stalled or lags far behind.
func (r *run) tell(output func()) {
	start := time.Now()
	await(output, func() bool { return max(r.out.Blocked(), time.Since(start)) > noteTimeout })
}

func (r *run) note(job troupe.JobKey, title, text string) {
	r.tell(func() { r.show.note(job, title, text) })
}

// drain shows the rest of the output. After a stop it waits only for a reader who reads, and
// once force has ended only briefly.
func drain(stop, force context.Context, t *tail, out *console.Console) (whole bool) {
	unstopped, unforced := time.Now(), time.Now()
	return await(t.wait, func() bool {
		if stop.Err() == nil {
			unstopped = time.Now()
		}
		if force.Err() == nil {
			unforced = time.Now()
		}
		return min(out.Blocked(), time.Since(unstopped)) > drainTimeout || time.Since(unforced) > noteTimeout
	})
}
