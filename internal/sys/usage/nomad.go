package usage

import (
	"strconv"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/driver"
)

// Nomad returns the usage as Nomad's HTTP API and RPC both have it. If only names a task, it leaves out the others.
func (a Alloc) Nomad(only string) *nomad.AllocResourceUsage {
	stats := &nomad.AllocResourceUsage{Tasks: map[string]*nomad.TaskResourceUsage{}}
	var sum Task
	for name, task := range a.Tasks {
		if only == "" || name == only {
			stats.Tasks[name] = &nomad.TaskResourceUsage{ResourceUsage: task.nomad(), Timestamp: task.At.UnixNano()}
			stats.Timestamp = max(stats.Timestamp, task.At.UnixNano())
			sum.add(task)
		}
	}
	stats.ResourceUsage = sum.nomad()
	return stats
}

func (t *Task) add(more Task) {
	t.Measured |= more.Measured
	t.RSS += more.RSS
	t.Cache += more.Cache
	t.Swap += more.Swap
	t.Memory += more.Memory
	t.PeakMemory += more.PeakMemory
	t.ThrottledPeriods += more.ThrottledPeriods
	t.ThrottledTime += more.ThrottledTime
	t.CPU.add(more.CPU)
}

func (t Task) nomad() *nomad.ResourceUsage {
	memory := &nomad.MemoryStats{RSS: t.RSS, Cache: t.Cache, Swap: t.Swap, Usage: t.Memory, MaxUsage: t.PeakMemory}
	cpu := &nomad.CpuStats{
		Percent: t.CPU.Percent, UserMode: t.CPU.UserPercent, SystemMode: t.CPU.SystemPercent, TotalTicks: t.CPU.MHz,
		ThrottledPeriods: t.ThrottledPeriods, ThrottledTime: uint64(t.ThrottledTime),
	}
	// Nomad's commands choose their columns by these names.
	list := func(in *[]string, measure driver.Measures, names ...string) {
		if t.Measured.Has(measure) {
			*in = append(*in, names...)
		}
	}
	list(&memory.Measured, driver.MeasuredRSS, "RSS")
	list(&memory.Measured, driver.MeasuredCache, "Cache")
	list(&memory.Measured, driver.MeasuredSwap, "Swap")
	list(&memory.Measured, driver.MeasuredMemory, "Usage")
	list(&memory.Measured, driver.MeasuredPeakMemory, "Max Usage")
	list(&cpu.Measured, driver.MeasuredCPU, "System Mode", "User Mode", "Percent")
	list(&cpu.Measured, driver.MeasuredThrottling, "Throttled Periods", "Throttled Time")
	return &nomad.ResourceUsage{MemoryStats: memory, CpuStats: cpu}
}

// NomadHost is a host's usage as Nomad's HTTP API and RPC both have it.
type NomadHost struct {
	nomad.HostStats
	Timestamp int64 // for the charts of Nomad's web UI
}

// Nomad returns the usage in Nomad's shape.
func (h Host) Nomad() *NomadHost {
	stats := nomad.HostStats{
		Memory:        &nomad.HostMemoryStats{Total: h.Memory.Total, Available: h.Memory.Available, Used: h.Memory.Used, Free: h.Memory.Free},
		AllocDirStats: h.AllocDisk.nomad(), Uptime: uint64(h.Uptime / time.Second), CPUTicksConsumed: h.CPU.MHz,
	}
	for _, core := range h.Cores {
		stats.CPU = append(stats.CPU, &nomad.HostCPUStats{CPU: "cpu" + strconv.Itoa(core.ID), User: core.CPU.UserPercent, System: core.CPU.SystemPercent, Idle: core.IdlePercent})
	}
	for _, disk := range h.Disks {
		stats.DiskStats = append(stats.DiskStats, disk.nomad())
	}
	return &NomadHost{stats, h.At.UnixNano()}
}

func (d Disk) nomad() *nomad.HostDiskStats {
	return &nomad.HostDiskStats{
		Device: d.Device, Mountpoint: d.Mountpoint, Size: d.Size, Used: d.Used, Available: d.Available,
		UsedPercent: percent(d.Used, d.Used+d.Available), InodesUsedPercent: percent(d.InodesUsed, d.Inodes),
	}
}
