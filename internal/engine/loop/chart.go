package loop

import (
	"fmt"
	"slices"
)

// Chart lists the moves between an actor's phases. The actor moves only through
// it, so the diagram in the manual cannot drift from the code.
type Chart[P ~string] []Moves[P]

// Moves are the ways out of one phase.
type Moves[P ~string] struct {
	From P
	To   []P
}

// Move changes a phase, and panics if the chart has no such move. Staying is no move.
func (c Chart[P]) Move(phase *P, to P) {
	if from := *phase; from != to && !slices.ContainsFunc(c, func(m Moves[P]) bool { return m.From == from && slices.Contains(m.To, to) }) {
		panic(fmt.Sprintf("no move leads from %s to %s", from, to))
	}
	*phase = to
}
