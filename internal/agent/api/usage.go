package api

import (
	"cmp"
	"context"
	"strconv"
	"sync"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/driver"
)

// readAllocUsage fails only if it has nothing to show.
func readAllocUsage(c *call, alloc troupe.Alloc) error {
	only := c.query.Get("task")
	if only != "" {
		if _, err := c.node.Task(c.ctx, troupe.TaskRef{Alloc: alloc.ID, Name: only}); err != nil {
			return err
		}
	}
	usage, err := c.node.Usage(c.ctx, alloc.ID)
	stats := usage.Nomad(only)
	if err != nil && len(stats.Tasks) == 0 {
		return err
	}
	return c.respond(stats)
}

func readHostUsage(c *call) error {
	c.name = cmp.Or(c.query.Get("node_id"), c.node.Info().ID)
	if _, err := pathNode(c); err != nil {
		return err
	}
	usage, err := c.node.HostUsage(c.ctx)
	if err != nil {
		return err
	}
	return c.respond(usage.Nomad())
}

// addUsage leaves out what cannot be measured, so that the other metrics are still served.
func (s snapshot) addUsage(ctx context.Context, node *troupe.Node, allocs []troupe.Alloc) {
	var host sync.WaitGroup // Each may have to wait for a second sample.
	host.Go(func() {
		if usage, err := node.HostUsage(ctx); err == nil {
			s.addHostUsage(usage)
		}
	})
	defer host.Wait()

	labels := []string{"namespace", "job_id", "group", "task", "alloc_id"}
	memory := s.gauge("troupe_task_memory_bytes", "Memory of a running task.", append(labels, "kind")...)
	cpu := s.counter("troupe_task_cpu_seconds_total", "CPU time of a task's present run.", append(labels, "mode")...)
	mhz := s.gauge("troupe_task_cpu_mhz", "Recent use of CPU by a task, in the unit of its resources.", labels...)
	periods := s.counter("troupe_task_cpu_throttled_periods_total", "Periods in which a limit on CPU held back a task's present run.", labels...)
	throttled := s.counter("troupe_task_cpu_throttled_seconds_total", "Time for which a limit on CPU held back a task's present run.", labels...)
	unmeasured := s.gauge("troupe_tasks_unmeasured", "Running tasks whose usage is not known.").With(nil)
	usage, _ := node.AllUsage(ctx)
	for _, a := range allocs {
		for _, task := range a.Tasks {
			u, measured := usage[a.ID].Tasks[task.Task.Name]
			if !measured {
				if task.Phase.Alive() {
					unmeasured.Inc()
				}
				continue
			}
			values := func(more ...string) []string { return append(append(taskLabels(a, task), string(a.ID)), more...) }
			size := func(kind string, measure driver.Measures, bytes uint64) {
				if u.Measured.Has(measure) {
					memory.WithLabelValues(values(kind)...).Set(float64(bytes))
				}
			}
			size("rss", driver.MeasuredRSS, u.RSS)
			size("cache", driver.MeasuredCache, u.Cache)
			size("swap", driver.MeasuredSwap, u.Swap)
			size("usage", driver.MeasuredMemory, u.Memory)
			size("peak", driver.MeasuredPeakMemory, u.PeakMemory)
			// A counter panics at a negative value, which an embedder's driver could report.
			if u.Measured.Has(driver.MeasuredCPU) {
				cpu.WithLabelValues(values("user")...).Add(max(u.UserTime, 0).Seconds())
				cpu.WithLabelValues(values("system")...).Add(max(u.SystemTime, 0).Seconds())
				mhz.WithLabelValues(values()...).Set(u.CPU.MHz)
			}
			if u.Measured.Has(driver.MeasuredThrottling) {
				periods.WithLabelValues(values()...).Add(float64(u.ThrottledPeriods))
				throttled.WithLabelValues(values()...).Add(max(u.ThrottledTime, 0).Seconds())
			}
		}
	}
}

func (s snapshot) addHostUsage(host troupe.HostUsage) {
	memory := s.gauge("troupe_host_memory_bytes", "Memory of the machine.", "kind")
	for kind, bytes := range map[string]uint64{"total": host.Memory.Total, "available": host.Memory.Available, "used": host.Memory.Used, "free": host.Memory.Free} {
		memory.WithLabelValues(kind).Set(float64(bytes))
	}
	cpu := s.counter("troupe_host_cpu_seconds_total", "Time of each core since the boot.", "cpu", "mode")
	for _, core := range host.Cores {
		id := strconv.Itoa(core.ID)
		cpu.WithLabelValues(id, "user").Add(core.UserTime.Seconds())
		cpu.WithLabelValues(id, "system").Add(core.SystemTime.Seconds())
		cpu.WithLabelValues(id, "idle").Add(core.IdleTime.Seconds())
	}
	s.gauge("troupe_host_cpu_mhz", "Recent use of all cores, in the unit of a task's resources.").With(nil).Set(host.CPU.MHz)
	s.gauge("troupe_host_uptime_seconds", "Time since the boot.").With(nil).Set(host.Uptime.Seconds())

	addDisks := func(name, help string, disks ...troupe.DiskUsage) {
		gauge := s.gauge(name, help, "device", "mountpoint", "kind")
		for _, disk := range disks {
			for kind, bytes := range map[string]uint64{"size": disk.Size, "used": disk.Used, "available": disk.Available} {
				gauge.WithLabelValues(label(disk.Device), label(disk.Mountpoint), kind).Set(float64(bytes))
			}
		}
	}
	addDisks("troupe_host_disk_bytes", "Space of each file system on a device.", host.Disks...)
	addDisks("troupe_host_alloc_disk_bytes", "Space of the file system that holds the allocations.", host.AllocDisk)
}
