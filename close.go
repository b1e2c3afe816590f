package troupe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/sys/wait"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// CloseMode says what happens to a node's tasks when it closes.
type CloseMode int

const (
	// LeaveTasks leaves tasks running, with their logs and services, for the next node
	// on the data directory to adopt. Until then nothing restarts them or renders their templates.
	LeaveTasks CloseMode = iota
	// StopTasks stops every job gracefully, waits for its services and tokens to be
	// removed, and ends the helper processes. The jobs stay on disk as stopped, with their logs.
	StopTasks
	// SuspendTasks is for a machine that shuts down. It stops tasks as StopTasks does, but
	// runs no poststop task and does not mark the jobs as stopped. The next node on the data
	// directory starts them again, as after a reboot.
	SuspendTasks
)

var shutdownModes = map[CloseMode]command.ShutdownMode{StopTasks: command.StopTasks, SuspendTasks: command.SuspendTasks}

// forcedTimeout bounds a forced shutdown, which starts once the caller's context has ended.
// The node actor's own limits are shorter.
const forcedTimeout = 30 * time.Second

// shutdownTries is how often a shutdown is asked for, since an actor's panic interrupts a command.
const shutdownTries = 8

// Close ends the node. The node refuses new jobs at once, while reads and events
// go on until Close returns. With [StopTasks] or [SuspendTasks], tasks that still run when ctx ends are
// killed, and the error wraps ctx's. If Consul or Vault is down, what is left there is
// logged, and removed by the next node on the data directory. Later calls return the first one's result.
func (n *Node) Close(ctx context.Context, mode CloseMode) error {
	if n.closing.CompareAndSwap(false, true) {
		mode := cmp.Or(shutdownModes[mode], command.LeaveTasks)
		err := n.shutDown(ctx, mode)
		n.closeErr = errors.Join(cmp.Or(n.backend.Err(), err), n.backend.Close(ctx, mode))
		close(n.closed)
		return n.closeErr
	}
	if err := wait.For(ctx, n.closed); !wait.Closed(n.closed) {
		return err
	}
	return n.closeErr
}

// shutDown has the node actor shut down, by force once ctx has ended.
func (n *Node) shutDown(ctx context.Context, mode command.ShutdownMode) error {
	await := func(ctx context.Context, options messages.StopOptions) error {
		cmd := command.Shutdown{Mode: mode, StopOptions: options}
		err := n.do(ctx, cmd)
		for try := 1; try < shutdownTries && err != nil && n.usable(ctx) == nil; try++ {
			err = n.do(ctx, cmd)
		}
		if err != nil {
			return err
		}
		return n.backend.Wait(ctx, func() (bool, error) { return n.view.ShutdownDone() != nil, nil })
	}
	err := await(ctx, messages.StopOptions{})
	ended := ctx.Err()
	if errors.Is(err, context.DeadlineExceeded) { // In a simulation, the deadline passes before ctx knows.
		ended = context.DeadlineExceeded
	}
	if err != nil && ended != nil {
		forced, cancel := context.WithTimeout(context.WithoutCancel(ctx), forcedTimeout)
		defer cancel()
		err = await(forced, messages.StopOptions{NoDelay: true, Force: true})
	}
	switch done := n.view.ShutdownDone(); {
	case err != nil:
		return err
	case done.Remaining > 0:
		return fmt.Errorf("%d of the allocations did not end when their tasks were killed; open the node again to finish that: %w", done.Remaining, ended)
	case done.Killed > 0:
		return fmt.Errorf("%d of the allocations had not stopped in time, and their tasks were killed: %w", done.Killed, ended)
	}
	return nil
}
