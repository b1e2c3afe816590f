package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/test/testenv"
)

// Descendant is a process that a test has started, directly or not: an agent, a keeper,
// a task or a child of one.
type Descendant struct {
	PID  int
	Args []string
}

// Processes lists the running descendants. It recognises them by a variable that they
// inherit or, for a keeper, by its directory; so it misses renderers and containers.
func (r *Harness) Processes() (found []Descendant) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		args := readProcList(pid, "cmdline")
		keeper := len(args) == 2 && strings.HasPrefix(args[0], "troupe") && strings.HasPrefix(args[1], r.Dir+"/")
		if keeper || slices.Contains(readProcList(pid, "environ"), r.mark()) {
			found = append(found, Descendant{pid, args})
		}
	}
	return found
}

func readProcList(pid int, file string) []string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	return strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00")
}

// Mounts lists the mount points below Dir.
func (r *Harness) Mounts() (points []string) {
	table, _ := os.ReadFile("/proc/self/mountinfo")
	for line := range strings.Lines(string(table)) {
		// The kernel writes a space as \040.
		if point, err := strconv.Unquote(`"` + strings.Fields(line)[4] + `"`); err == nil && strings.HasPrefix(point, r.Dir+"/") {
			points = append(points, point)
		}
	}
	return points
}

// ExpectNothingLeft fails the test if a process, a mount or a temporary file of it is still there.
func (r *Harness) ExpectNothingLeft() {
	r.t.Helper()
	temporary, _ := os.ReadDir(r.TempDir())
	if processes, mounts := r.Processes(), r.Mounts(); len(processes)+len(mounts)+len(temporary) > 0 {
		r.t.Errorf("left behind: processes %v, mounts %q, temporary files %v", processes, mounts, temporary)
	}
}

// killAll kills the test's processes by their ids, and removes their mounts and control groups.
func (r *Harness) killAll() {
	groups := map[string]bool{}
	testenv.Poll(func() bool {
		left := r.Processes()
		for _, p := range left {
			for _, group := range ownGroups(p.PID) {
				groups[group] = true
			}
			_ = syscall.Kill(p.PID, syscall.SIGKILL)
		}
		for group := range groups {
			if err := syscall.Rmdir(group); err != syscall.EBUSY {
				delete(groups, group)
			}
		}
		return len(left)+len(groups) == 0
	})
	for _, point := range slices.Backward(r.Mounts()) {
		const detach = 2 // MNT_DETACH, which only Linux has
		_ = unix.Unmount(point, detach)
	}
}

// ownGroups returns the control groups that Troupe has made for a task's process.
func ownGroups(pid int) (dirs []string) {
	ours, _ := os.ReadFile("/proc/self/cgroup")
	theirs, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	for line := range strings.Lines(string(theirs)) {
		_, path, _ := strings.Cut(strings.TrimSpace(line), ":/")
		if strings.HasPrefix(filepath.Base(path), "troupe") && !strings.Contains(string(ours), line) {
			inHierarchies, _ := filepath.Glob("/sys/fs/cgroup/*/" + path)
			dirs = append(append(dirs, inHierarchies...), "/sys/fs/cgroup/"+path)
		}
	}
	return dirs
}
