package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"
)

const (
	serviceName = "bench"
	// submitters is how many requests are in flight when there are many to make.
	submitters = 8
)

// bareJob runs count copies of a command. It asks for so little that Nomad places them all.
func bareJob(id string, count int, command string, args ...string) *api.Job {
	return &api.Job{
		ID: &id, Name: &id, Type: new("service"), Datacenters: []string{"dc1"},
		TaskGroups: []*api.TaskGroup{{
			Name: new("group"), Count: &count,
			EphemeralDisk: &api.EphemeralDisk{SizeMB: new(101)},
			// The deployment ends soon, so that watching it does not count as idle work.
			Update: &api.UpdateStrategy{MinHealthyTime: new(500 * time.Millisecond)},
			Tasks: []*api.Task{{
				Name: "task", Driver: "raw_exec", Config: map[string]any{"command": command, "args": args},
				Resources: &api.Resources{CPU: new(10), MemoryMB: new(10)},
			}},
		}},
	}
}

// workloadJob gives each task a Consul service, and a template on the key that is named after the job.
func (t *trial) workloadJob(id string, count int) *api.Job {
	job := bareJob(id, count, t.work.task(), t.tasks.fifo.Name())
	task, none := job.TaskGroups[0].Tasks[0], new(time.Duration)
	task.Services = []*api.Service{{Name: serviceName}}
	task.Templates = []*api.Template{{
		EmbeddedTmpl: new(fmt.Sprintf("{{ key %q }}", id)), DestPath: new("local/value"),
		ChangeMode: new("signal"), ChangeSignal: new("SIGHUP"), Splay: none, Wait: &api.WaitConfig{Min: none, Max: none},
	}}
	return job
}

// timing is how long it took until the first and the last task recorded something.
type timing struct {
	began       time.Time
	first, last float64 // seconds
}

// timed sends requests, and waits for a record of each of the jobs' tasks.
func (t *trial) timed(jobs []*api.Job, want kind, request func(i int)) timing {
	began := time.Now()
	each(len(jobs), request)
	s := must(t.tasks.await(t.ctx, want, countTasks(jobs), began))
	return timing{began, s.first.Sub(began).Seconds(), s.last.Sub(began).Seconds()}
}

func each(n int, do func(i int)) {
	var group errgroup.Group
	group.SetLimit(submitters)
	for i := range n {
		group.Go(func() error { return attempt(func() { do(i) }) })
	}
	check(group.Wait())
}

func countTasks(jobs []*api.Job) (n int) {
	for _, job := range jobs {
		n += *job.TaskGroups[0].Count
	}
	return n
}

// submit sends both subjects the same JSON.
func (t *trial) submit(jobs ...*api.Job) timing {
	bodies := make([][]byte, len(jobs))
	for i, job := range jobs {
		bodies[i] = must(json.Marshal(api.JobRegisterRequest{Job: job}))
	}
	return t.timed(jobs, started, func(i int) { t.agent.send(http.MethodPut, "/v1/jobs", bodies[i]) })
}

// keyWriter returns a function that writes a new value to the key of job i.
func (t *trial) keyWriter(jobs []*api.Job) func(i int) {
	t.keyWrites++
	value := fmt.Append(nil, "value ", t.keyWrites)
	return func(i int) { t.consul.send(http.MethodPut, "/v1/kv/"+*jobs[i].ID, value) }
}

// setKeys changes keys without waiting for any task.
func (t *trial) setKeys(jobs ...*api.Job) { each(len(jobs), t.keyWriter(jobs)) }

func (t *trial) changeKeys(jobs ...*api.Job) timing {
	return t.timed(jobs, reloaded, t.keyWriter(jobs))
}

// finish stops jobs, and waits until the agent has cleaned up after them.
func (t *trial) finish(jobs ...*api.Job) (took timing) {
	t.phase("stop", func() {
		took = t.timed(jobs, stopped, func(i int) { t.agent.send(http.MethodDelete, "/v1/job/"+*jobs[i].ID, nil) })
	})
	t.until("0 allocations run", func() bool { return t.countRunning() == 0 })
	return took
}

// countRunning returns how many allocations the API counts as running.
func (t *trial) countRunning() (running int) {
	var jobs []api.JobListStub
	t.agent.get("/v1/jobs", &jobs)
	for _, job := range jobs {
		for _, group := range job.JobSummary.Summary {
			running += group.Running
		}
	}
	return running
}

func (t *trial) awaitServices(n int) {
	t.until(fmt.Sprint(n, " services are in Consul"), func() bool {
		var services map[string]struct{}
		t.consul.get("/v1/agent/services?filter=Service=="+serviceName, &services)
		return len(services) == n
	})
}

// settle waits until the jobs' services are registered, their deployments have succeeded and the agent is idle.
func (t *trial) settle(jobs ...*api.Job) {
	t.phase("settle", func() {
		t.awaitServices(countTasks(jobs))
		t.until("the deployments have succeeded", func() bool {
			var deployments []struct{ Status string }
			t.agent.get("/v1/deployments", &deployments)
			succeeded := 0
			for _, d := range deployments {
				if d.Status == api.DeploymentStatusSuccessful {
					succeeded++
				}
			}
			return succeeded == len(jobs)
		})
		t.pause(settleTime)
	})
}

func (t *trial) allocIDs(job *api.Job) (ids []string) {
	var allocs []struct{ ID string }
	t.agent.get("/v1/job/"+*job.ID+"/allocations", &allocs)
	for _, alloc := range allocs {
		ids = append(ids, alloc.ID)
	}
	if want := *job.TaskGroups[0].Count; len(ids) != want {
		failf("job %s has %d allocations, not %d", *job.ID, len(ids), want)
	}
	return ids
}
