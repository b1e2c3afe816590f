package proctab

import (
	"os"
	"strconv"
	"strings"
	"time"
)

// Tick is the unit in which the kernel reports CPU time.
const Tick = 10 * time.Millisecond

// ReadCounters reads a file of the kernel's in which a line has a name, perhaps a colon, and a number.
func ReadCounters(path string) (map[string]uint64, error) {
	text, err := os.ReadFile(path)
	counters := map[string]uint64{}
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > 1 {
			if value, err := strconv.ParseUint(fields[1], 10, 64); err == nil {
				counters[strings.TrimSuffix(fields[0], ":")] = value
			}
		}
	}
	return counters, err
}

// Memory returns how many bytes of the process are resident, and how many are in swap.
func (id ID) Memory() (resident, swapped uint64, err error) {
	kiB, err := ReadCounters("/proc/" + strconv.Itoa(id.PID) + "/status")
	if isGone(err) {
		err = ErrGone
	}
	return kiB["VmRSS"] << 10, kiB["VmSwap"] << 10, err
}
