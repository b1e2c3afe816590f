// Package impure does all that an actor must not, for the test of the check.
package impure

import (
	"maps"
	"os"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"
)

func all(m map[string]int, mu *sync.Mutex, done chan time.Time) []string {
	go mu.Lock()
	for name := range m {
		os.Remove(name)
	}
	done <- time.Now()
	reflect.ValueOf(api.DefaultConfig()).MapKeys()
	return slices.Collect(maps.Keys(m))
}
