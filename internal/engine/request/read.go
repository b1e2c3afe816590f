package request

import (
	"cmp"

	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/messages"
)

// DefaultNamespace is what an empty namespace stands for.
const DefaultNamespace = "default"

// Key fills in a job's namespace.
func Key(key messages.JobKey) messages.JobKey {
	key.Namespace = cmp.Or(key.Namespace, DefaultNamespace)
	return key
}

// Job finds a job.
func Job(v *view.View, key messages.JobKey) (view.Job, error) {
	job, ok := v.Job(Key(key))
	if !ok {
		return job, NotFound("job %q not found", Key(key))
	}
	return job, nil
}

// Alloc finds an allocation by its whole id.
func Alloc(v *view.View, id messages.AllocID) (view.Alloc, error) {
	alloc, ok := v.Alloc(id)
	if !ok {
		return alloc, NotFound("allocation %q not found", id)
	}
	return alloc, nil
}

// Allocs lists the allocations whose ids have a prefix: those of a job, if that has an id.
func Allocs(v *view.View, job messages.JobKey, prefix string) []view.Alloc {
	if job.ID == "" {
		return v.Allocs(messages.JobKey{}, prefix)
	}
	return v.Allocs(Key(job), prefix)
}

// Task finds a task. An empty name stands for the only task of its allocation.
func Task(v *view.View, ref messages.TaskRef) (messages.TaskStatus, error) {
	alloc, err := Alloc(v, ref.Alloc)
	if err != nil {
		return messages.TaskStatus{}, err
	}
	return taskOf(alloc, ref)
}

func taskOf(alloc view.Alloc, ref messages.TaskRef) (messages.TaskStatus, error) {
	for _, task := range alloc.Tasks {
		if task.Task.Name == ref.Name || ref.Name == "" && len(alloc.Tasks) == 1 {
			return task, nil
		}
	}
	tasks := convert(alloc.Tasks, func(t messages.TaskStatus) string { return t.Task.Name })
	if ref.Name == "" {
		return messages.TaskStatus{}, Invalid("allocation %s has several tasks; name one of %q", ref.Alloc.Short(), tasks)
	}
	return messages.TaskStatus{}, NotFound("allocation %s has no task %q; its tasks are %q", ref.Alloc.Short(), ref.Name, tasks)
}

// Deployment finds a deployment by its whole id, and its job.
func Deployment(v *view.View, id string) (messages.Deployment, view.Job, error) {
	for _, job := range v.Jobs() {
		for _, deployment := range job.Status.Deployments {
			if deployment.ID == id {
				return deployment, job, nil
			}
		}
	}
	return messages.Deployment{}, view.Job{}, NotFound("deployment %q not found", id)
}

// Events chooses the events of a job, if it has an id, and of an allocation, if that is set.
func Events(job messages.JobKey, alloc messages.AllocID) func(*messages.Event) bool {
	job = Key(job)
	return func(e *messages.Event) bool {
		return (job.ID == "" || e.Job == job) && (alloc == "" || e.Alloc == alloc)
	}
}

func convert[A, B any](from []A, one func(A) B) []B {
	to := make([]B, len(from))
	for i, a := range from {
		to[i] = one(a)
	}
	return to
}
