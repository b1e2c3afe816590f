package api

import (
	"cmp"
	"errors"
	"math"
	"strconv"
	"sync"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/driver"
)

// Usage is what the machine and its running tasks use. Memory is in bytes.
type Usage struct {
	CPUMHz, TotalMHz    float64
	Memory, TotalMemory uint64
	Tasks               []TaskUsage
	// Trouble says why a figure is missing.
	Trouble string `json:",omitempty"`
}

// TaskUsage sets what a running task uses against what its job asks for.
type TaskUsage struct {
	Job   troupe.JobKey
	Group string
	Index int
	Alloc troupe.AllocID
	Task  string

	// CPUMHz and Memory are nil unless they are measured. Memory leaves out the cache, if the driver can tell.
	CPUMHz *float64 `json:",omitempty"`
	Memory *uint64  `json:",omitempty"`
	// ReservedMHz is its cpu or cores, and ReservedMemory its memory.
	ReservedMHz    float64
	ReservedMemory uint64
	// MemoryLimit is its cgroup's limit or its memory_max, up to the machine's memory, or else its memory. Enforced says that its driver holds it to that.
	MemoryLimit uint64
	Enforced    bool
}

// readUsage shows what it can measure.
func readUsage(c *call) error {
	var host troupe.HostUsage
	var hostErr error
	var measuring sync.WaitGroup // Each may have to wait for a second sample.
	measuring.Go(func() { host, hostErr = c.node.HostUsage(c.ctx) })
	measured, err := c.node.AllUsage(c.ctx)
	measuring.Wait()

	info, job := c.node.Info(), c.query.Get("job")
	usage := Usage{
		CPUMHz: host.CPU.MHz, TotalMHz: coreMHz(info) * float64(len(host.Cores)), Memory: host.Memory.Used, TotalMemory: host.Memory.Total, Tasks: []TaskUsage{},
	}
	if err := errors.Join(err, hostErr); err != nil {
		usage.Trouble = err.Error()
	}
	for _, a := range c.allocs("") {
		if job != "" && a.Job.Key.ID != job && a.Job.Parent != job {
			continue
		}
		for _, task := range a.Tasks {
			if task.Phase.Alive() {
				usage.Tasks = append(usage.Tasks, DescribeUsage(info, a, task.Task.Name, measured[a.ID]))
			}
		}
	}
	return c.respond(usage)
}

// DescribeUsage picks a task's figures out of those of its allocation.
func DescribeUsage(info troupe.Info, a troupe.Alloc, task string, measured troupe.Usage) TaskUsage {
	spec, u := a.Job.Group(a.Group).Task(task), measured.Tasks[task]
	r := spec.Resources
	t := TaskUsage{
		Job: a.Job.Key, Group: a.Group, Index: a.Index, Alloc: a.ID, Task: task, Enforced: info.Drivers[spec.Driver].LimitsMemory,
		ReservedMHz: float64(r.CPU) + float64(r.Cores)*coreMHz(info), ReservedMemory: uint64(r.MemoryMB) << 20,
	}
	machine, _ := strconv.ParseUint(info.Attributes["memory.totalbytes"], 10, 64)
	limit := cmp.Or(u.MemoryLimit, uint64(r.MemoryMaxMB)<<20)
	t.MemoryLimit = max(t.ReservedMemory, min(limit, cmp.Or(machine, math.MaxUint64)))
	if u.Measured.Has(driver.MeasuredCPU) {
		t.CPUMHz = &u.CPU.MHz
	}
	if u.Measured.Has(driver.MeasuredRSS) {
		t.Memory = &u.RSS
	} else if u.Measured.Has(driver.MeasuredMemory) {
		t.Memory = &u.Memory
	}
	return t
}

func coreMHz(info troupe.Info) float64 {
	mhz, _ := strconv.ParseFloat(info.Attributes["cpu.frequency"], 64)
	return mhz
}
