package host

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/wait"
	"github.com/troupe/troupe/internal/world/drivers/process"
	"github.com/troupe/troupe/messages/effect"
)

func (w *World) pingDriver(ctx context.Context, e effect.PingDriver) effect.DriverPinged {
	d := w.driverOf(effect.RunRef{Driver: e.Driver})
	ask := func(question func(context.Context) error) error { return w.askWithin(ctx, e, question) }
	for {
		if err := wait.Sleep(ctx, e.Every); err != nil {
			return effect.DriverPinged{Fault: w.fault(err)}
		}
		var err error
		pinger, hasPing := d.(driver.Pinger)
		if hasPing {
			err = ask(pinger.Ping)
		} else {
			err = ask(func(ctx context.Context) error { return inspectNothing(ctx, d) })
		}
		answers := err == nil
		if checker, ok := d.(driver.Checker); ok && !hasPing && err == nil {
			err = ask(checker.CheckNode)
		}
		if err == nil && !process.UsesKeeper(d) { // Any driver's run needs the keeper for its logs.
			err = ask(w.config.Keeper.Ping)
		}
		if err != nil {
			return effect.DriverPinged{Fault: w.fault(driver.NodeTrouble(err)), Answers: answers}
		} else if e.Every == 0 {
			return effect.DriverPinged{Answers: true}
		}
	}
}

// inspectNothing asks for a run that cannot exist. Any refusal is an answer too.
func inspectNothing(ctx context.Context, d driver.Driver) error {
	if _, err := d.Inspect(ctx, driver.ID{Alloc: "ping", Task: "ping"}); driver.IsNodeTrouble(err) || errors.Is(err, driver.ErrTemporary) || ctx.Err() != nil {
		return err
	}
	return nil
}

// askWithin returns in time even if a driver hangs and ignores its context. Until that call has
// returned, the driver gets no other, so that they do not pile up.
func (w *World) askWithin(ctx context.Context, e effect.PingDriver, question func(context.Context) error) error {
	late := fmt.Errorf("no answer in %s", e.Timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, e.Timeout, late)
	defer cancel()
	release, err := w.pinging.Acquire(ctx, e.Driver)
	if err != nil {
		return late
	}
	answer := make(chan error, 1)
	go func() {
		defer release()
		defer func() {
			if cause := recover(); cause != nil {
				answer <- fmt.Errorf("internal error: %v", cause)
			}
		}()
		answer <- question(ctx)
	}()
	select {
	case err = <-answer:
	case <-time.After(e.Timeout + e.Timeout/4): // A driver that heeds its context can say more of the cause.
		return late
	}
	if err != nil && err.Error() == context.DeadlineExceeded.Error() {
		return late
	}
	return err
}
