package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/messages"
)

func growthSizes(o options) []int { return []int{o.count, o.large(), 2 * o.large()} }

// growth runs the workload's job with n tasks.
func (t *trial) growth(n int) {
	job, m := t.workloadJob("bench", n), measuresAt(n)
	idle := t.prepare(job)
	took := t.start(job)
	t.awaitServices(n)
	t.record(m.allRun, took.last)
	t.record(m.allRegistered, time.Since(took.began).Seconds())
	t.settle(job)
	t.record(m.taskTime, took.last/float64(n))
	t.record(m.taskMemory, (t.memory()-idle)/float64(n))
	t.record(m.running, float64(len(t.processes())-len(t.runtimeProcesses())))
	if t.wants(partGrowth) {
		t.measureKey(m.keySignal, job)
	}
	if t.wants(partAdopt) && n == t.large() {
		t.adopt(job)
	}
	t.record(m.stopSignal, t.finish(job).last)
}

// adopt kills the agent and starts another. The key changes in between, so each task's
// signal proves that the new agent has adopted its process and watches its template.
func (t *trial) adopt(job *api.Job) {
	t.agentProcess.Kill()
	t.setKeys(job)
	t.phase("adopt", func() {
		n, began := *job.TaskGroups[0].Count, time.Now()
		t.startAgent()
		signals := must(t.tasks.await(t.ctx, reloaded, n, began))
		t.record(adoptSignalled, signals.last.Sub(began).Seconds())
		t.record(adopted, t.lastAdoption(n).Sub(began).Seconds())
	})
}

// lastAdoption returns when the agent adopted the last of n tasks, from its own events. The API
// listing them as running would prove less, because it does that from the store, before adopting them.
func (t *trial) lastAdoption(n int) time.Time {
	var allocs []struct{ Tasks []messages.TaskStatus }
	t.agent.get("/v1/troupe/allocations", &allocs)
	var times []messages.Time
	for _, alloc := range allocs {
		for _, event := range alloc.Tasks[0].Events {
			if event.Type == messages.EventAdopted {
				times = append(times, event.At)
			}
		}
	}
	if len(times) != n {
		failf("%d of %d tasks have an event of adoption", len(times), n)
	}
	return slices.Max(times).Std()
}

// separateJobs runs many jobs of one task, with far more keys to watch than Consul allows connections.
func (t *trial) separateJobs() {
	jobs := make([]*api.Job, t.large())
	for i := range jobs {
		jobs[i] = t.workloadJob(fmt.Sprint("bench-", i), 1)
	}
	idle := t.prepare(jobs...)
	took := t.start(jobs...)
	t.settle(jobs...)
	t.record(jobsRun, took.last)
	t.record(jobsMemory, (t.memory()-idle)/float64(len(jobs)))
	t.record(jobsConnections, float64(connections(t.runtimeProcesses(), consulPort)))
	t.measureIdleCPU(jobsCPU)
	t.measureKey(jobsOneKey, jobs[len(jobs)/4], jobs[len(jobs)/2], jobs[len(jobs)-1])
	t.record(jobsAllKeys, t.changeKeys(jobs...).last)
	t.record(jobsStop, t.finish(jobs...).last)
}
