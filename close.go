package troupe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// CloseMode says what becomes of a node's tasks when it closes.
type CloseMode int

const (
	// LeaveTasks leaves tasks running, with their logs and services, for the next node
	// on the data directory to adopt. Until then nothing restarts them or renders their templates.
	LeaveTasks CloseMode = iota
	// StopTasks stops every job in order, waits for its services and tokens to be
	// removed, and ends the helper processes. The jobs stay on disk as stopped, with their logs.
	StopTasks
	// SuspendTasks is for a machine that shuts down. It stops tasks as StopTasks does, but
	// runs no poststop task and leaves the jobs wanted. The next node on the data
	// directory starts them again, as after a reboot.
	SuspendTasks
)

var shutdownModes = map[CloseMode]command.ShutdownMode{
	LeaveTasks: command.LeaveTasks, StopTasks: command.StopTasks, SuspendTasks: command.SuspendTasks,
}

// These bound the parts of a close that its context does not, so that one whose
// context has ended still cleans up.
const (
	forcedTimeout  = 30 * time.Second // for a forced shutdown, whose own limits are shorter
	releaseTimeout = 5 * time.Second  // for aborted operations and the journal
)

// Close ends the node. From its start the node takes no new job, while reads and events
// go on until it returns. With [StopTasks] or [SuspendTasks], tasks that still run when ctx ends are
// killed, and the error wraps ctx's. If Consul or Vault is down, what is left there is
// logged, and removed by the next node on the data directory. Later calls return the first one's result.
func (n *Node) Close(ctx context.Context, mode CloseMode) error {
	if n.closing.CompareAndSwap(false, true) {
		err := n.shutDown(ctx, shutdownModes[mode])
		n.closeErr = errors.Join(cmp.Or(n.loop.Err(), err), n.release(ctx, mode))
		close(n.closed)
		return n.closeErr
	}
	select {
	case <-n.closed:
	case <-ctx.Done():
	}
	select {
	case <-n.closed:
		return n.closeErr
	default:
		return ctx.Err()
	}
}

// shutDown has the node actor shut down, by force once ctx has ended.
func (n *Node) shutDown(ctx context.Context, mode command.ShutdownMode) error {
	await := func(ctx context.Context, options messages.StopOptions) error {
		if err := n.do(ctx, command.Shutdown{Mode: mode, StopOptions: options}); err != nil {
			return err
		}
		return closedError(n.view.Until(ctx, func() (bool, error) { return n.view.ShutdownDone() != nil, nil }))
	}
	err := await(ctx, messages.StopOptions{})
	if err != nil && ctx.Err() != nil {
		forced, cancel := context.WithTimeout(context.WithoutCancel(ctx), forcedTimeout)
		defer cancel()
		err = await(forced, messages.StopOptions{NoDelay: true, Force: true})
	}
	switch done := n.view.ShutdownDone(); {
	case err != nil:
		return err
	case done.Remaining > 0:
		return fmt.Errorf("%d of the allocations did not end when their tasks were killed; open the node again to finish that: %w", done.Remaining, ctx.Err())
	case done.Killed > 0:
		return fmt.Errorf("%d of the allocations had not stopped in time, and their tasks were killed: %w", done.Killed, ctx.Err())
	}
	return nil
}

// release frees all that Open has taken so far. The store goes last, as its lock keeps the next node out.
func (n *Node) release(ctx context.Context, mode CloseMode) error {
	var errs []error
	patiently := func(do func(context.Context) error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
		defer cancel()
		errs = append(errs, do(ctx))
	}
	if n.loop != nil {
		// The next node recovers without this, as after a crash, but would show an older state at first.
		patiently(func(ctx context.Context) error {
			_ = n.loop.Flush(ctx)
			return nil
		})
		patiently(n.loop.Close)
	}
	n.view.Close()
	patiently(func(ctx context.Context) error { return n.world.close(ctx, mode) })
	if n.journal != nil {
		patiently(n.journal.Close)
	}
	n.logged.Wait()
	defer n.log.Flush()
	return errors.Join(append(errs, n.store.Close())...)
}
