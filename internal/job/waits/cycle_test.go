package waits

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/troupe/troupe/messages"
)

// The oracle starts whatever can start, until nothing more can.
func TestACycleIsFoundExactlyWhenAJobCouldNeverStart(t *testing.T) {
	cycles := 0
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		name := func() string { return strconv.Itoa(random.IntN(5)) }
		jobs := make([]*messages.Job, 1+random.IntN(5))
		for i := range jobs {
			service := messages.Service{Name: name(), Provider: []messages.Provider{messages.ConsulProvider, messages.BuiltinProvider}[random.IntN(2)]}
			task := messages.Task{Name: "t"}
			for range random.IntN(3) {
				if wanted := name(); wanted != service.Name {
					task.WaitFor = append(task.WaitFor, wanted)
				}
			}
			jobs[i] = &messages.Job{
				Key:    messages.JobKey{Namespace: strconv.Itoa(random.IntN(2)), ID: strconv.Itoa(i)},
				Groups: []messages.Group{{Name: "g", Count: 1, Services: []messages.Service{service}, Tasks: []messages.Task{task}}},
			}
		}
		started := map[*messages.Job]bool{}
		for range jobs {
			for _, job := range jobs {
				started[job] = !slices.ContainsFunc(job.Groups[0].Tasks[0].WaitFor, func(name string) bool {
					providers := slices.DeleteFunc(slices.Clone(jobs), func(other *messages.Job) bool {
						s := other.Groups[0].Services[0]
						return s.Name != name || s.Provider == messages.BuiltinProvider && other.Key.Namespace != job.Key.Namespace
					})
					return len(providers) > 0 && !slices.ContainsFunc(providers, func(other *messages.Job) bool { return started[other] })
				})
			}
		}
		if cycle := Cycle(jobs[0], jobs[1:]); (cycle == "") != started[jobs[0]] {
			t.Fatalf("seed %d: the job starts: %t; the cycle is %q", seed, started[jobs[0]], cycle)
		} else if cycle != "" {
			cycles++
		}
	}
	if cycles < 20 {
		t.Errorf("only %d seeds have a cycle", cycles)
	}
}
