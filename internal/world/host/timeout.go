package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/wait"
)

var errTimedOut = errors.New("timed out")

// withCheckTimeout makes one attempt at a check or a script, and returns errTimedOut only if that has had its
// whole timeout. The clock stops while the node could not have seen the attempt end: while this
// process is stalled, or while ping, which may be nil, reports node trouble. If too much time is lost
// that way, a failure is node trouble. The attempt may call started to restart the clock.
func withCheckTimeout(ctx context.Context, timeout time.Duration, ping func(context.Context) error, attempt func(ctx context.Context, started func()) error) error {
	started := make(chan struct{}, 1)
	limited, cancel := context.WithCancel(ctx)
	defer cancel()
	outcome := make(chan error, 1)
	go func() {
		outcome <- runClock(limited, cmp.Or(timeout, attemptTimeout), ping, started)
		cancel()
	}()
	err := attempt(limited, func() { wait.Offer(started, struct{}{}) })
	if cancel(); err == nil || ctx.Err() != nil {
		return err
	}
	// Keep the attempt's own error if that is node trouble, as when its command never started.
	if cause := <-outcome; cause != nil && !driver.IsNodeTrouble(err) {
		return cause
	}
	return err
}

// runClock returns why the attempt must end, or nil if it has ended by itself with little time lost.
func runClock(ctx context.Context, timeout time.Duration, ping func(context.Context) error, started <-chan struct{}) error {
	step := min(max(timeout/8, 10*time.Millisecond), 500*time.Millisecond)
	slack, maxLost := max(step, 100*time.Millisecond), max(timeout, time.Second)
	var used, lost time.Duration
	for used < timeout {
		began, pause := time.Now(), min(step, timeout-used)
		var trouble error
		select {
		case <-time.After(pause):
			trouble = pingWithin(ctx, maxLost-lost, ping)
		case <-started:
			used, began = 0, time.Now()
		case <-ctx.Done():
		}
		if took := time.Since(began); trouble != nil || took > pause+slack {
			lost += took
		} else {
			used += took
		}
		switch {
		case lost >= maxLost && trouble != nil:
			return trouble
		case lost >= maxLost:
			return driver.NodeTrouble(fmt.Errorf("the node was held up for %s meanwhile", lost.Round(100*time.Millisecond)))
		case ctx.Err() != nil:
			return nil
		}
	}
	return fmt.Errorf("%w after %s", errTimedOut, timeout)
}

// pingWithin pings what runs the attempt, and ignores every error but node trouble.
func pingWithin(ctx context.Context, timeout time.Duration, ping func(context.Context) error) error {
	if ping == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := ping(ctx); driver.IsNodeTrouble(err) {
		return err
	}
	return nil
}
