package main

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/messages"
)

func growthSizes(o options) []int { return []int{o.count, o.large(), 2 * o.large()} }

// growth runs the workload's job with n tasks.
func (t *trial) growth(n int) error {
	job, m := t.workloadJob("bench", n), measuresAt(n)
	idle, err := t.prepare(job)
	if err != nil {
		return err
	}
	took, err := t.start(job)
	if err == nil {
		err = t.awaitServices(n)
	}
	if err != nil {
		return err
	}
	t.record(m.allRun, took.last)
	t.record(m.allRegistered, time.Since(took.began).Seconds())
	if err := t.awaitIdle(job); err != nil {
		return err
	}
	t.record(m.taskTime, took.last/float64(n))
	t.record(m.taskMemory, (t.memory()-idle)/float64(n))
	t.record(m.running, float64(len(t.processes())-len(t.runtimeProcesses())))
	if t.wants(partGrowth) {
		if err := t.measureKey(m.keySignal, job); err != nil {
			return err
		}
	}
	if t.wants(partAdopt) && n == t.large() {
		if err := t.adopt(job); err != nil {
			return err
		}
	}
	if took, err = t.finish(job); err == nil {
		t.record(m.stopSignal, took.last)
	}
	return err
}

// adopt kills the agent and starts another. The key changes in between, so each task's
// signal proves that the new agent has adopted its process and watches its template.
func (t *trial) adopt(job *api.Job) error {
	t.stopAgent(syscall.SIGKILL)
	if err := t.setKeys(job); err != nil {
		return err
	}
	return t.phase("adopt", func() error {
		n, began := *job.TaskGroups[0].Count, time.Now()
		if err := t.startAgent(); err != nil {
			return err
		}
		signals, err := t.tasks.await(t.ctx, reloaded, n, began)
		if err != nil {
			return err
		}
		t.record(adoptSignalled, signals.last.Sub(began).Seconds())
		last, err := t.lastAdoption(n)
		if err == nil {
			t.record(adopted, last.Sub(began).Seconds())
		}
		return err
	})
}

// lastAdoption returns when the agent adopted the last of n tasks, from its own events. The API
// listing them as running would prove less, because it does that from the store, before adopting them.
func (t *trial) lastAdoption(n int) (time.Time, error) {
	var allocs []struct{ Tasks []messages.TaskStatus }
	if err := t.agent.get(t.ctx, "/v1/troupe/allocations", &allocs); err != nil {
		return time.Time{}, err
	}
	var times []messages.Time
	for _, alloc := range allocs {
		for _, event := range alloc.Tasks[0].Events {
			if event.Type == messages.EventAdopted {
				times = append(times, event.At)
			}
		}
	}
	if len(times) != n {
		return time.Time{}, fmt.Errorf("%d of %d tasks have an event of adoption", len(times), n)
	}
	return slices.Max(times).Std(), nil
}

// separateJobs runs many jobs of one task, with far more keys to watch than Consul allows connections.
func (t *trial) separateJobs() error {
	jobs := make([]*api.Job, t.large())
	for i := range jobs {
		jobs[i] = t.workloadJob(fmt.Sprint("bench-", i), 1)
	}
	idle, err := t.prepare(jobs...)
	if err != nil {
		return err
	}
	took, err := t.start(jobs...)
	if err == nil {
		err = t.awaitIdle(jobs...)
	}
	if err != nil {
		return err
	}
	t.record(jobsRun, took.last)
	t.record(jobsMemory, (t.memory()-idle)/float64(len(jobs)))
	t.record(jobsConnections, float64(connections(t.runtimeProcesses(), consulPort)))
	if err := t.measureIdleCPU(jobsCPU); err != nil {
		return err
	}
	if err := t.measureKey(jobsOneKey, jobs[len(jobs)/4], jobs[len(jobs)/2], jobs[len(jobs)-1]); err != nil {
		return err
	}
	if took, err = t.changeKeys(jobs...); err != nil {
		return err
	}
	t.record(jobsAllKeys, took.last)
	if took, err = t.finish(jobs...); err == nil {
		t.record(jobsStop, took.last)
	}
	return err
}
