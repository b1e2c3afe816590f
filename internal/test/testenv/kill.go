package testenv

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// KillAll kills the processes that list returns, until it returns none. It also removes
// the control groups that were made for them, if their names start with groupPrefix.
func KillAll(groupPrefix string, list func() (pids []int)) {
	groups := map[string]bool{}
	ours, _ := os.ReadFile("/proc/self/cgroup")
	Poll(func() bool {
		pids := list()
		for _, pid := range pids {
			theirs, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
			for line := range strings.Lines(string(theirs)) {
				fields := strings.SplitN(strings.TrimSpace(line), ":", 3) // id, controllers, path
				if strings.Contains(string(ours), line) || !strings.HasPrefix(filepath.Base(fields[2]), groupPrefix) {
					continue
				}
				groups[filepath.Join("/sys/fs/cgroup", fields[1], fields[2])] = true
				if fields[1] == "" { // Version 2 is mounted here on a host that also has version 1.
					groups[filepath.Join("/sys/fs/cgroup/unified", fields[2])] = true
				}
			}
			_ = syscall.Kill(pid, syscall.SIGKILL) // It may have ended.
		}
		maps.DeleteFunc(groups, func(dir string, _ bool) bool { return syscall.Rmdir(dir) != syscall.EBUSY })
		return len(pids)+len(groups) == 0
	})
}
