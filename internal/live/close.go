package live

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/troupe/troupe/messages/command"
)

// closeTimeout bounds each step of Close. The caller's context does not, so that a node
// is cleaned up even after that has ended.
const closeTimeout = 5 * time.Second

// Close frees all that Open has taken so far. The store goes last, as its lock keeps the next node out.
func (n *Node) Close(ctx context.Context, mode command.ShutdownMode) error {
	var errs []error
	step := func(do func(context.Context) error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
		defer cancel()
		errs = append(errs, do(ctx))
	}
	if n.loop != nil {
		// The next node recovers without this, as after a crash, but would show an older state at first.
		step(func(ctx context.Context) error {
			_, _ = n.loop.Call(ctx, command.Flush{}, nil)
			return nil
		})
		step(n.loop.Close)
	}
	n.view.Close()
	step(func(ctx context.Context) error { return n.closeParts(ctx, mode) })
	if n.journal != nil {
		step(n.journal.Close)
	}
	if n.events != nil {
		step(n.events.Close)
	}
	n.logging.Wait()
	defer n.logQueue.Flush()
	return errors.Join(append(errs, n.store.Close())...)
}

func (n *Node) closeParts(ctx context.Context, mode command.ShutdownMode) (err error) {
	n.logs.Close()
	for _, closePart := range slices.Backward(n.closers) {
		closePart()
	}
	if mode == command.SuspendTasks {
		err = n.releaseTasks(ctx)
	}
	if mode != command.LeaveTasks {
		if pid, _ := n.keeper.PID(ctx); pid != 0 {
			defer awaitExit(ctx, pid)
		}
	}
	n.keeper.Close()
	return err
}

// releaseTasks makes the keeper flush the logs of the ended tasks and forget them, so that it can exit.
func (n *Node) releaseTasks(ctx context.Context) error {
	allocs, err := n.keeper.Allocs(ctx)
	for _, id := range allocs {
		err = errors.Join(err, n.keeper.Release(ctx, id))
	}
	return err
}

// awaitExit waits for a process that need not be this one's child. One that has ended has no command line.
func awaitExit(ctx context.Context, pid int) {
	for ctx.Err() == nil {
		if command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); len(command) == 0 {
			return
		}
		time.Sleep(2 * time.Millisecond)
	}
}
