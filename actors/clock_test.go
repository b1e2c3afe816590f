package actors_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// The simulated world has one steady clock, so this test plays the world itself.
func TestAClockThatIsSetBackLengthensNoDelay(t *testing.T) {
	const delay = 10 * time.Second
	for name, attempts := range map[string]int{"restart": 1, "reschedule": 0, "max_run_duration": 1} {
		job := &messages.Job{Spec: "s", Key: messages.JobKey{Namespace: "default", ID: "web"}, Type: messages.ServiceJob, Groups: []messages.Group{{
			Name: "g", Count: 1, Reschedule: messages.Reschedule{Delay: delay, Unlimited: true},
			Tasks: []messages.Task{{Name: "t", Driver: "d", Restart: messages.RestartPolicy{Attempts: attempts, Interval: time.Hour, Delay: delay, Mode: messages.ModeFail}}},
		}}}
		if g := &job.Groups[0]; name == "max_run_duration" {
			job.Type, g.MaxRunDuration, g.Tasks[0].Restart.Delay = messages.BatchJob, delay, time.Minute
		}
		store := map[string][]byte{}
		boot := func(at messages.Time, then ...peer.Message) time.Duration {
			m := peer.Boot{Node: messages.Node{Drivers: map[string]messages.DriverTraits{"d": {}}, KeepFor: time.Hour, KeepAllocs: 9}}
			for _, key := range slices.Sorted(maps.Keys(store)) {
				m.Records = append(m.Records, effect.Record{Key: key, Value: store[key]})
			}
			l := loop.New(loop.Options{Kinds: actors.Kinds()})
			defer l.Close()
			for _, message := range append([]peer.Message{m}, then...) {
				for inputs, steps := []loop.Input{{At: at, Request: 1, Message: message}}, 0; len(inputs) > 0; inputs = inputs[1:] {
					if steps++; steps > 1000 {
						t.Fatalf("the actors do not come to rest; their last input is a %T", inputs[0].Message)
					}
					for _, out := range l.Step(inputs[0]) {
						if result := crashing(out.Value, store); result != nil {
							inputs = append(inputs, out.Answer(at, result))
						}
					}
				}
			}
			next, _ := l.NextTimer()
			if next.At.Sub(at) < delay/2 { // That is the event about the job's health.
				l.Step(next)
				next, _ = l.NextTimer()
			}
			return next.At.Sub(at)
		}
		noon := messages.Time(12 * time.Hour)
		for _, wait := range []time.Duration{boot(noon, command.Submit{Job: job}), boot(noon.Add(-time.Hour))} {
			if wait < delay || wait > delay*5/4 {
				t.Errorf("the %s delay of %s is %s", name, delay, wait)
			}
		}
	}
}

// crashing is a world in which everything works, and every task crashes.
func crashing(out effect.Output, store map[string][]byte) effect.Result {
	switch e := out.(type) {
	case effect.Commit:
		for _, r := range e.Records {
			store[r.Key] = r.Value
		}
		return effect.Done{}
	case effect.WatchKeeper, effect.PingDriver: // they never end
	case effect.WaitTask:
		return effect.TaskExited{Exit: messages.Exit{Code: 1}}
	case effect.Effect:
		return e.Fail(effect.Fault{}) // a success of the right type
	}
	return nil
}
