package task

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
)

// runsOnce reports whether exit code 0 is the end of the task.
func runsOnce(scope taskenv.Scope) bool {
	if scope.Task.Hook != messages.Main {
		return !scope.Task.Sidecar
	}
	return scope.Job.Type.Finite()
}

// attempts counts the restarts of one interval, which begins with its first failure.
type attempts struct {
	Since messages.Time
	Count int
}

// next counts a failure, and returns the least wait before the restart.
func (a *attempts) next(policy messages.RestartPolicy, now messages.Time) (wait time.Duration, ok bool) {
	if now < a.Since { // a restart by hand has cut the wait for this interval short
		return max(policy.Delay, a.Since.Sub(now)), true
	}
	if a.Count == 0 || now.Sub(a.Since) >= policy.Interval {
		*a = attempts{Since: now}
	}
	if a.Count++; a.Count <= policy.Attempts {
		return policy.Delay, true
	}
	if policy.Mode == messages.ModeFail {
		return 0, false
	}
	// The restart at the end of this interval is the first of the next.
	wait = max(policy.Delay, a.Since.Add(policy.Interval).Sub(now))
	*a = attempts{Since: now.Add(wait), Count: 1}
	return wait, true
}

// retry lets the restart policy decide after a failure. The task has no process.
func (t *task) retry(c *loop.Context, chain []string) {
	r, policy := &t.Record, t.scope(c).Task.Restart
	t.Crashes++
	wait, ok := r.Attempts.next(policy, c.Now())
	if !ok {
		limit := "no restarts"
		if policy.Attempts > 0 {
			limit = fmt.Sprintf("only %d restarts in %s", policy.Attempts, policy.Interval)
		}
		t.fail(c, messages.EventNotRestarting, strings.Join(chain, ", ")+", and the restart policy allows "+limit)
		return
	}
	wait += c.UpTo(policy.Delay / 4)
	r.ResumeAt = c.Now().Add(wait)
	waits := fmt.Sprintf("the restart policy waits %s", wait.Round(time.Millisecond))
	t.leadsToStart(c, waits)
	t.recordRestart(c, append(slices.Clip(chain), waits))
	t.enter(c, messages.TaskBackoff)
}
