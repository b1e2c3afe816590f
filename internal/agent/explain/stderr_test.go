package explain

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/messages"
)

// The keeper of an earlier release does not say which run wrote what.
func TestTheOutputOfALaterRunIsNotShownAsThatOfACrash(t *testing.T) {
	ref := troupe.TaskRef{Alloc: "a1", Name: "t"}
	for _, c := range []struct {
		latestRun      int
		inexact, shown bool
	}{{1, false, true}, {2, false, true}, {1, true, true}, {2, true, false}} {
		task := troupe.Task{Task: ref, Run: c.latestRun, Crash: &messages.Crash{Uptime: time.Second, Task: ref, Run: 1}}
		findings := []Finding{explainTask(api.Job{}, api.Alloc{}, task, time.Now())}
		AddStderr(findings, func(_ troupe.TaskRef, options troupe.LogOptions) (io.ReadCloser, error) {
			if c.inexact && options.Inexact != nil {
				options.Inexact()
			}
			return io.NopCloser(strings.NewReader("the last line\n")), nil
		})
		if got := findings[0].Stderr; (got != nil) != c.shown {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
