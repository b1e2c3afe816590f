package fingerprint

import (
	"math"
	"syscall"
)

// Descriptors is how many files a process may have open.
type Descriptors int

// DescriptorLimit returns this process's limit, which can change while it runs.
func DescriptorLimit() Descriptors {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return Descriptors(min(limit.Cur, math.MaxInt32))
}

// Scarce reports whether work on all tasks at once could use them up.
func (d Descriptors) Scarce() bool { return d < 4096 }

// Spare is how many may be kept open merely to save work. The kernel gives out the lowest
// number that is free, so keeping only those whose number is below this needs no count.
func (d Descriptors) Spare() int {
	if d.Scarce() {
		return int(d) / 16
	}
	return int(d) / 4
}

// Ration lets a few callers at a time use descriptors, while those are scarce.
type Ration chan struct{}

// Take waits for the caller's turn.
func (r Ration) Take() (done func()) {
	if r == nil || !DescriptorLimit().Scarce() {
		return func() {}
	}
	r <- struct{}{}
	return func() { <-r }
}
