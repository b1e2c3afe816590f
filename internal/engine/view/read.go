package view

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// Job is a job's latest status.
type Job struct {
	Status messages.JobStatus
	Stamp  Stamp
}

// Alloc is the latest status of an allocation and of its tasks and services.
type Alloc struct {
	Status   messages.AllocStatus
	Tasks    []messages.TaskStatus
	Services messages.ServicesStatus
	Stamp    Stamp
}

// Health returns the statuses of the node's own actors.
func (v *View) Health() Health {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.health
}

// Job finds a job.
func (v *View) Job(key messages.JobKey) (Job, bool) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	job, ok := v.jobs[key]
	return job, ok
}

// Jobs lists the jobs by namespace and id.
func (v *View) Jobs() []Job {
	v.mu.RLock()
	jobs := slices.AppendSeq(make([]Job, 0, len(v.jobs)), maps.Values(v.jobs))
	v.mu.RUnlock()
	slices.SortFunc(jobs, func(a, b Job) int { return CompareKeys(a.Status.Key, b.Status.Key) })
	return jobs
}

// CompareKeys orders jobs by namespace and id.
func CompareKeys(a, b messages.JobKey) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.ID, b.ID))
}

// Alloc finds an allocation by its full id.
func (v *View) Alloc(id messages.AllocID) (Alloc, bool) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if a := v.allocs[id]; a.visible() {
		return a.read(), true
	}
	return Alloc{}, false
}

// Allocs lists, oldest first, the allocations of a job whose ids have a prefix.
// A key without an ID means every job.
func (v *View) Allocs(job messages.JobKey, prefix string) []Alloc {
	v.mu.RLock()
	entries := v.allocs
	if job.ID != "" {
		entries = v.byJob[job]
	}
	var found []*Alloc
	for id, a := range entries {
		if a.visible() && strings.HasPrefix(string(id), prefix) {
			found = append(found, a)
		}
	}
	slices.SortFunc(found, func(x, y *Alloc) int {
		a, b := &x.Status, &y.Status
		return cmp.Or(cmp.Compare(a.CreatedAt, b.CreatedAt), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Index, b.Index), cmp.Compare(a.ID, b.ID))
	})
	allocs := make([]Alloc, len(found))
	for i, a := range found {
		allocs[i] = a.read()
	}
	v.mu.RUnlock()
	return allocs
}

// ShutdownDone returns the outcome of the node's shutdown, or nil until it has one.
func (v *View) ShutdownDone() *command.ShutdownDone {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.shutdown
}

// Endpoints lists by id a provider's services in the allocations that have not finished.
func (v *View) Endpoints(provider messages.Provider) (endpoints []messages.Endpoint) {
	v.mu.RLock()
	for _, a := range v.allocs {
		if a.Status.State.Final() {
			continue
		}
		for _, endpoint := range a.Services.Endpoints {
			if endpoint.Service.Provider == provider {
				endpoints = append(endpoints, endpoint)
			}
		}
	}
	v.mu.RUnlock()
	slices.SortFunc(endpoints, func(a, b messages.Endpoint) int { return cmp.Compare(a.ID, b.ID) })
	return endpoints
}

// read gives every task of the group a status, in the group's order. A finished
// allocation has no actors left to report its tasks, so the view marks them dead.
func (a *Alloc) read() Alloc {
	alloc := *a
	var group *messages.Group
	if a.Status.Job != nil {
		group = a.Status.Job.Group(a.Status.Group)
	}
	if group == nil {
		alloc.Tasks = slices.Clone(a.Tasks)
	} else {
		alloc.Tasks = make([]messages.TaskStatus, len(group.Tasks))
		for i := range group.Tasks {
			alloc.Tasks[i] = a.task(&group.Tasks[i])
		}
	}
	if a.Status.State.Final() {
		alloc.Services = messages.ServicesStatus{Alloc: a.Status.ID}
		for i := range alloc.Tasks {
			task := &alloc.Tasks[i]
			task.Phase, task.PID, task.Waiting, task.Stale = messages.TaskDead, 0, "", ""
			task.FinishedAt = cmp.Or(task.FinishedAt, a.Status.FinishedAt)
		}
	}
	return alloc
}

func (a *Alloc) task(spec *messages.Task) messages.TaskStatus {
	for _, status := range a.Tasks {
		if status.Task.Name == spec.Name {
			return status
		}
	}
	return messages.TaskStatus{Task: messages.TaskRef{Alloc: a.Status.ID, Name: spec.Name}, Driver: spec.Driver, Essential: spec.Essential(), Phase: messages.TaskWaiting}
}
