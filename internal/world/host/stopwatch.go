package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/driver"
)

var errTimedOut = errors.New("timed out")

// timed makes one attempt at a check or a script, and returns errTimedOut only if that has had
// its whole time-out. Time does not count in which the node could not have seen it end: while
// this process was held up, or while answers, which may be nil, got none from what runs it.
// If too much is lost, a failure is the node's trouble. The attempt may call started, from which
// its time then counts.
func timed(ctx context.Context, timeout time.Duration, answers func(context.Context) error, attempt func(ctx context.Context, started func()) error) error {
	watch := &stopwatch{timeout: cmp.Or(timeout, attemptTime), answers: answers, started: make(chan struct{}, 1)}
	limited, cancel := context.WithCancel(ctx)
	defer cancel()
	verdict := make(chan error, 1)
	go func() {
		verdict <- watch.run(limited)
		cancel()
	}()
	err := attempt(limited, func() {
		select {
		case watch.started <- struct{}{}:
		default:
		}
	})
	if cancel(); err == nil || ctx.Err() != nil {
		return err
	}
	// An attempt that was cut short may know that it never began.
	if cause := <-verdict; cause != nil && !driver.IsNodeTrouble(err) {
		return cause
	}
	return err
}

type stopwatch struct {
	timeout time.Duration
	answers func(context.Context) error
	started chan struct{}
}

// run returns why the attempt must end, or nil if it has ended by itself with little time lost.
func (s *stopwatch) run(ctx context.Context) error {
	step := min(max(s.timeout/8, 10*time.Millisecond), 500*time.Millisecond)
	slack, patience := max(step, 100*time.Millisecond), max(s.timeout, time.Second)
	var used, lost time.Duration
	for used < s.timeout {
		began, pause := time.Now(), min(step, s.timeout-used)
		var trouble error
		select {
		case <-time.After(pause):
			trouble = s.ask(ctx, patience-lost)
		case <-s.started:
			used, began = 0, time.Now()
		case <-ctx.Done():
		}
		if took := time.Since(began); trouble != nil || took > pause+slack {
			lost += took
		} else {
			used += took
		}
		switch {
		case lost >= patience && trouble != nil:
			return trouble
		case lost >= patience:
			return driver.NodeTrouble(fmt.Errorf("the node was held up for %s meanwhile", lost.Round(100*time.Millisecond)))
		case ctx.Err() != nil:
			return nil
		}
	}
	return fmt.Errorf("%w after %s", errTimedOut, s.timeout)
}

// ask returns only the node's trouble.
func (s *stopwatch) ask(ctx context.Context, patience time.Duration) error {
	if s.answers == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := s.answers(ctx); driver.IsNodeTrouble(err) {
		return err
	}
	return nil
}
