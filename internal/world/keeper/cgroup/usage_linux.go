package cgroup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/proctab"
)

// Accounts are the directories that count what a group uses. Any of them may be empty.
type Accounts struct {
	unified              string
	memory, cpu, cpuacct string // v1
}

// Accounts returns those of the group. In v1, cpuacct is usually mounted together with cpu.
func (g Group) Accounts() Accounts { return Accounts{g.Unified, g.Memory, g.CPU, g.CPU} }

// Mounts are the lines of /proc/self/mountinfo that are about cgroups.
type Mounts string

// ReadMounts finds none if it cannot read that file.
func ReadMounts() (mounts Mounts) {
	all, _ := os.ReadFile("/proc/self/mountinfo")
	for line := range strings.Lines(string(all)) {
		if strings.Contains(line, " - cgroup") {
			mounts += Mounts(line)
		}
	}
	return mounts
}

// AccountsOf returns those of the groups that hold a process and have id in their name, as a container's do.
// It ignores any other group, since the process would share that with strangers. A hidden process has none.
func (m Mounts) AccountsOf(pid int, id string) Accounts {
	groups, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cgroup")
	return parse(string(m), string(groups)).accounts(id)
}

func (h Host) accounts(id string) Accounts {
	named := func(dir string) string { // The process may have moved to a group below.
		before, after, found := strings.Cut(dir, id)
		if !found {
			return ""
		}
		suffix, _, _ := strings.Cut(after, "/")
		return before + id + suffix
	}
	return Accounts{named(h.own), named(h.legacy["memory"]), named(h.legacy["cpu"]), named(h.legacy["cpuacct"])}
}

// Usage returns as much as the group's controllers count. A group that is gone counts nothing.
func (a Accounts) Usage() (driver.Usage, error) {
	var m meter
	if a.memory != "" {
		m.legacyMemory(a.memory)
	} else {
		m.unifiedMemory(a.unified)
	}
	if m.Measured.Has(driver.MeasuredMemory) {
		m.MemoryLimit = uint64(a.memoryLimitMB()) << 20
	}
	if stat := m.counters(a.unified, "cpu.stat"); len(stat) > 0 { // v2 has this file without the controller too.
		m.Measured |= driver.MeasuredCPU
		m.UserTime, m.SystemTime = time.Duration(stat["user_usec"])*time.Microsecond, time.Duration(stat["system_usec"])*time.Microsecond
		m.throttling(stat, "throttled_usec", time.Microsecond)
	} else if stat := m.counters(a.cpuacct, "cpuacct.stat"); len(stat) > 0 {
		m.Measured |= driver.MeasuredCPU
		m.UserTime, m.SystemTime = time.Duration(stat["user"])*proctab.Tick, time.Duration(stat["system"])*proctab.Tick
	}
	m.throttling(m.counters(a.cpu, "cpu.stat"), "throttled_time", time.Nanosecond)
	return m.Usage, m.err
}

// meter fills in a usage from the files that exist, and keeps the first error of another kind.
type meter struct {
	driver.Usage
	err error
}

func (m *meter) unifiedMemory(dir string) {
	if stat := m.counters(dir, "memory.stat"); len(stat) > 0 {
		m.Measured |= driver.MeasuredRSS | driver.MeasuredCache
		m.RSS, m.Cache = stat["anon"], stat["file"]
		m.Swap = m.number(dir, "memory.swap.current", driver.MeasuredSwap)
		m.Memory = m.number(dir, "memory.current", driver.MeasuredMemory)
		m.PeakMemory = m.number(dir, "memory.peak", driver.MeasuredPeakMemory)
	}
}

func (m *meter) legacyMemory(dir string) {
	if stat := m.counters(dir, "memory.stat"); len(stat) > 0 {
		m.Measured |= driver.MeasuredRSS | driver.MeasuredCache
		m.RSS, m.Cache = stat["total_rss"], stat["total_cache"]
		if swap, ok := stat["total_swap"]; ok {
			m.Swap, m.Measured = swap, m.Measured|driver.MeasuredSwap
		}
		m.Memory = m.number(dir, "memory.usage_in_bytes", driver.MeasuredMemory)
		m.PeakMemory = m.number(dir, "memory.max_usage_in_bytes", driver.MeasuredPeakMemory)
	}
}

func (m *meter) throttling(stat map[string]uint64, name string, unit time.Duration) {
	if throttled, ok := stat[name]; ok {
		m.Measured |= driver.MeasuredThrottling
		m.ThrottledPeriods, m.ThrottledTime = stat["nr_throttled"], time.Duration(throttled)*unit
	}
}

func (m *meter) counters(dir, file string) map[string]uint64 {
	if dir == "" {
		return nil
	}
	counters, err := proctab.ReadCounters(filepath.Join(dir, file))
	m.note(err)
	return counters
}

func (m *meter) number(dir, file string, measure driver.Measures) uint64 {
	text, err := os.ReadFile(filepath.Join(dir, file))
	m.note(err)
	value, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
	if err == nil {
		m.Measured |= measure
	}
	return value
}

func (m *meter) note(err error) {
	if m.err == nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENODEV) { // ENODEV: it was removed while open
		m.err = err
	}
}
