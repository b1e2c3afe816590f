package troupe

import (
	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/messages"
)

// These are the stable types of package messages, which has their constants.
type (
	// JobKey identifies a job. In an argument, an empty Namespace means "default".
	JobKey = messages.JobKey
	// AllocID identifies an allocation.
	AllocID = messages.AllocID
	// TaskRef names a task of an allocation.
	TaskRef = messages.TaskRef
	// Task is the state of a task.
	Task = messages.TaskStatus
	// Service is a service of one allocation, with its address and checks.
	Service = messages.Endpoint
	// HostVolume is a host path that jobs may mount.
	HostVolume = messages.HostVolume
	// Info describes the node and its machine.
	Info = messages.Node
)

// Stamp says when something appeared and when it last changed, by [Node.Index].
// Opening a node counts as a change of everything.
type Stamp struct {
	CreateIndex, ModifyIndex uint64
	ModifiedAt               messages.Time
}

// Job is the state of a job. Like every value that a node returns, it shares its
// maps, slices and spec with other readers, and must not be changed.
type Job struct {
	messages.JobStatus
	Stamp
}

// Alloc is the state of an allocation. Its Stamp covers its tasks and services too.
type Alloc struct {
	messages.AllocStatus
	// Tasks has an entry for every task of the group, in the group's order.
	Tasks    []Task
	Services messages.ServicesStatus
	Stamp
}

// Task finds one of the allocation's tasks.
func (a Alloc) Task(name string) (Task, bool) {
	for _, task := range a.Tasks {
		if task.Task.Name == name {
			return task, true
		}
	}
	return Task{}, false
}

// Deployment is the rollout of one version of a job. Its Stamp is the job's.
type Deployment struct {
	messages.Deployment
	Job JobKey
	Stamp
}

func newJob(j view.Job) Job { return Job{j.Status, Stamp(j.Stamp)} }

func newAlloc(a view.Alloc) Alloc { return Alloc{a.Status, a.Tasks, a.Services, Stamp(a.Stamp)} }

func convert[A, B any](from []A, one func(A) B) []B {
	to := make([]B, len(from))
	for i, a := range from {
		to[i] = one(a)
	}
	return to
}
