package messages

import "fmt"

// Replicas counts the allocations of a job or a group by their health now.
type Replicas struct{ Desired, Healthy, Unknown int }

// Add counts an allocation by its state and its HealthNow. Of a placed job, the node wants those that it has been given,
// canaries too. Any other job's canary must not stand in for a replica that is down.
func (r *Replicas) Add(a *Assignment, state AllocState, health Health, placed bool) {
	if placed && a.Current() && !state.Final() {
		r.Desired++
	}
	switch {
	case state != AllocRunning, a.Canary && !placed:
	case health == Healthy:
		r.Healthy++
	case health == "":
		r.Unknown++
	}
}

// String gives a sentence, such as "2 of 3 replicas are healthy".
func (r Replicas) String() string {
	text := fmt.Sprintf("%d of %d replicas are healthy", r.Healthy, r.Desired)
	if r.Unknown > 0 {
		text += fmt.Sprintf(" (%d not known)", r.Unknown)
	}
	return text
}
