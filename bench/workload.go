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
func (t *trial) workload() error {
	job := t.workloadJob("bench", t.count)
	idle, err := t.prepare(job)
	if err != nil {
		return err
	}
	t.record(idleMemory, idle)
	took, err := t.start(job)
	if err != nil {
		return err
	}
	t.record(allRun, took.last)
	t.record(firstRuns, took.first)
	if err := t.awaitServices(t.count); err != nil {
		return err
	}
	t.record(allRegistered, time.Since(took.began).Seconds())

	if t.wants(partKey, partStop, partMemory, partCPU) {
		if err := t.awaitIdle(job); err != nil {
			return err
		}
	}
	if t.wants(partMemory) {
		t.record(taskMemory, (t.memory()-idle)/float64(t.count))
		t.record(processCount, float64(len(t.runtimeProcesses())))
		t.record(consulConnections, float64(connections(t.runtimeProcesses(), consulPort)))
	}
	if t.wants(partCPU) {
		if err := t.measureIdleCPU(idleCPU); err != nil {
			return err
		}
	}
	if t.wants(partKey) {
		if err := t.measureKey(keySignal, job, job, job); err != nil {
			return err
		}
	}
	if took, err = t.finish(job); err == nil && t.wants(partStop) {
		t.record(stopSignal, took.last)
	}
	return err
}

// single gives a new agent a job of one task, so the launch of its helpers is in the time.
func (t *trial) single() error {
	job := t.workloadJob("bench", 1)
	if _, err := t.prepare(job); err != nil {
		return err
	}
	took, err := t.start(job)
	if err != nil {
		return err
	}
	t.record(oneRuns, took.last)
	_, err = t.finish(job)
	return err
}

// prepare writes the jobs' keys, and returns the memory of the agent at rest without jobs.
func (t *trial) prepare(jobs ...*api.Job) (float64, error) {
	if err := t.setKeys(jobs...); err != nil {
		return 0, err
	}
	err := t.pause(settleTime)
	return t.memory(), err
}

func (t *trial) start(jobs ...*api.Job) (took timing, err error) {
	err = t.phase("start", func() (err error) {
		took, err = t.submit(jobs...)
		return err
	})
	return took, err
}

func (t *trial) awaitIdle(jobs ...*api.Job) error {
	return t.phase("settle", func() error {
		if err := t.settle(jobs...); err != nil {
			return err
		}
		return t.pause(settleTime)
	})
}

func (t *trial) measureIdleCPU(m measure) error {
	return t.phase("idle", func() error {
		used := func() float64 {
			return sharesOf(t.runtimeProcesses(), func(p process) float64 { return p.cpu().Seconds() }).total()
		}
		before, began := used(), time.Now()
		if err := t.pause(idleWindow); err != nil {
			return err
		}
		t.record(m, (used()-before)/time.Since(began).Seconds())
		return nil
	})
}

// measureKey changes the key of each job in turn, and notes the median time until its last
// task is signalled. The pauses stay under both subjects' rate limits for a flapping key.
func (t *trial) measureKey(m measure, jobs ...*api.Job) error {
	return t.phase("key", func() error {
		var times []float64
		for _, job := range jobs {
			took, err := t.changeKeys(job)
			if err == nil {
				err = t.pause(settleTime / 2)
			}
			if err != nil {
				return err
			}
			times = append(times, took.last)
		}
		t.record(m, median(times))
		return nil
	})
}
