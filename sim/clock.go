package sim

import (
	"context"
	"errors"
	"time"
)

// waitLimit is how much virtual time a wait lets pass if its context sets no limit.
const waitLimit = 24 * time.Hour

// Advance lets time pass. It takes the place of a scheduler's time.Sleep.
func (c *Cluster) Advance(d time.Duration) {
	defer c.lock()()
	c.world.Advance(d)
}

// Elapsed is the virtual time since the cluster was made.
func (c *Cluster) Elapsed() time.Duration {
	defer c.lock()()
	return c.world.Elapsed()
}

// Now is the virtual time, which the nodes' statuses and events have too.
func (c *Cluster) Now() time.Time {
	defer c.lock()()
	return c.world.Shared.Now().Std()
}

// WithTimeout is [context.WithTimeout] in virtual time. The context ends after exactly that long, over any
// number of calls and however busy the real machine is. Its Deadline is that of its parent. A context
// derived from it ends too, with [context.DeadlineExceeded] as its [context.Cause].
func (c *Cluster) WithTimeout(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	defer c.lock()()
	ctx, cancel := context.WithCancelCause(context.WithValue(parent, endKey{c}, c.world.Elapsed()+d))
	if expire := func() { cancel(context.DeadlineExceeded) }; d > 0 {
		c.world.Shared.After(d, expire)
	} else {
		expire()
	}
	return timeout{ctx}, func() { cancel(nil) }
}

// endKey holds the Elapsed at which a context of that cluster's WithTimeout ends.
type endKey struct{ cluster *Cluster }

// timeout is a context that is cancelled in order to expire.
type timeout struct{ context.Context }

func (t timeout) Err() error {
	err := t.Context.Err()
	if err != nil && errors.Is(context.Cause(t.Context), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return err
}

// limitOf returns how much virtual time a wait may let pass.
func (c *Cluster) limitOf(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		// The rounding hides the real time since the context was made, which differs from run to run.
		const longest = 100 * 365 * 24 * time.Hour // keeps the clock from overflowing
		return (min(time.Until(deadline), longest) + time.Second - 1).Truncate(time.Second)
	}
	end, _ := ctx.Value(endKey{c}).(time.Duration)
	return max(waitLimit, end-c.world.Elapsed())
}
