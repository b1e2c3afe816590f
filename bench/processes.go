package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// process is a live process of the benchmark's PID namespace.
type process struct {
	pid     int
	program string
	// name tells an agent from its helpers.
	name string
}

func listProcesses() (found []process) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		var p process
		var err error
		if p.pid, err = strconv.Atoi(entry.Name()); err != nil {
			continue
		}
		if p.program, err = os.Readlink(p.path("exe")); err != nil {
			continue // It has ended.
		}
		args := strings.Split(p.read("cmdline"), "\x00")
		if p.name = filepath.Base(args[0]); len(args) > 1 && slices.Contains([]string{"agent", "logmon", "executor"}, args[1]) {
			p.name = args[1]
		}
		found = append(found, p)
	}
	return found
}

func (p process) path(file string) string { return fmt.Sprintf("/proc/%d/%s", p.pid, file) }
func (p process) read(file string) string { return readFile(p.path(file)) }

// pss is the process's share of resident memory, in bytes.
func (p process) pss() float64 { return kibibytes(field(p.read("smaps_rollup"), "Pss")) }

// ownCPU reads the clock of clock_getcpuclockid(3), which counts nanoseconds where /proc counts ticks.
func (p process) ownCPU() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(int32(^p.pid<<3|2), &used) // One that has ended is in its parent's time.
	return time.Duration(used.Nano())
}

// cpu includes the children that the process has reaped, so a short-lived helper counts too.
func (p process) cpu() time.Duration {
	used := p.ownCPU()
	stat := p.read("stat")
	if fields := strings.Fields(stat[strings.LastIndex(stat, ")")+1:]); len(fields) > 14 {
		const tick = 10 * time.Millisecond
		for _, children := range fields[13:15] {
			ticks, _ := strconv.Atoi(children)
			used += time.Duration(ticks) * tick
		}
	}
	return used
}

// connections counts the established TCP connections that the processes have to a port.
func connections(processes []process, port int) (count int) {
	sockets := map[string]bool{}
	for line := range strings.Lines(readFile("/proc/net/tcp") + readFile("/proc/net/tcp6")) {
		const remote, state, inode, established = 2, 3, 9, "01"
		if f := strings.Fields(line); len(f) > inode && f[state] == established && strings.HasSuffix(f[remote], fmt.Sprintf(":%04X", port)) {
			sockets["socket:["+f[inode]+"]"] = true
		}
	}
	for _, p := range processes {
		descriptors, _ := filepath.Glob(p.path("fd/*"))
		for _, descriptor := range descriptors {
			if target, _ := os.Readlink(descriptor); sockets[target] {
				delete(sockets, target)
				count++
			}
		}
	}
	return count
}

// ownGroups returns the control groups that were made for the process.
func (p process) ownGroups() (dirs []string) {
	ours := readFile("/proc/self/cgroup")
	for line := range strings.Lines(p.read("cgroup")) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 && !strings.Contains(ours, line) {
			if fields[1] == "" {
				dirs = append(dirs, filepath.Join("/sys/fs/cgroup/unified", fields[2]))
			}
			dirs = append(dirs, filepath.Join("/sys/fs/cgroup", fields[1], fields[2]))
		}
	}
	return dirs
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

// field finds the value in a line of the form "NAME: value".
func field(text, name string) string {
	for line := range strings.Lines(text) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// kibibytes turns "12 kB" into bytes.
func kibibytes(text string) float64 {
	n, _ := strconv.ParseFloat(strings.TrimSuffix(text, " kB"), 64)
	return n * 1024
}
