package api

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"syscall"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sys/unix"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/sys/taskio"
	"github.com/troupe/troupe/messages"
)

// allocStub and allocation are Nomad's, with task events that lack its twenty
// deprecated fields. Those would be most of the bytes of a list.
type (
	allocStub struct {
		nomad.AllocationListStub
		TaskStates map[string]taskState
	}
	allocation struct {
		nomad.Allocation
		TaskStates map[string]taskState
	}
	taskState struct {
		nomad.TaskState
		Events []taskEvent
	}
	taskEvent struct {
		Type           messages.EventType
		Time           messages.Time
		DisplayMessage string
		Details        map[string]string `json:",omitempty"`
		ExitCode       int               `json:",omitempty"`
		Signal         syscall.Signal    `json:",omitempty"`
	}
)

func listAllocs(c *call) error {
	return c.respondAllocs(c.allocs(c.query.Get("prefix")))
}

func listJobAllocs(c *call, job troupe.Job) error {
	return c.respondAllocs(c.allocsOf(job.Key))
}

func (c *call) respondAllocs(allocs []troupe.Alloc) error {
	allocs = paginate(c, c.filteredAllocs(allocs), func(a troupe.Alloc) string { return string(a.ID) })
	states, resources, node := c.boolParam("task_states", true), c.boolParam("resources", false), c.node.Info()
	return c.respond(mapSlice(allocs, func(a troupe.Alloc) allocStub {
		stub := allocStub{AllocationListStub: nomadStub(a, node)}
		if states {
			stub.TaskStates = taskStates(a)
		}
		if resources {
			stub.AllocatedResources = allocated(a)
		}
		return stub
	}))
}

// filteredAllocs applies the filter to whole allocations, each with its version of the job.
func (c *call) filteredAllocs(allocs []troupe.Alloc) []troupe.Alloc {
	type version struct {
		job    troupe.JobKey
		number int
	}
	node, jobs := c.node.Info(), map[version]*nomad.Job{}
	return filteredAs(c, allocs, func(a troupe.Alloc) allocation {
		key := version{a.Job.Key, a.Version}
		if jobs[key] == nil {
			var err error
			if jobs[key], err = c.allocJob(a); errors.Is(err, troupe.ErrNotFound) { // It was purged just now.
				jobs[key] = outline(a.Job)
			} else {
				c.fail(err)
			}
		}
		return nomadAlloc(a, jobs[key], node)
	})
}

func nomadStub(a troupe.Alloc, node troupe.Info) nomad.AllocationListStub {
	key := a.Job.Key
	stub := nomad.AllocationListStub{
		ID: string(a.ID), Name: fmt.Sprintf("%s.%s[%d]", key.ID, a.Group, a.Index), NodeID: node.ID, NodeName: node.Name,
		Namespace: key.Namespace, JobID: key.ID, JobType: string(a.Job.Type), JobVersion: uint64(a.Version), TaskGroup: a.Group,
		DesiredStatus: nomad.AllocDesiredStatusRun, DesiredDescription: a.Stop, NextAllocation: string(a.Next),
		ClientStatus: string(a.State), ClientDescription: cmp.Or(a.Reason, a.Waiting),
		CreateIndex: a.CreateIndex, ModifyIndex: a.ModifyIndex, CreateTime: int64(a.CreatedAt), ModifyTime: int64(a.ModifiedAt),
	}
	if a.Stop != "" || a.Next != "" {
		stub.DesiredStatus = nomad.AllocDesiredStatusStop
	}
	if a.Deployment != "" {
		stub.DeploymentStatus = &nomad.AllocDeploymentStatus{Canary: a.Canary, ModifyIndex: a.ModifyIndex}
		if a.Health != "" {
			stub.DeploymentStatus.Healthy = new(a.Health == messages.Healthy)
		}
	}
	return stub
}

func readAlloc(c *call, alloc troupe.Alloc) error {
	job, err := c.allocJob(alloc)
	return c.respondOrFail(nomadAlloc(alloc, job, c.node.Info()), err)
}

// allocJob returns the version of its job that an allocation has.
func (c *call) allocJob(alloc troupe.Alloc) (*nomad.Job, error) {
	job, err := c.node.Job(c.ctx, alloc.Job.Key)
	if err != nil {
		return nil, err
	}
	return c.jobVersion(job, alloc.Version, alloc.Job)
}

