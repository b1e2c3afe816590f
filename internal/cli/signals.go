package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// echoTime is how long a signal's repeats count as the same one. timeout(1), for
// one, signals its child and then its whole process group.
const echoTime = 50 * time.Millisecond

// interruptions ends stop at the first signal, or when nobody reads the output any
// more, and force at the next signal. One after that ends the process, whatever it is stuck in.
func (a *app) interruptions(ctx context.Context) (stop, force context.Context, release func()) {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	survive(syscall.SIGPIPE)
	stop, stopNow := context.WithCancelCause(ctx)
	force, forceNow := context.WithCancel(ctx)
	go func() {
		defer signal.Stop(signals)
		defer stopNow(nil)
		cause := errors.New("the output is closed")
		select {
		case first := <-signals:
			number, _ := first.(syscall.Signal)
			cause = fmt.Errorf("got %s", unix.SignalName(number))
			skipEchoes(signals)
		case <-a.out.Broken():
		case <-force.Done():
		}
		for stopNow(cause); force.Err() == nil; {
			select {
			case next := <-signals:
				if next != syscall.SIGHUP { // a terminal that closes shows no impatience
					skipEchoes(signals)
					forceNow()
				}
			case <-force.Done():
			}
		}
	}()
	return stop, force, forceNow
}

// skipEchoes comes before a signal has any effect, so that nobody's answer to that effect is lost.
func skipEchoes(signals <-chan os.Signal) {
	for over := time.After(echoTime); ; {
		select {
		case <-signals:
		case <-over:
			return
		}
	}
}

// survive makes signals harmless. Unlike ignoring them, that does not reach child processes.
func survive(signals ...os.Signal) { signal.Notify(make(chan os.Signal, 1), signals...) }
