package e2e

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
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
	all, _ := procfs.AllProcs()
	for _, p := range all {
		args, _ := p.CmdLine() // It may have ended.
		env, _ := p.Environ()
		keeper := len(args) == 2 && strings.HasPrefix(args[0], "troupe") && strings.HasPrefix(args[1], r.Dir+"/")
		if keeper || slices.Contains(env, r.mark()) {
			found = append(found, Descendant{p.PID, args})
		}
	}
	return found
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
	testenv.KillAll("troupe", func() (pids []int) {
		for _, p := range r.Processes() {
			pids = append(pids, p.PID)
		}
		return pids
	})
	for _, point := range slices.Backward(r.Mounts()) {
		const detach = 2 // MNT_DETACH, which only Linux has
		_ = unix.Unmount(point, detach)
	}
}
