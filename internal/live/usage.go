package live

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/usage"
	"github.com/troupe/troupe/messages"
)

// meters measure on request.
type meters struct {
	host  usage.HostMeter
	tasks map[string]*usage.TaskMeter // by driver, for those that can measure
}

func (n *Node) makeMeters() {
	mhz, _ := strconv.ParseFloat(n.info.Attributes["cpu.frequency"], 64)
	n.meters = &meters{usage.HostMeter{AllocDir: n.info.AllocDir, CoreMHz: mhz}, map[string]*usage.TaskMeter{}}
	for name, d := range n.drivers {
		if meter, ok := d.(driver.Meter); ok {
			n.meters.tasks[name] = &usage.TaskMeter{Driver: meter, CoreMHz: mhz, Running: func() (ids []driver.ID) {
				for _, alloc := range n.view.Allocs(messages.JobKey{}, "") {
					ids = append(ids, runsOf(name, alloc.Tasks)...)
				}
				return ids
			}}
		}
	}
}

// runsOf returns the present runs of those tasks that have a process of the driver.
func runsOf(driverName string, tasks []messages.TaskStatus) (ids []driver.ID) {
	for _, task := range tasks {
		if task.Driver == driverName && task.Phase.Alive() {
			ids = append(ids, driver.ID{Alloc: string(task.Task.Alloc), Task: task.Task.Name, Run: task.Run})
		}
	}
	return ids
}

// Usage measures an allocation's running tasks. If a driver fails, it returns the other tasks along with the error.
func (n *Node) Usage(ctx context.Context, id messages.AllocID) (usage.Alloc, error) {
	alloc, _ := n.view.Alloc(id)
	all, errs := usage.Alloc{Tasks: map[string]usage.Task{}}, []error(nil)
	for name, meter := range n.meters.tasks {
		ids := runsOf(name, alloc.Tasks)
		if len(ids) == 0 {
			continue
		}
		tasks, err := meter.Measure(ctx, ids)
		for run, task := range tasks {
			all.Tasks[run.Task] = task
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("measure the %s tasks of allocation %s: %w", name, id.Short(), err))
		}
	}
	return all, errors.Join(errs...)
}

// HostUsage measures the machine.
func (n *Node) HostUsage(ctx context.Context) (usage.Host, error) { return n.meters.host.Measure(ctx) }
