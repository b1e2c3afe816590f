// Package wait has the waits that end with a context, and their forms that do not wait.
package wait

import (
	"context"
	"iter"
	"sync"
	"time"
)

// For waits until c yields a value or is closed. It returns ctx's error if that ends first.
func For[T any](ctx context.Context, c <-chan T) error {
	select {
	case <-c:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Sleep waits for d. It returns ctx's error if that ends first.
func Sleep(ctx context.Context, d time.Duration) error { return For(ctx, time.After(d)) }

// Every calls work at intervals, until ctx ends. Once stop has returned, work does not run.
func Every(ctx context.Context, interval time.Duration, work func()) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var worker sync.WaitGroup
	worker.Go(func() {
		for Sleep(ctx, interval) == nil {
			work()
		}
	})
	return func() {
		cancel()
		worker.Wait()
	}
}

// Closed reports whether a channel on which nothing is sent has been closed.
func Closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Offer sends a value if c can take it at once, and reports whether it has.
func Offer[T any](c chan<- T, value T) bool {
	select {
	case c <- value:
		return true
	default:
		return false
	}
}

// Until yields the values of c, until c or done is closed.
func Until[T any](done <-chan struct{}, c <-chan T) iter.Seq[T] {
	return func(yield func(T) bool) {
		for {
			select {
			case value, open := <-c:
				if !open || !yield(value) {
					return
				}
			case <-done:
				return
			}
		}
	}
}
