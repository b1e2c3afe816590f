// Package actors lists the kinds of actor that make a node. It and the packages
// below it are Troupe's own wiring: programs must not build on them.
//
// Actors decide and the world acts. No code here reads a clock, does I/O, starts a
// goroutine, takes a lock or depends on the order of a map.
package actors

import "github.com/troupe/troupe/internal/loop"

// Kinds returns every kind of actor, the root's first.
func Kinds() []loop.Kind {
	return nil
}
