package run

import (
	"slices"

	"github.com/troupe/troupe/internal/sim/check"
)

// Shrink leaves out one fault of a failed run after another, for as long as the
// same invariant breaks. It returns those that are left, which is never nil.
func Shrink(failed Outcome, rerun func(faults []int) Outcome) ([]int, *check.Violation) {
	faults, violation := make([]int, failed.Faults), failed.Violation
	for i := range faults {
		faults[i] = i + 1
	}
	for before := -1; before != len(faults); {
		before = len(faults)
		for i := len(faults) - 1; i >= 0; i-- {
			fewer := slices.Delete(slices.Clone(faults), i, i+1)
			if v := rerun(fewer).Violation; v != nil && v.Invariant == violation.Invariant {
				faults, violation = fewer, v
			}
		}
	}
	return faults, violation
}
