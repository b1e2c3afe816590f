// Package oom is the one rule by which the drivers report a kill for lack of memory.
package oom

import (
	"syscall"

	"github.com/troupe/troupe/driver"
)

// Classify marks the exit of a run in which the kernel has killed a process. The kernel
// does not say which, so the run counts as the victim if it ended with SIGKILL's
// code, which a shell passes on too, unless the driver killed it.
func Classify(exit driver.Exit, killedByDriver bool) driver.Exit {
	exit.OOM = exit.Code == 128+int(syscall.SIGKILL) && !killedByDriver
	exit.ChildOOM = !exit.OOM
	return exit
}
