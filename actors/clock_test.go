package actors_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
)

// The simulated world has one steady clock, so this test plays the world itself.
func TestAClockThatIsSetBackLengthensNoDelay(t *testing.T) {
	const delay = 10 * time.Second
	for name, attempts := range map[string]int{"restart": 1, "reschedule": 0} {
		job := &messages.Job{Spec: "s", Key: messages.JobKey{Namespace: "default", ID: "web"}, Type: messages.ServiceJob, Groups: []messages.Group{{
			Name: "g", Count: 1, Reschedule: messages.Reschedule{Delay: delay, Unlimited: true},
			Tasks: []messages.Task{{Name: "t", Driver: "d", Restart: messages.RestartPolicy{Attempts: attempts, Interval: time.Hour, Delay: delay, Mode: messages.ModeFail}}},
		}}}
		store := map[string][]byte{}
		boot := func(at messages.Time, then ...messages.Message) time.Duration {
			m := messages.Boot{Node: messages.Node{Drivers: map[string]messages.DriverTraits{"d": {}}, KeepFor: time.Hour, KeepAllocs: 9}}
			for _, key := range slices.Sorted(maps.Keys(store)) {
				m.Records = append(m.Records, messages.Record{Key: key, Value: store[key]})
			}
			l := loop.New(loop.Options{Kinds: actors.Kinds()})
			defer l.Close()
			for _, message := range append([]messages.Message{m}, then...) {
				for inputs := []loop.Input{{At: at, Request: 1, Message: message}}; len(inputs) > 0; inputs = inputs[1:] {
					for _, out := range l.Step(inputs[0]) {
						if result := crashing(out.Value, store); result != nil {
							inputs = append(inputs, out.Answer(at, result))
						}
					}
				}
			}
			next, _ := l.NextTimer()
			return next.At.Sub(at)
		}
		noon := messages.Time(12 * time.Hour)
		for _, wait := range []time.Duration{boot(noon, messages.Submit{Job: job}), boot(noon.Add(-time.Hour))} {
			if wait < delay || wait > delay*5/4 {
				t.Errorf("the %s delay of %s is %s", name, delay, wait)
			}
		}
	}
}

// crashing is a world in which everything works, and every task crashes.
func crashing(out messages.Output, store map[string][]byte) messages.Result {
	switch e := out.(type) {
	case messages.Commit:
		for _, r := range e.Records {
			store[r.Key] = r.Value
		}
		return messages.Done{}
	case messages.ListAllocs:
		return messages.AllocsFound{}
	case messages.PrepareAlloc:
		return messages.AllocPrepared{}
	case messages.StartTask:
		return messages.TaskStarted{}
	case messages.WaitTask:
		return messages.TaskExited{Exit: messages.Exit{Code: 1}}
	case messages.Effect:
		return messages.Done{}
	}
	return nil
}
