package main

import "fmt"

// failure unwinds the stack to the nearest attempt. Like a test, a trial has nothing to do
// about an error but to end and report it.
type failure struct{ err error }

func failf(format string, args ...any) { check(fmt.Errorf(format, args...)) }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// attempt runs work, and returns the error that ended it, if any. Every goroutine needs its own.
func attempt(work func()) (err error) {
	defer func() {
		cause := recover()
		if failed, ok := cause.(failure); ok {
			err = failed.err
		} else if cause != nil {
			panic(cause)
		}
	}()
	work()
	return nil
}

// during runs work, and adds to a failure what was being done.
func during(what string, work func()) {
	if err := attempt(work); err != nil {
		failf("%s: %w", what, err)
	}
}
