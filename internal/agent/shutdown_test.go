package agent

import (
	"math"
	"testing"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/messages"
)

func TestAShutdownAllowsForTheSlowestAllocation(t *testing.T) {
	alloc := func(state messages.AllocState, delay time.Duration, tasks ...messages.Task) (a troupe.Alloc) {
		a.State, a.Job = state, &messages.Job{Groups: []messages.Group{{ShutdownDelay: delay, Tasks: tasks}}}
		return a
	}
	slow, endless := messages.Task{ShutdownDelay: time.Second, KillTimeout: time.Hour}, messages.Task{KillTimeout: math.MaxInt64}
	for want, allocs := range map[time.Duration][]troupe.Alloc{
		0: {{}, alloc(messages.AllocComplete, 0, slow)},
		2*time.Hour + time.Minute + 2*time.Second: {alloc(messages.AllocRunning, time.Minute, slow, slow), alloc(messages.AllocRunning, 0, slow)},
		48 * time.Hour: {alloc(messages.AllocRunning, 0, endless, endless)},
	} {
		if got := longestStop(allocs); got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}
