// Package lazy compiles regular expressions at their first use. The agent and each of its helpers
// initialise every package, and would else spend time and memory on expressions that few jobs need.
package lazy

import (
	"regexp"
	"sync"
)

// Regexp returns a function that compiles a valid pattern once.
func Regexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
