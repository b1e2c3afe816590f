// Package proctab reads the kernel's table of processes, and signals them without ever
// hitting another that has taken over a PID. It also knows this process's limit of open files.
package proctab

import (
	"math"
	"syscall"
)

// FileLimit is how many files a process may have open.
type FileLimit int

// OpenFileLimit returns this process's limit, which can change while it runs.
func OpenFileLimit() FileLimit {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return FileLimit(min(limit.Cur, math.MaxInt32))
}

// Scarce reports whether the limit is so low that working on all tasks at once could reach it.
func (l FileLimit) Scarce() bool { return l < 4096 }

// Spare is how many descriptors may be kept open as a cache. The kernel gives out the lowest
// number that is free, so keeping only those whose number is below this needs no count.
func (l FileLimit) Spare() int {
	if l.Scarce() {
		return int(l) / 16
	}
	return int(l) / 4
}

// FileSemaphore lets a few callers at a time use descriptors, while those are scarce.
type FileSemaphore chan struct{}

// Acquire blocks until the caller may go on. The caller then calls done.
func (s FileSemaphore) Acquire() (done func()) {
	if s == nil || !OpenFileLimit().Scarce() {
		return func() {}
	}
	s <- struct{}{}
	return func() { <-s }
}
