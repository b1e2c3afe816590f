package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Group is a run's directories in the hierarchies. The zero value is no group.
type Group struct {
	Unified string `json:",omitempty"` // v2

	Tracker string `json:",omitempty"` // v1
	Memory  string `json:",omitempty"`
	CPU     string `json:",omitempty"`
}

func (g Group) dirs() []string {
	return slices.DeleteFunc([]string{g.Unified, g.Tracker, g.Memory, g.CPU}, func(dir string) bool { return dir == "" })
}

// Make makes the directories.
func (g Group) Make() error {
	for _, dir := range g.dirs() {
		if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// SetLimits gives the group a CPU weight of mhz, and a hard limit on memory with
// no swap: memoryMB, or maxMB if that is more. Zero sets nothing.
func (g Group) SetLimits(mhz, memoryMB, maxMB int) error {
	var errs []error
	set := func(dir, file string, value int64) { errs = append(errs, write(dir, file, fmt.Sprint(value))) }
	// The swap files are missing where the kernel does not account for swap.
	try := func(dir, file string, value int64) { _ = write(dir, file, fmt.Sprint(value)) }

	shares := min(max(int64(mhz), 2), 1<<18)
	switch {
	case mhz <= 0:
	case g.CPU != "":
		set(g.CPU, "cpu.shares", shares)
	default: // 1024 shares and a weight of 100 are the two defaults.
		set(g.Unified, "cpu.weight", min(max(shares*100/1024, 1), 10000))
	}
	soft, hard := int64(memoryMB)<<20, int64(max(memoryMB, maxMB))<<20
	switch {
	case hard <= 0:
	case g.Memory != "":
		set(g.Memory, "memory.limit_in_bytes", hard)
		try(g.Memory, "memory.memsw.limit_in_bytes", hard)
		try(g.Memory, "memory.swappiness", 0)
		if soft < hard {
			try(g.Memory, "memory.soft_limit_in_bytes", soft)
		}
	default:
		set(g.Unified, "memory.max", hard)
		try(g.Unified, "memory.swap.max", 0)
		if soft < hard {
			set(g.Unified, "memory.low", soft)
		}
	}
	return errors.Join(errs...)
}

// ByThread reports whether children get into the group through JoinThread. For
// Unified, they are cloned into it.
func (g Group) ByThread() bool { return g.Unified == "" && g != Group{} }

// JoinThread moves the calling thread into a v1 group, so that its children
// start there. The thread must end afterwards.
func (g Group) JoinThread() error {
	for _, dir := range g.dirs() {
		if err := write(dir, "tasks", "0"); err != nil {
			return err
		}
	}
	return nil
}

// subtree lists dir and the groups that a task has made below it, parents first.
func subtree(dir string) []string {
	dirs := []string{dir}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			dirs = append(dirs, subtree(filepath.Join(dir, entry.Name()))...)
		}
	}
	return dirs
}

// PIDs lists the group's processes, apart from this one.
func (g Group) PIDs() ([]int, error) {
	var pids []int
	for _, dir := range subtree(g.dirs()[0]) {
		text, err := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for field := range strings.FieldsSeq(string(text)) {
			if pid, _ := strconv.Atoi(field); pid > 0 && pid != os.Getpid() {
				pids = append(pids, pid)
			}
		}
	}
	return pids, nil
}

// Kill kills every process in one step, and reports whether the kernel can.
func (g Group) Kill() bool { return g.Unified != "" && write(g.Unified, "cgroup.kill", "1") == nil }

// OOMKilled reports whether a process was killed for passing the memory limit.
func (g Group) OOMKilled() bool {
	kills, _ := g.Accounts().oomKills()
	return kills > 0
}

// Remove deletes the directories. It fails while a thread is still in them.
func (g Group) Remove() error {
	for _, top := range g.dirs() {
		if err := os.Remove(top); err == nil || errors.Is(err, fs.ErrNotExist) {
			continue
		}
		for _, dir := range slices.Backward(subtree(top)) {
			if err := os.Remove(dir); err != nil {
				return err
			}
		}
	}
	return nil
}
