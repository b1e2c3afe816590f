package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// pinThread confines the calling thread, and so the children that it starts, to a list
// of cores such as 0-2,5. The thread must end afterwards.
func pinThread(list string) error {
	var cores []int
	var wanted, got unix.CPUSet
	for part := range strings.SplitSeq(list, ",") {
		from, to, _ := strings.Cut(part, "-")
		first, firstErr := strconv.ParseUint(from, 10, 16)
		last, lastErr := strconv.ParseUint(cmp.Or(to, from), 10, 16)
		if firstErr != nil || lastErr != nil {
			return fmt.Errorf("no machine has core %s", part)
		}
		for core := int(first); core <= int(last); core++ {
			cores = append(cores, core)
			wanted.Set(core)
		}
	}
	// The kernel drops the cores that it cannot give, and says EINVAL only if that leaves none.
	err := unix.SchedSetaffinity(0, &wanted)
	if err == nil {
		err = unix.SchedGetaffinity(0, &got)
	}
	if err != nil && !errors.Is(err, unix.EINVAL) {
		return err
	}
	for _, core := range cores {
		if !got.IsSet(core) {
			return fmt.Errorf("the machine, or the agent's cpuset, has no core %d", core)
		}
	}
	return nil
}
