package cli

import (
	"testing"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/messages"
)

func TestATaskHasRestartedOnlyOnceItsNextRunHasBegun(t *testing.T) {
	before := []troupe.Task{{Phase: messages.TaskRunning, Run: 1, StartedAt: 10}}
	for _, c := range []struct {
		now  troupe.Task
		want bool
	}{
		{before[0], false},
		{troupe.Task{Phase: messages.TaskWaiting, Run: 1}, false},
		{troupe.Task{Phase: messages.TaskStarting, Run: 2, StartedAt: 10}, false},
		{troupe.Task{Phase: messages.TaskStarting, Run: 2}, false}, // in a new round of its allocation
		{troupe.Task{Phase: messages.TaskRunning, Run: 2, StartedAt: 20}, true},
		{troupe.Task{Phase: messages.TaskDead, Run: 2, StartedAt: 20}, true},
	} {
		var alloc api.Alloc
		if alloc.Tasks = []troupe.Task{c.now}; restarted(before, alloc) != c.want {
			t.Errorf("%+v: want %v", c.now, c.want)
		}
	}
}
