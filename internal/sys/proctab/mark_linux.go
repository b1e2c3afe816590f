package proctab

import (
	"bytes"
	"math/rand/v2"
	"strconv"

	"golang.org/x/sys/unix"
)

// Mark is a number that a process passes on to all its descendants. It is kept
// as the soft limit on file locks, which Linux has not enforced since 2.4. Unlike
// a variable, that survives a cleared environment and a rewritten process title.
type Mark uint64

// NewMark returns a random mark, or 0 if the hard limit leaves no room for one.
func NewMark() Mark {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_LOCKS, &limit) != nil || limit.Max != unix.RLIM_INFINITY {
		return 0
	}
	return Mark(1<<62 | rand.Uint64N(1<<62))
}

// Apply marks this process, and so the children that it starts, until remove is called.
func (m Mark) Apply() (remove func(), err error) {
	if m == 0 {
		return func() {}, nil
	}
	var old unix.Rlimit
	err = unix.Prlimit(0, unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: uint64(m), Max: unix.RLIM_INFINITY}, &old)
	return func() { _ = unix.Prlimit(0, unix.RLIMIT_LOCKS, &old, nil) }, err
}

func readMark(pid int) (Mark, error) {
	var buf [2048]byte
	text, err := readFile(pid, "limits", buf[:])
	_, text, _ = bytes.Cut(text, []byte("Max file locks"))
	text, _, _ = bytes.Cut(bytes.TrimSpace(text), []byte(" "))
	mark, notNumber := strconv.ParseUint(string(text), 10, 64)
	if notNumber != nil {
		return 0, err
	}
	return Mark(mark), err
}
