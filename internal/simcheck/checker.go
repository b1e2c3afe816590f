// Package simcheck holds the simulator's invariants.
package simcheck

import (
	"fmt"

	"github.com/troupe/troupe/internal/loop"
	"github.com/troupe/troupe/internal/simworld"
	"github.com/troupe/troupe/messages"
)

// Violation is a broken invariant.
type Violation struct {
	At        messages.Time
	Invariant string
	Text      string
}

func (v *Violation) Error() string { return v.Invariant + ": " + v.Text }

// Checker watches one node.
type Checker struct {
	world      *simworld.World
	Violations []*Violation
}

func New(w *simworld.World) *Checker { return &Checker{world: w} }

func (c *Checker) Fail(invariant, format string, args ...any) {
	c.Violations = append(c.Violations, &Violation{c.world.Now(), invariant, fmt.Sprintf(format, args...)})
}
func (c *Checker) Step(loop.Input, []loop.Output)         {}
func (c *Checker) Crashed(bool)                           {}
func (c *Checker) Panicked(messages.Addr)                 {}
func (c *Checker) Applied(uint64, messages.Effect)        {}
func (c *Checker) Started(*simworld.Process)              {}
func (c *Checker) Ended(*simworld.Process)                {}
func (c *Checker) Wrote(messages.TaskRef, *simworld.File) {}
func (c *Checker) Unsettled() *Violation                  { return nil }
func (c *Checker) Leaked() *Violation                     { return nil }
