package sim_test

import (
	"runtime"
	"testing"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/sim"
)

// It counts the process's allocations of memory, and so does not run in parallel.
func TestAQueueOfJobsCostsInProportionToItsLength(t *testing.T) {
	for name, scarce := range map[string][2]string{
		"memory":   {"", "resources { memory = 500 }"},
		"a volume": {"volume \"v\" {\nsource = \"data\"\naccess_mode = \"single-node-single-writer\"\n}", ""},
	} {
		file, err := jobspec.Parse("work.hcl", []byte(`job "work" {
type = "batch"
parameterized {}
group "g" {
`+scarce[0]+`
task "t" {
driver = "exec"
config { command = "app" }
`+scarce[1]+"\n}\n}\n}"), jobspec.Options{})
		if err != nil {
			t.Fatal(err)
		}
		cost := func(length int) float64 {
			node := sim.New(sim.Config{Node: &troupe.Config{MemoryMB: 1000, KeepAllocs: length, HostVolumes: map[string]troupe.HostVolume{"data": {Path: "/data"}}}})
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			last, err := node.Submit(t.Context(), file)
			for i, parent := 0, last.Job; i < length && err == nil; i++ {
				last, err = node.Dispatch(t.Context(), parent, nil, nil)
			}
			node.Advance(10 * time.Minute)
			runtime.ReadMemStats(&after)
			if job, _ := node.Job(t.Context(), last.Job); err != nil || job.State != messages.JobDead {
				t.Fatalf("%s: the last job is %s: %v", name, job.State, err)
			}
			if err := node.Close(t.Context(), troupe.StopTasks); err != nil {
				t.Fatal(err)
			}
			return float64(after.Mallocs-before.Mallocs) / float64(length)
		}
		if short, long := cost(25), cost(150); long > 1.5*short {
			t.Errorf("waiting for %s, a job costs %.0f allocations in a short queue, and %.0f in a long one", name, short, long)
		}
	}
}
