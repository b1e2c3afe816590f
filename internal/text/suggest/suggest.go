// Package suggest finds the name that a misspelt one was meant to be.
package suggest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
)

// longestName bounds the cost of a comparison, which is quadratic.
const longestName = 128

// Hint returns `; did you mean "x"?` to end a message with, or nothing when no known name is close.
// The order of known does not matter.
func Hint(given string, known []string) string {
	if len(given) > longestName {
		return ""
	}
	// Two edits cover swapped letters. Short names get one, or every one would be close to every other.
	best, tooFar := "", min(max(len(given)/2, 1), 2+len(given)/12)+1
	for _, name := range slices.Sorted(slices.Values(known)) {
		if name == "" || len(name) > longestName {
			continue
		}
		if d := levenshtein.Distance(strings.ToLower(given), strings.ToLower(name), nil); d < tooFar || d == tooFar && best != "" && sameLetters(given, name) {
			best, tooFar = name, d
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}

// sameLetters breaks a tie, as swapped letters are one slip and count as two edits.
func sameLetters(a, b string) bool {
	sorted := func(s string) []byte { return slices.Sorted(slices.Values([]byte(strings.ToLower(s)))) }
	return slices.Equal(sorted(a), sorted(b))
}
