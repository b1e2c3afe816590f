package main

import (
	"time"

	"github.com/hashicorp/nomad/api"
)

const (
	// settleTime lets an agent finish what it does after its start, or after a burst of work.
	settleTime = time.Second
	// idleWindow is a multiple of the periods of both subjects' regular work: 1 s and 5 s.
	idleWindow = 5 * time.Second
)

// workload is the comparison: one job, from its submission to its stop.
func (t *trial) workload() {
	job := t.workloadJob("bench", t.count)
	idle := t.prepare(job)
	t.record(idleMemory, idle)
	took := t.start(job)
	t.record(allRun, took.last)
	t.record(firstRuns, took.first)
	if t.joined {
		t.until("the server knows that all run", func() bool { return t.countRunning() == t.count })
		t.record(allReported, time.Since(took.began).Seconds())
	} else {
		t.awaitServices(t.count)
		t.record(allRegistered, time.Since(took.began).Seconds())
	}

	if t.wants(partKey, partStop, partMemory, partCPU) {
		t.settle(job)
	}
	if t.wants(partMemory) {
		t.record(taskMemory, (t.memory()-idle)/float64(t.count))
		t.record(processCount, float64(len(t.runtimeProcesses())))
		t.record(consulConnections, float64(connections(t.runtimeProcesses(), consulPort)))
	}
	if t.wants(partCPU) {
		t.measureIdleCPU(idleCPU)
	}
	if t.wants(partKey) {
		t.measureKey(keySignal, job, job, job)
	}
	if took := t.finish(job); t.wants(partStop) {
		t.record(stopSignal, took.last)
	}
}

// wants is true of every part of the workload for a joined subject.
func (t *trial) wants(parts ...part) bool { return t.joined || t.bench.wants(parts...) }

// single gives a new agent a job of one task, so the launch of its helpers is in the time.
func (t *trial) single() {
	job := t.workloadJob("bench", 1)
	t.prepare(job)
	t.record(oneRuns, t.start(job).last)
	t.finish(job)
}

// prepare writes the jobs' keys, and returns the memory of the agent at rest without jobs.
func (t *trial) prepare(jobs ...*api.Job) float64 {
	t.setKeys(jobs...)
	t.pause(settleTime)
	return t.memory()
}

func (t *trial) start(jobs ...*api.Job) (took timing) {
	t.phase("start", func() { took = t.submit(jobs...) })
	return took
}

func (t *trial) measureIdleCPU(m measure) {
	t.phase("idle", func() {
		used := func() float64 {
			return sharesOf(t.runtimeProcesses(), func(p process) float64 { return p.cpu().Seconds() }).total()
		}
		before, began := used(), time.Now()
		t.pause(idleWindow)
		t.record(m, (used()-before)/time.Since(began).Seconds())
	})
}

// measureKey changes the key of each job in turn, and notes the median time until its last
// task is signalled. The pauses stay under both subjects' rate limits for a flapping key.
func (t *trial) measureKey(m measure, jobs ...*api.Job) {
	t.phase("key", func() {
		var times []float64
		for _, job := range jobs {
			times = append(times, t.changeKeys(job).last)
			t.pause(settleTime / 2)
		}
		t.record(m, median(times))
	})
}
