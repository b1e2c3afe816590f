package loop

import (
	"fmt"
	"slices"
)

// Chart lists the ways out of each phase of an actor. The actor moves only through
// it, so the diagram in the manual cannot drift from the code.
type Chart[P ~string] map[P][]P

// Move changes a phase, and panics if the chart has no such move. Staying is no move.
func (c Chart[P]) Move(phase *P, to P) {
	if from := *phase; from != to && !slices.Contains(c[from], to) {
		panic(fmt.Sprintf("no move leads from %s to %s", from, to))
	}
	*phase = to
}
