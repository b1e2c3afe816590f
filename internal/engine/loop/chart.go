package loop

import (
	"fmt"
	"slices"
	"strings"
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

// Mermaid draws the chart. Its first phase is where it starts.
func (c Chart[P]) Mermaid() string {
	var b strings.Builder
	fmt.Fprintf(&b, "stateDiagram-v2\n    [*] --> %s\n", c[0].From)
	for _, moves := range c {
		for _, to := range moves.To {
			fmt.Fprintf(&b, "    %s --> %s\n", moves.From, to)
		}
	}
	return b.String()
}
