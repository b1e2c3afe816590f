package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// kind is what a task has recorded.
type kind rune

const (
	started  kind = 'S'
	reloaded kind = 'H'
	stopped  kind = 'T'
	flooded  kind = 'F'
)

type record struct {
	kind kind
	pid  int
	at   time.Time
}

// recorder reads the FIFO to which all tasks write.
type recorder struct {
	fifo    *os.File
	records chan record
}

func newRecorder(path string) (*recorder, error) {
	if err := unix.Mkfifo(path, 0o600); err != nil {
		return nil, err
	}
	fifo, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	r := &recorder{fifo, make(chan record, 1<<16)}
	go func() {
		for lines := bufio.NewScanner(fifo); lines.Scan(); {
			var next record
			var nanoseconds int64
			if _, err := fmt.Sscanf(lines.Text(), "%c %d %d", &next.kind, &next.pid, &nanoseconds); err != nil {
				next.kind = '?'
			}
			next.at = time.Unix(0, nanoseconds)
			r.records <- next
		}
	}()
	return r, nil
}

// span runs from the earliest of some records to the latest.
type span struct{ first, last time.Time }

// await waits until n tasks have each recorded one thing, no earlier than since. Any other
// record is an error: a restart or a second signal must not pass for the work that is timed.
func (r *recorder) await(ctx context.Context, want kind, n int, since time.Time) (s span, err error) {
	for seen := map[int]bool{}; len(seen) < n; {
		select {
		case <-ctx.Done():
			return s, fmt.Errorf("only %d of %d tasks recorded %c: %w", len(seen), n, want, ctx.Err())
		case got := <-r.records:
			if got.kind != want || seen[got.pid] || got.at.Before(since) {
				return s, fmt.Errorf("process %d recorded an unexpected %c, when %d of %d had recorded %c", got.pid, got.kind, len(seen), n, want)
			}
			seen[got.pid] = true
			if s.first.IsZero() || got.at.Before(s.first) {
				s.first = got.at
			}
			if got.at.After(s.last) {
				s.last = got.at
			}
		}
	}
	return s, nil
}
