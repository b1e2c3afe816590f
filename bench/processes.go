package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// process is a live process of the benchmark's PID namespace. It may end at any time, so
// what cannot be read of it counts as nothing.
type process struct {
	procfs.Proc
	program string
	// name tells an agent from its helpers.
	name string
}

func listProcesses() (found []process) {
	all, _ := procfs.AllProcs()
	for _, proc := range all {
		program, _ := proc.Executable()
		args, _ := proc.CmdLine()
		if program == "" || len(args) == 0 {
			continue // It has ended.
		}
		name := filepath.Base(args[0])
		if len(args) > 1 && slices.Contains([]string{"agent", "logmon", "executor"}, args[1]) {
			name = args[1]
		}
		found = append(found, process{proc, program, name})
	}
	return found
}

// pss is the process's share of resident memory, in bytes.
func (p process) pss() float64 {
	memory, _ := p.ProcSMapsRollup()
	return float64(memory.Pss)
}

// ownCPU reads the clock of clock_getcpuclockid(3), which counts nanoseconds where /proc counts ticks.
func (p process) ownCPU() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(int32(^p.PID<<3|2), &used) // One that has ended is in its parent's time.
	return time.Duration(used.Nano())
}

// cpu includes the children that the process has reaped, so a short-lived helper counts too.
func (p process) cpu() time.Duration {
	const tick = 10 * time.Millisecond
	stat, _ := p.Stat()
	return p.ownCPU() + time.Duration(stat.CUTime+stat.CSTime)*tick
}

// connections counts the established TCP connections that the processes have to a port.
func connections(processes []process, port uint64) (count int) {
	open := map[string]bool{}
	for _, p := range processes {
		targets, _ := p.FileDescriptorTargets()
		for _, target := range targets {
			open[target] = true
		}
	}
	proc, _ := procfs.NewDefaultFS()
	v4, _ := proc.NetTCP()
	v6, _ := proc.NetTCP6()
	for _, socket := range slices.Concat(v4, v6) {
		const established = 1
		if socket.St == established && socket.RemPort == port && open[fmt.Sprintf("socket:[%d]", socket.Inode)] {
			count++
		}
	}
	return count
}

// shares is an amount for each kind of process.
type shares map[string]float64

func sharesOf(processes []process, amount func(process) float64) shares {
	s := shares{}
	for _, p := range processes {
		s[p.name] += amount(p)
	}
	return s
}

func (s shares) total() (sum float64) {
	for _, amount := range s {
		sum += amount
	}
	return sum
}

func (s shares) format(u unit) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(s)) {
		parts = append(parts, name+" "+u(s[name]))
	}
	return strings.Join(parts, ", ")
}

// readFile returns nothing for a file that has gone, as those of /proc do.
func readFile(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}
