// Package version says which release of Troupe is in this program.
package version

import (
	"runtime/debug"
	"sync"
)

// Unreleased is the version of a program that was built without one.
const Unreleased = "(devel)"

// String returns the version that the go command recorded for Troupe's module.
func String() string { return recorded() }

var recorded = sync.OnceValue(func() string {
	const module = "github.com/troupe/troupe"
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if m.Path == module && m.Replace == nil && m.Version != "" {
				return m.Version
			}
		}
	}
	return Unreleased
})
