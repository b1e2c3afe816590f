package usage

import (
	"context"
	"time"

	"github.com/troupe/troupe/internal/sys/wait"
)

const (
	// pause is the least time between two samples. The kernel counts a process's time in steps of 10 ms.
	pause = 250 * time.Millisecond
	// freshFor is how long a sample serves as the answer.
	freshFor = time.Second
	// recentFor is how long a sample serves as the start of a rate.
	recentFor = 30 * time.Second
)

// sampler keeps the last sample, so that callers share samples and pauses.
type sampler[S any] struct {
	turn wait.Locks[struct{}]
	last S // never changed, only replaced
	at   time.Time
}

// get returns a fresh sample. It takes up to two new ones, until one is enough. take gets the
// last sample, and must not make rates from it unless that is recent.
func (s *sampler[S]) get(ctx context.Context, enough func(S) bool, take func(last S) S) (none S, err error) {
	unlock, err := s.turn.Acquire(ctx, struct{}{})
	if err != nil {
		return none, err
	}
	defer unlock()
	for range 2 {
		if time.Since(s.at) < freshFor && enough(s.last) {
			break
		}
		if err := wait.Sleep(ctx, pause-time.Since(s.at)); err != nil {
			return none, err
		}
		next := take(s.last)
		if err := ctx.Err(); err != nil { // One caller's haste must not become the others' answer.
			return none, err
		}
		s.last, s.at = next, time.Now()
	}
	return s.last, nil
}