func nomadAlloc(a troupe.Alloc, job *nomad.Job, node troupe.Info) allocation {
	s := nomadStub(a, node)
	total, byTask := deprecatedResources(a.Job.Group(a.Group))
	shown := nomad.Allocation{
		ID: s.ID, Name: s.Name, NodeID: s.NodeID, NodeName: s.NodeName, Namespace: s.Namespace, JobID: s.JobID, Job: job, TaskGroup: s.TaskGroup,
		DesiredStatus: s.DesiredStatus, DesiredDescription: s.DesiredDescription, ClientStatus: s.ClientStatus, ClientDescription: s.ClientDescription,
		DeploymentID: a.Deployment, DeploymentStatus: s.DeploymentStatus, PreviousAllocation: string(a.Previous), NextAllocation: s.NextAllocation,
		CreateIndex: s.CreateIndex, ModifyIndex: s.ModifyIndex, AllocModifyIndex: s.ModifyIndex, CreateTime: s.CreateTime, ModifyTime: s.ModifyTime,
		AllocatedResources: allocated(a), Resources: total, TaskResources: byTask,
		Metrics: &nomad.AllocationMetric{NodesEvaluated: 1, NodesInPool: 1},
	}
	if a.Placement.Address != "" {
		shown.NetworkStatus = &nomad.AllocNetworkStatus{Address: a.Placement.Address}
	}
	return allocation{shown, taskStates(a)}
}

// deprecatedResources fills in deprecated fields, without which Nomad's CLI panics.
func deprecatedResources(group *messages.Group) (total *nomad.Resources, byTask map[string]*nomad.Resources) {
	var cpu, memory int
	byTask = map[string]*nomad.Resources{}
	for _, task := range group.Tasks {
		r := task.Resources
		cpu, memory = cpu+r.CPU, memory+r.MemoryMB
		byTask[task.Name] = &nomad.Resources{CPU: &r.CPU, Cores: &r.Cores, MemoryMB: &r.MemoryMB, MemoryMaxMB: &r.MemoryMaxMB, DiskMB: new(0)}
	}
	return &nomad.Resources{CPU: &cpu, MemoryMB: &memory, DiskMB: new(0)}, byTask
}

func allocated(a troupe.Alloc) *nomad.AllocatedResources {
	group := a.Job.Group(a.Group)
	resources := &nomad.AllocatedResources{Tasks: map[string]*nomad.AllocatedTaskResources{}}
	for _, task := range group.Tasks {
		resources.Tasks[task.Name] = &nomad.AllocatedTaskResources{
			Cpu:    nomad.AllocatedCpuResources{CpuShares: int64(task.Resources.CPU)},
			Memory: nomad.AllocatedMemoryResources{MemoryMB: int64(task.Resources.MemoryMB), MemoryMaxMB: int64(task.Resources.MemoryMaxMB)},
		}
	}
	if len(a.Placement.Ports) == 0 {
		return resources
	}
	network := &nomad.NetworkResource{Mode: "host", IP: a.Placement.Ports[0].IP}
	if group.Network.Bridge {
		network.Mode = "bridge"
	}
	static := map[string]bool{}
	for _, port := range group.Network.Ports {
		static[port.Label] = port.Static != 0
	}
	for _, port := range a.Placement.Ports {
		mapping := nomad.PortMapping{Label: port.Label, Value: port.Port, HostIP: port.IP}
		if port.To != port.Port {
			mapping.To = port.To
		}
		list := &network.DynamicPorts
		if static[port.Label] {
			list = &network.ReservedPorts
		}
		*list = append(*list, nomad.Port{Label: port.Label, Value: port.Port, To: mapping.To})
		resources.Shared.Ports = append(resources.Shared.Ports, mapping)
	}
	resources.Shared.Networks = []*nomad.NetworkResource{network}
	return resources
}

func taskStates(a troupe.Alloc) map[string]taskState {
	states := make(map[string]taskState, len(a.Tasks))
	for _, task := range a.Tasks {
		state := nomad.TaskState{
			State: "pending", Failed: task.Failed, Restarts: uint64(task.Restarts),
			LastRestart: utc(task.RestartedAt), StartedAt: utc(task.StartedAt),
		}
		switch {
		case task.Phase.Alive():
			state.State = "running"
		case task.Phase == messages.TaskDead:
			state.State, state.FinishedAt = "dead", utc(task.FinishedAt)
		}
		states[task.Task.Name] = taskState{state, mapSlice(task.Events, nomadEvent)}
	}
	return states
}

func utc(t messages.Time) time.Time { return t.Std().UTC() }

func nomadEvent(e messages.Event) taskEvent {
	event := taskEvent{Type: e.Type, Time: e.At, DisplayMessage: e.Signed()}
	if e.Exit != nil && !e.Exit.Unknown {
		event.ExitCode, event.Signal = e.Exit.Code, unix.SignalNum(string(e.Exit.Signal))
		event.Details = map[string]string{
			"exit_code": strconv.Itoa(e.Exit.Code), "signal": strconv.Itoa(int(event.Signal)), "oom_killed": strconv.FormatBool(e.Exit.OOM || e.Exit.ChildOOM),
		}
	}
	return event
}

func listChecks(c *call, alloc troupe.Alloc) error {
	checks, err := c.node.Checks(c.ctx, alloc.ID)
	c.fail(err)
	outputs := map[string]string{}
	for _, check := range checks {
		outputs[check.ID] = check.Output
	}
	return c.respond(taskio.Checks(alloc.Group, alloc.Services, func(probe string) string { return outputs[probe] }))
}
