package loop

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/troupe/troupe/messages"
)

// Backoff is a delay that doubles with each failure, from First up to Max.
type Backoff struct {
	First, Max time.Duration
}

// DefaultBackoff paces effects on the node that are tried until they work.
var DefaultBackoff = Backoff{First: 250 * time.Millisecond, Max: 10 * time.Second}

// LookupBackoff paces the questions about a service that somebody waits for.
var LookupBackoff = Backoff{First: 250 * time.Millisecond, Max: 2 * time.Second}

// delay is random in the upper half of the step, so that those who failed
// together do not retry together.
func (b Backoff) delay(random *rand.Rand, failures int) time.Duration {
	step := b.First
	for i := 1; i < failures && step < b.Max; i++ {
		step *= 2
	}
	step = min(step, b.Max)
	return step/2 + time.Duration(random.Int64N(int64(step/2)+1))
}

// Delay returns the wait after the given number of failures in a row.
func (c *Context) Delay(b Backoff, failures int) time.Duration {
	return b.delay(c.cell.loop.random, failures)
}

// Retry is the state of something that is tried until it works. The zero value
// may be tried at once.
type Retry struct {
	Failures int
	At       messages.Time // of the next attempt
}

// Fail counts a failure, and puts the next attempt off.
func (r *Retry) Fail(c *Context, b Backoff) {
	r.Failures++
	r.At = c.Now().Add(c.Delay(b, r.Failures))
}

// Due reports whether to try now: the slot is free and the backoff has passed.
// Only Settle may call it.
func (r *Retry) Due(c *Context, slot Slot) bool { return !c.Busy(slot) && c.Passed(r.At) }

// UpTo returns a random duration from zero to limit.
func (c *Context) UpTo(limit time.Duration) time.Duration {
	if limit <= 0 {
		return 0
	}
	return time.Duration(c.cell.loop.random.Int64N(int64(limit)))
}

// IntN returns a random number from 0 to n-1.
func (c *Context) IntN(n int) int { return c.cell.loop.random.IntN(n) }

// UUID returns a random id. It is unique, and no secret.
func (c *Context) UUID() string {
	a, b := c.cell.loop.random.Uint64(), c.cell.loop.random.Uint64()
	return fmt.Sprintf("%08x-%04x-%04x-%04x-%012x", a>>32, a>>16&0xffff, a&0xffff, b>>48, b&(1<<48-1))
}

// Pace lets a burst through at once, and slows down only what keeps coming.
type Pace struct {
	Free messages.Time
}

// Next counts one event, and returns when the next may be asked for.
func (p *Pace) Next(now messages.Time) messages.Time {
	const step, burst = 250 * time.Millisecond, 20
	p.Free = max(p.Free, now.Add(-burst*step)).Add(step)
	return p.Free
}
