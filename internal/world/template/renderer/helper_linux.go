package renderer

import (
	"fmt"
	"os"
	"syscall"
)

func executable() (string, error) { return "/proc/self/exe", nil }

// setLimits sets kernel limits as a backstop for the watchdog, which may be too late for
// one huge allocation. Errors are ignored, since the watchdog still applies.
func setLimits() {
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
	_ = os.WriteFile("/proc/self/comm", []byte(helperName), 0)
	_ = syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{}) // A core would hold secrets.
	statm, _ := os.ReadFile("/proc/self/statm")
	var pages uint64
	if _, err := fmt.Sscan(string(statm), &pages); err == nil {
		limit := pages*uint64(os.Getpagesize()) + 12*maxMemory
		_ = syscall.Setrlimit(syscall.RLIMIT_AS, &syscall.Rlimit{Cur: limit, Max: limit})
	}
}
