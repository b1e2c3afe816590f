// Package usage measures what tasks and the host use, and puts that in Nomad's shapes.
// It has no goroutine and no timer: it takes a sample only while a caller waits for one.
package usage

import (
	"time"

	"github.com/troupe/troupe/driver"
)

// Alloc is what an allocation uses.
type Alloc struct {
	// Tasks has those that are running and whose driver measures them, by name.
	Tasks map[string]Task
}

// Task is what the present run of a task uses.
type Task struct {
	driver.Usage
	CPU CPU
	At  time.Time
}

// CPU is the use of processors between the last two samples.
type CPU struct {
	// Percent is the sum of UserPercent and SystemPercent. One busy core is 100.
	Percent, UserPercent, SystemPercent float64
	// MHz is the same in the unit of a job's cpu.
	MHz float64
}

func newCPU(userPercent, systemPercent, coreMHz float64) CPU {
	percent := userPercent + systemPercent
	return CPU{Percent: percent, UserPercent: userPercent, SystemPercent: systemPercent, MHz: percent / 100 * coreMHz}
}

func (c *CPU) add(more CPU) {
	*c = CPU{c.Percent + more.Percent, c.UserPercent + more.UserPercent, c.SystemPercent + more.SystemPercent, c.MHz + more.MHz}
}

// Host is what the whole machine uses.
type Host struct {
	Memory Memory
	// CPU is the sum over Cores.
	CPU   CPU
	Cores []Core
	// Disks has each file system that is on a device, once. AllocDisk holds the allocations' directories.
	Disks     []Disk
	AllocDisk Disk
	Uptime    time.Duration
	At        time.Time
}

// Memory is a machine's memory, in bytes. Available includes the caches that the kernel can drop, and Used is the rest.
type Memory struct {
	Total, Available, Used, Free uint64
}

// Core is one processor. Its times count from the boot. Time that a hypervisor took is in none of them.
type Core struct {
	ID                             int
	UserTime, SystemTime, IdleTime time.Duration
	CPU                            CPU
	IdlePercent                    float64
}

// Disk is a file system. Sizes are in bytes, and Available leaves out what is reserved for root.
type Disk struct {
	Device, Mountpoint    string
	Size, Used, Available uint64
	Inodes, InodesUsed    uint64
}

func percent[N ~int64 | ~uint64](part, whole N) float64 {
	if whole <= 0 {
		return 0
	}
	return 100 * float64(part) / float64(whole)
}
