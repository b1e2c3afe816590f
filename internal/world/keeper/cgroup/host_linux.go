// Package cgroup puts each run in control groups of its own, to find all of its
// processes and to limit them, on cgroup v2, v1 or a mix of both.
package cgroup

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Host describes the hierarchies as this process sees them.
type Host struct {
	top, own string            // of the v2 tree; empty if there is none
	legacy   map[string]string // v1: from a controller to this process's group
}

// Detect finds the hierarchies. With none, Track and Limit give nothing.
func Detect() Host {
	groups, _ := os.ReadFile("/proc/self/cgroup")
	h := parse(string(ReadMounts()), string(groups))
	if h.own != "" && !canCloneInto() {
		h.top, h.own = "", ""
	}
	return h
}

// canCloneInto reports whether a process can be started in a v2 group. It names a
// descriptor that is not open, so the call always fails: with EBADF if the kernel
// knows the flag and no seccomp filter is in the way.
func canCloneInto() bool {
	args := [11]uint64{0: unix.CLONE_INTO_CGROUP, 10: math.MaxInt32}
	_, _, errno := unix.RawSyscall(unix.SYS_CLONE3, uintptr(unsafe.Pointer(&args)), unsafe.Sizeof(args), 0)
	return errno == unix.EBADF
}

func parse(mountinfo, groups string) Host {
	paths := map[string]string{} // by controller; "" is the v2 tree
	for line := range strings.Lines(groups) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 {
			for controller := range strings.SplitSeq(fields[1], ",") {
				paths[controller] = fields[2]
			}
		}
	}
	h := Host{legacy: map[string]string{}}
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(line, " - ")
		mount, source := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(source) < 3 {
			continue
		}
		own := func(controller string) string {
			rel, err := filepath.Rel(mount[3], paths[controller])
			if err != nil || !filepath.IsLocal(rel) {
				return ""
			}
			return filepath.Join(mount[4], rel)
		}
		switch {
		case source[0] == "cgroup2" && h.own == "" && own("") != "":
			h.top, h.own = mount[4], own("")
		case source[0] == "cgroup":
			for controller := range strings.SplitSeq(source[2], ",") {
				if h.legacy[controller] == "" {
					h.legacy[controller] = own(controller)
				}
			}
		}
	}
	return h
}

// Track names a group that sets no limit, below this process's own. It is empty
// where this process may make none.
func (h Host) Track(name string) Group {
	writable := func(dir string) bool {
		return dir != "" && unix.Access(dir, unix.W_OK) == nil && unix.Access(dir+"/cgroup.procs", unix.W_OK) == nil
	}
	switch {
	case writable(h.own):
		return Group{Unified: filepath.Join(h.own, name)}
	case writable(h.legacy["pids"]):
		return Group{Tracker: filepath.Join(h.legacy["pids"], name)}
	}
	return Group{}
}

// Limit names a group that can hold limits on CPU and memory.
func (h Host) Limit(name string) (Group, error) {
	if memory, cpu := h.legacy["memory"], h.legacy["cpu"]; memory != "" && cpu != "" {
		return Group{Memory: filepath.Join(memory, name), CPU: filepath.Join(cpu, name)}, nil
	}
	text, err := os.ReadFile(filepath.Join(h.top, "cgroup.controllers"))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return Group{}, err
	}
	if have := strings.Fields(string(text)); h.top == "" || !slices.Contains(have, "cpu") || !slices.Contains(have, "memory") {
		return Group{}, errors.New("the cpu and memory cgroup controllers are not both available")
	}
	// A v2 group cannot both contain processes and enable controllers for its children. So the
	// keeper's own group cannot be the parent, nor can a service's, which needs to take its next main process.
	// systemd rewrites the controllers of a slice, but not of a group that is named like no
	// unit, and the kernel lets nobody withdraw a controller that a child group has enabled.
	slice := filepath.Join(h.top, "troupe.slice")
	parent := filepath.Join(slice, "exec")
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return Group{}, err
	}
	for _, dir := range []string{h.top, slice, parent} {
		if err := write(dir, "cgroup.subtree_control", "+cpu +memory"); err != nil {
			return Group{}, fmt.Errorf("turn on the cpu and memory controllers: %w", err)
		}
	}
	return Group{Unified: filepath.Join(parent, name)}, nil
}

func write(dir, file, value string) error {
	f, err := os.OpenFile(filepath.Join(dir, file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}
