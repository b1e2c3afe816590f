// Package impure does all that an actor must not, for the test of the check.
package impure

import (
	"maps"
	"os"
	"slices"
	"sync"
	"time"
)

func all(m map[string]int, mu *sync.Mutex, done chan time.Time) []string {
	go mu.Lock()
	for name := range m {
		os.Remove(name)
	}
	done <- time.Now()
	return slices.Collect(maps.Keys(m))
}
