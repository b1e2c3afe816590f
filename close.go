package troupe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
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

// These bound the parts of a close that its context does not, so that one whose
// context has ended still cleans up.
const (
	killPatience    = 10 * time.Second // for killed tasks to be gone
	serverPatience  = 15 * time.Second // for Consul and Vault, while they answer
	troublePatience = 2 * time.Second  // and once one does not
	releasePatience = 5 * time.Second  // for aborted operations and the journal
)

// Close ends the node. From its start the node takes no new job, while reads and events
// go on until it returns. With [StopTasks] or [SuspendTasks], tasks that still run when ctx ends are
// killed, and the error wraps ctx's. If Consul or Vault is down, what is left there is
// logged, and removed by the next node on the data directory. Later calls return the first one's result.
func (n *Node) Close(ctx context.Context, mode CloseMode) error {
	n.mu.Lock()
	first := !n.closing
	n.closing = true
	n.mu.Unlock()
	if first {
		var err error
		switch mode {
		case StopTasks:
			err = n.stopTasks(ctx, n.stopJobs, n.view.Unfinished)
		case SuspendTasks:
			err = n.stopTasks(ctx, n.suspend, n.view.Active)
		case LeaveTasks:
		}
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

// stopTasks calls stop, and again with force if ctx ends first. left counts the allocations that it still waits for.
func (n *Node) stopTasks(ctx context.Context, stop func(context.Context, StopOptions) error, left func() int) error {
	select {
	case <-whenDone(&n.commands):
	case <-n.loop.Done():
	case <-ctx.Done():
	}
	var forced error
	if err := stop(ctx, StopOptions{}); err != nil {
		if ctx.Err() == nil {
			return err
		}
		if left := left(); left > 0 {
			forced = fmt.Errorf("%d of the allocations had not stopped in time, and their tasks were killed: %w", left, ctx.Err())
		}
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), killPatience)
		defer cancel()
		if err := stop(last, StopOptions{NoDelay: true, Force: true}); err != nil {
			return fmt.Errorf("%d of the allocations did not end when their tasks were killed; open the node again to finish that: %w", left(), err)
		}
	}
	n.awaitServers(ctx)
	return forced
}

// stopJobs returns once nothing runs. It looks again after each change, as a
// periodic job may launch a child before it learns of its stop.
func (n *Node) stopJobs(ctx context.Context, options StopOptions) error {
	told := map[JobKey]bool{}
	return closedError(n.view.Until(ctx, func() (bool, error) {
		var stops sync.WaitGroup // side by side, to share commits
		quiet := true
		for _, job := range n.view.Jobs() {
			if key := job.Status.Key; job.Status.State != messages.JobDead && !told[key] {
				told[key], quiet = true, false
				stops.Go(func() {
					// A stop that the disk refuses goes ahead all the same.
					if err := n.StopJob(ctx, key, options); err != nil && ctx.Err() == nil && !errors.Is(err, ErrNotFound) {
						n.config.Logger.Warn().Stringer("job", key).Err(err).Msg("stopping the job")
					}
				})
			}
		}
		stops.Wait()
		if !quiet {
			n.view.Touch() // so that there is a next look
		}
		return quiet && n.view.Unfinished() == 0, ctx.Err()
	}))
}

// suspend returns once no task has a process.
func (n *Node) suspend(ctx context.Context, options StopOptions) error {
	if err := n.do(ctx, command.Suspend{StopOptions: options.message()}); err != nil {
		return err
	}
	return closedError(n.view.Until(ctx, func() (bool, error) { return n.view.Active() == 0, ctx.Err() }))
}

// awaitServers waits for deregistrations and revocations, but not for a server that is down.
func (n *Node) awaitServers(ctx context.Context) {
	wait := func(ctx context.Context, patience time.Duration, orTrouble bool) (done bool) {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		_ = n.view.Until(ctx, func() (bool, error) {
			h := n.view.Health()
			done = h.Consul.Pending+h.Vault.Pending == 0
			hope := h.Consul.Pending > 0 && h.Consul.Trouble == "" || h.Vault.Pending > 0 && h.Vault.Trouble == ""
			return done || orTrouble && !hope, nil
		})
		return done
	}
	if wait(ctx, serverPatience, true) || wait(context.WithoutCancel(ctx), troublePatience, false) {
		return
	}
	h := n.view.Health()
	n.config.Logger.Warn().Int("consul", h.Consul.Pending).Int("vault", h.Vault.Pending).Str("cause", cmp.Or(h.Consul.Trouble, h.Vault.Trouble, "no answer in time")).
		Msg("some services or tokens could not be removed; if the data directory is kept, the next node on it removes them")
}

// release frees all that Open has taken so far. The store goes last, as its lock keeps the next node out.
func (n *Node) release(ctx context.Context, mode CloseMode) error {
	var errs []error
	patiently := func(do func(context.Context) error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releasePatience)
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

func whenDone(group *sync.WaitGroup) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		group.Wait()
		close(done)
	}()
	return done
}
