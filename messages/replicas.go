package messages

import "fmt"

// Replicas counts the allocations of a job or a group by their health now.
type Replicas struct{ Desired, Healthy, Unknown int }

// String gives a sentence, such as "2 of 3 replicas are healthy".
func (r Replicas) String() string {
	text := fmt.Sprintf("%d of %d replicas are healthy", r.Healthy, r.Desired)
	if r.Unknown > 0 {
		text += fmt.Sprintf(" (%d not known)", r.Unknown)
	}
	return text
}
