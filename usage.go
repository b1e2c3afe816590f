package troupe

import (
	"context"
	"maps"

	"github.com/troupe/troupe/internal/sys/usage"
)

type (
	// Usage is what an allocation uses. Its Tasks maps a task's name to its [TaskUsage].
	Usage = usage.Alloc
	// TaskUsage is what the present run of a task uses: the fields of a [driver.Usage], its CPU, and the time At which it was measured.
	TaskUsage = usage.Task
	// CPUUsage is a rate: Percent of one core, which is UserPercent plus SystemPercent, and the same in MHz.
	CPUUsage = usage.CPU
	// HostUsage is what the machine uses: its Memory, CPU, Cores, Disks, AllocDisk and Uptime, and the time At which it was measured.
	HostUsage = usage.Host
	// MemoryUsage is the machine's Total, Available, Used and Free memory, in bytes.
	MemoryUsage = usage.Memory
	// CoreUsage is one core: its ID, its UserTime, SystemTime and IdleTime since the boot, its CPU and its IdlePercent.
	CoreUsage = usage.Core
	// DiskUsage is a file system: its Device and Mountpoint, its Size, Used and Available bytes, and its Inodes and InodesUsed.
	DiskUsage = usage.Disk
)

// Usage measures the running tasks of an allocation, each with all of its processes. It leaves out those
// whose driver is no [driver.Meter]. If a driver fails, it returns the other tasks along with the error.
//
// The node measures only when it is asked, and an answer may be a second old. A rate covers the time
// since the previous sample. If there was none in the last 30 s, the call takes two, 250 ms apart.
// A sample covers all tasks of a driver, so calls for many allocations share that wait.
func (n *Node) Usage(ctx context.Context, id AllocID) (Usage, error) {
	if n.live == nil {
		return Usage{}, errSimulated
	}
	if _, err := n.Alloc(ctx, id); err != nil {
		return Usage{}, err
	}
	return n.live.Usage(ctx, id)
}

// AllUsage is [Node.Usage] for every allocation that has a measured task. However many tasks
// start meanwhile, it waits for no more than two samples of each driver.
func (n *Node) AllUsage(ctx context.Context) (map[AllocID]Usage, error) {
	if n.live == nil {
		return nil, errSimulated
	}
	if err := n.usable(ctx); err != nil {
		return nil, err
	}
	all, err := n.live.AllUsage(ctx)
	if caller := callerOf(ctx); caller.Namespace != "" {
		all = maps.Clone(all)
		maps.DeleteFunc(all, func(id AllocID, _ Usage) bool {
			alloc, _ := n.view.Alloc(id)
			return !caller.sees(alloc.Status.Placement.Job.Namespace)
		})
	}
	return all, err
}

// HostUsage measures the machine. It samples as [Node.Usage] does.
func (n *Node) HostUsage(ctx context.Context) (HostUsage, error) {
	if n.live == nil {
		return HostUsage{}, errSimulated
	}
	if err := n.usable(ctx); err != nil {
		return HostUsage{}, err
	}
	return n.live.HostUsage(ctx)
}
