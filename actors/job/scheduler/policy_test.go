package scheduler

import (
	"slices"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/messages"
)

func TestRescheduleDelaysGrowUpToTheirLimit(t *testing.T) {
	for growth, want := range map[messages.Growth][]time.Duration{
		messages.Constant:    {5, 5, 5, 5, 5, 5, 5},
		messages.Exponential: {5, 10, 20, 40, 50, 50, 50},
		messages.Fibonacci:   {5, 5, 10, 15, 25, 40, 50},
	} {
		var got []time.Duration
		for streak := range want {
			got = append(got, delay(messages.Reschedule{Delay: 5, MaxDelay: 50, Growth: growth}, streak))
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: %d, want %d", growth, got, want)
		}
	}
}

func TestWhichChangesAreMadeInPlace(t *testing.T) {
	base := &messages.Job{Name: "app", Groups: []messages.Group{{
		Name: "g", Count: 1, Tasks: []messages.Task{{Name: "web", Templates: []messages.Template{{Data: "a", Destination: "x"}}}},
	}}}
	upstream := &messages.Connect{Sidecar: &messages.Sidecar{Upstreams: []messages.Upstream{{Name: "db", BindPort: 1}}}}
	type change func(*messages.Job, *messages.Group, *messages.Task)
	for want, changes := range map[bool]map[string]change{
		true: {
			"count": func(_ *messages.Job, g *messages.Group, _ *messages.Task) { g.Count = 9 },
			"group service": func(_ *messages.Job, g *messages.Group, _ *messages.Task) {
				g.Services = []messages.Service{{Name: "s"}}
			},
			"task service": func(_ *messages.Job, _ *messages.Group, t *messages.Task) {
				t.Services = []messages.Service{{Name: "s"}}
			},
			"restart policy": func(_ *messages.Job, _ *messages.Group, t *messages.Task) { t.Restart.Attempts = 9 },
			"template text":  func(_ *messages.Job, _ *messages.Group, t *messages.Task) { t.Templates[0].Data = "b" },
		},
		false: {
			"job meta": func(j *messages.Job, _ *messages.Group, _ *messages.Task) { j.Meta = map[string]string{"a": "b"} },
			"network":  func(_ *messages.Job, g *messages.Group, _ *messages.Task) { g.Network.Bridge = true },
			"upstream": func(_ *messages.Job, g *messages.Group, _ *messages.Task) {
				g.Services = []messages.Service{{Connect: upstream}}
			},
			"config":      func(_ *messages.Job, _ *messages.Group, t *messages.Task) { t.Config = `{"a":1}` },
			"env":         func(_ *messages.Job, _ *messages.Group, t *messages.Task) { t.Env = map[string]string{"A": "b"} },
			"destination": func(_ *messages.Job, _ *messages.Group, t *messages.Task) { t.Templates[0].Destination = "y" },
			"no template": func(_ *messages.Job, _ *messages.Group, t *messages.Task) { t.Templates = nil },
		},
	} {
		for name, change := range changes {
			changed, before := new(messages.Job), codec.Marshal(base)
			if err := codec.Unmarshal(before, changed); err != nil {
				t.Fatal(err)
			}
			change(changed, &changed.Groups[0], &changed.Groups[0].Tasks[0])
			if got := InPlace(base, changed, "g"); got != want {
				t.Errorf("%s: in place is %v, want %v", name, got, want)
			}
			if !slices.Equal(before, codec.Marshal(base)) {
				t.Errorf("%s: the comparison changed the job", name)
			}
		}
	}
}
