package nomad

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/klauspost/compress/snappy"

	"github.com/troupe/troupe/internal/world/nomad/rpc"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// wireAlloc is an allocation as a server sends it.
type wireAlloc struct {
	ID                                messages.AllocID
	Name, Namespace, JobID, TaskGroup string
	Job                               rpc.Raw
	AllocModifyIndex                  uint64

	DesiredStatus, DesiredDescription string
	DesiredTransition                 struct{ Migrate, NoShutdownDelay bool }
	ClientStatus                      messages.AllocState
	DeploymentID                      string
	DeploymentStatus                  struct{ Canary bool }
	PreviousAllocation                messages.AllocID
	SignedIdentities                  map[string]WorkloadToken // each task's default one
	PreemptedAllocations              []messages.AllocID

	AllocatedResources struct {
		Shared struct{ Ports []wirePort }
		Tasks  map[string]struct {
			CPU      struct{ ReservedCores []int } `codec:"Cpu"`
			Memory   struct{ MemoryMaxMB int }
			Networks []struct{ ReservedPorts, DynamicPorts []wirePort }
		}
	}
}

type wirePort struct {
	Label string
	Value int
}

// assignment leaves out the ports' addresses. Each is the node's own or a host network's, and follows that.
func (a wireAlloc) assignment() effect.ServerAlloc {
	alloc := effect.ServerAlloc{State: a.ClientStatus, Assignment: messages.Assignment{ID: a.ID, Generation: a.AllocModifyIndex}}
	if a.DesiredStatus != "run" {
		alloc.Stop = "the servers have stopped it: " + cmp.Or(a.DesiredDescription, a.DesiredStatus)
	} else if a.ClientStatus.Final() || a.ClientStatus == "lost" {
		alloc.Stop = fmt.Sprintf("the servers hold it to be %s", a.ClientStatus)
	}
	if alloc.Stop != "" {
		alloc.StopOptions.NoDelay, alloc.Drained = a.DesiredTransition.NoShutdownDelay, a.DesiredTransition.Migrate
		return alloc
	}
	alloc.Group, alloc.Previous, alloc.Decided, alloc.HoldAfterReboot = a.TaskGroup, a.PreviousAllocation, true, true
	alloc.Deployment, alloc.Canary = a.DeploymentID, a.DeploymentStatus.Canary
	alloc.Index, _ = strconv.Atoi(strings.TrimSuffix(a.Name[strings.LastIndexByte(a.Name, '[')+1:], "]"))
	if alloc.After = a.PreemptedAllocations; a.PreviousAllocation != "" {
		alloc.After = append(alloc.After, a.PreviousAllocation)
	}
	ports, cores := map[string]int{}, map[string][]int{}
	for _, port := range a.AllocatedResources.Shared.Ports {
		ports[port.Label] = port.Value
	}
	for name, task := range a.AllocatedResources.Tasks {
		for _, network := range task.Networks {
			for _, port := range slices.Concat(network.ReservedPorts, network.DynamicPorts) {
				ports[name+"/"+port.Label] = port.Value
			}
		}
		if len(task.CPU.ReservedCores) > 0 {
			cores[name] = task.CPU.ReservedCores
		}
	}
	if len(ports) > 0 {
		alloc.ChosenPorts = ports
	}
	if len(cores) > 0 {
		alloc.Cores = cores
	}
	return alloc
}

// memoryLimits has each task's memory_max as the servers allow it, which is not at all without oversubscription.
func (a wireAlloc) memoryLimits() map[string]int {
	limits := map[string]int{}
	for name, task := range a.AllocatedResources.Tasks {
		limits[name] = task.Memory.MemoryMaxMB
	}
	return limits
}

// jobHeader is the little of a job that is read for each allocation.
type jobHeader struct {
	Version        int
	JobModifyIndex uint64
	TaskGroups     []struct {
		Name                      string
		StopAfterClientDisconnect time.Duration // before Nomad 1.8
		Disconnect                struct{ StopOnClientAfter time.Duration }
		EphemeralDisk             struct{ Migrate bool }
	}
}

func (a wireAlloc) jobHeader() (header jobHeader) {
	_ = rpc.Unmarshal(a.Job, &header) // Then job fails too.
	return header
}

func (h jobHeader) stopAfter(group string) time.Duration {
	for _, g := range h.TaskGroups {
		if g.Name == group {
			return cmp.Or(g.Disconnect.StopOnClientAfter, g.StopAfterClientDisconnect)
		}
	}
	return 0
}

func (h jobHeader) migrates(group string) bool {
	for _, g := range h.TaskGroups {
		if g.Name == group {
			return g.EphemeralDisk.Migrate
		}
	}
	return false
}

// job returns the allocation's job as its author would have written it. With an error, it has only names.
func (a wireAlloc) job() (*api.Job, error) {
	job := new(api.Job)
	err := rpc.Unmarshal(a.Job, job)
	if err == nil && len(job.Payload) > 0 {
		job.Payload, err = snappy.Decode(nil, job.Payload)
	}
	job.TaskGroups = slices.DeleteFunc(job.TaskGroups, func(g *api.TaskGroup) bool { return g == nil || g.Name == nil || *g.Name != a.TaskGroup })
	if err == nil && len(job.TaskGroups) != 1 {
		err = errors.New("it has no such group")
	}
	if err != nil {
		return &api.Job{ID: &a.JobID, Namespace: &a.Namespace, TaskGroups: []*api.TaskGroup{{Name: &a.TaskGroup}}}, err
	}
	group, limits := job.TaskGroups[0], a.memoryLimits()
	// Servers add this block by themselves, so it does not ask for a Consul socket.
	if c := group.Consul; c != nil && c.Namespace == "" && c.Partition == "" && cmp.Or(c.Cluster, "default") == "default" {
		group.Consul = nil
	}
	for _, task := range group.Tasks {
		if task != nil && task.Resources != nil {
			task.Resources.MemoryMaxMB = new(limits[task.Name])
		}
	}
	if job.Update = nil; a.DeploymentID == "" {
		group.Update = drainHealth(group.Migrate)
	}
	return job, nil
}

// drainHealth returns the rule that an allocation is judged by outside a deployment. A drain waits for that verdict.
func drainHealth(migrate *api.MigrateStrategy) *api.UpdateStrategy {
	rule := api.DefaultMigrateStrategy()
	if migrate != nil && migrate.HealthCheck != nil && *migrate.HealthCheck != "" {
		rule.Merge(migrate)
	}
	return &api.UpdateStrategy{
		HealthCheck: rule.HealthCheck, MinHealthyTime: rule.MinHealthyTime, HealthyDeadline: new(max(*rule.HealthyDeadline, *rule.MinHealthyTime+time.Second)),
	}
}
