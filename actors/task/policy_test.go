package task

import (
	"slices"
	"testing"
	"time"

	"github.com/troupe/troupe/messages"
)

func TestRestartPolicyMatrix(t *testing.T) {
	const never = -1
	for _, test := range []struct {
		name     string
		attempts int
		mode     messages.RestartMode
		failures []int // seconds
		waits    []int
	}{
		{"no attempts, fail", 0, messages.ModeFail, []int{0}, []int{never}},
		{"attempts run out", 2, messages.ModeFail, []int{0, 10, 20}, []int{5, 5, never}},
		{"a new interval has new attempts", 2, messages.ModeFail, []int{0, 10, 60, 70, 80}, []int{5, 5, 5, 5, never}},
		{"just inside the interval", 1, messages.ModeFail, []int{0, 59}, []int{5, never}},
		{"no attempts, delay", 0, messages.ModeDelay, []int{0}, []int{60}},
		{"delay waits out the interval", 1, messages.ModeDelay, []int{0, 10}, []int{5, 50}},
		{"delay is never below the policy's", 1, messages.ModeDelay, []int{0, 58}, []int{5, 5}},
		{"a restart by hand does not end the wait", 1, messages.ModeDelay, []int{0, 10, 20}, []int{5, 50, 40}},
		{"the late restart counts in the next interval", 2, messages.ModeDelay, []int{0, 10, 20, 61, 70}, []int{5, 5, 40, 5, 50}},
	} {
		policy := messages.RestartPolicy{Attempts: test.attempts, Interval: time.Minute, Delay: 5 * time.Second, Mode: test.mode}
		var a attempts
		var waits []int
		for _, at := range test.failures {
			wait, ok := a.next(policy, messages.Time(time.Hour).Add(time.Duration(at)*time.Second))
			if !ok {
				wait = never * time.Second
			}
			waits = append(waits, int(wait/time.Second))
		}
		if !slices.Equal(waits, test.waits) {
			t.Errorf("%s: waits %v, want %v", test.name, waits, test.waits)
		}
	}
}
