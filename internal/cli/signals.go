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

	"github.com/troupe/troupe/internal/sys/wait"
)

// repeatWindow is how long repeats of a signal count as the same one. timeout(1), for example,
// signals its child and then its whole process group.
const repeatWindow = 50 * time.Millisecond

// signalContexts returns two contexts. stop ends at the first signal, or when stdout is closed,
// and force at the next signal. A third signal ends the process, whatever it is stuck in.
func (a *app) signalContexts(ctx context.Context) (stop, force context.Context, release func()) {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	catchSignals(syscall.SIGPIPE)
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
			dropRepeats(signals)
		case <-a.out.Broken():
		case <-force.Done():
		}
		stopNow(cause)
		for next := range wait.Until(force.Done(), signals) {
			if next != syscall.SIGHUP { // a closing terminal is no request to kill the tasks
				dropRepeats(signals)
				forceNow()
			}
		}
	}()
	return stop, force, forceNow
}

// dropRepeats drops the repeats of a signal. It runs before the signal takes effect, so that
// a second signal sent in response to that effect is not dropped.
func dropRepeats(signals <-chan os.Signal) {
	for over := time.After(repeatWindow); ; {
		select {
		case <-signals:
		case <-over:
			return
		}
	}
}

// catchSignals makes signals harmless. Unlike ignoring them, that does not reach child processes.
func catchSignals(signals ...os.Signal) { signal.Notify(make(chan os.Signal, 1), signals...) }
