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
	all, err := n.measure(ctx, " of allocation "+id.Short(), func(driverName string) []driver.ID { return runsOf(driverName, alloc.Tasks) })
	if measured, ok := all[id]; ok {
		return measured, err
	}
	return usage.Alloc{Tasks: map[string]usage.Task{}}, err
}

// AllUsage is Usage for every allocation.
func (n *Node) AllUsage(ctx context.Context) (map[messages.AllocID]usage.Alloc, error) {
	return n.measure(ctx, "", func(driverName string) []driver.ID { return n.meters.tasks[driverName].Running() })
}

// measure asks each driver for its runs. whose names them in an error.
func (n *Node) measure(ctx context.Context, whose string, runs func(driverName string) []driver.ID) (map[messages.AllocID]usage.Alloc, error) {
	all, errs := map[messages.AllocID]usage.Alloc{}, []error(nil)
	for name, meter := range n.meters.tasks {
		ids := runs(name)
		if len(ids) == 0 {
			continue
		}
		tasks, err := meter.Measure(ctx, ids)
		for run, task := range tasks {
			id := messages.AllocID(run.Alloc)
			if all[id].Tasks == nil {
				all[id] = usage.Alloc{Tasks: map[string]usage.Task{}}
			}
			all[id].Tasks[run.Task] = task
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("measure the %s tasks%s: %w", name, whose, err))
		}
	}
	return all, errors.Join(errs...)
}

// HostUsage measures the machine.
func (n *Node) HostUsage(ctx context.Context) (usage.Host, error) { return n.meters.host.Measure(ctx) }
