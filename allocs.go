package troupe

import (
	"context"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// StopAlloc stops one allocation, which a submitted job then replaces. It returns
// once the request is on disk; [Node.WaitAlloc] waits for the end.
func (n *Node) StopAlloc(ctx context.Context, id AllocID, options StopOptions) error {
	job, err := n.forTask(ctx, TaskRef{Alloc: id})
	if err != nil {
		return err
	}
	return n.do(ctx, command.StopAlloc{ForJob: job, StopOptions: options.message(), Alloc: id, Purge: options.Purge})
}

// RestartOptions choose what to restart. The zero value is the running tasks, in order.
type RestartOptions struct {
	// Task restarts this task alone.
	Task string
	// All also runs the tasks that have finished, such as prestart ones.
	All bool
	// InTurn waits until the group's max_parallel allows the allocation to go down, as
	// a template's restart does. It has no effect on an allocation that was placed.
	InTurn bool
}

// Restart restarts tasks of an allocation. It does not count against their restart policy.
// It returns once the request is on disk; a task is stopped only when it could start again.
// A failed allocation of a submitted job is replaced now, whatever its reschedule policy says.
func (n *Node) Restart(ctx context.Context, id AllocID, options RestartOptions) error {
	if options.Task != "" && options.All {
		return errorf(ErrInvalid, "a restart is of one task or of all, not both")
	}
	job, err := n.forTask(ctx, TaskRef{Alloc: id, Name: options.Task})
	if err != nil {
		return err
	}
	return n.do(ctx, command.Restart{ForJob: job, Alloc: id, Task: options.Task, All: options.All, InTurn: options.InTurn})
}

// Signal signals a task or, if its name is empty, all running tasks of the
// allocation. The signal's name is in any case, with or without SIG. It returns once
// the driver has delivered the signal, or with the reason why it could not.
func (n *Node) Signal(ctx context.Context, task TaskRef, signal string) error {
	name := "SIG" + strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(signal)), "SIG")
	if unix.SignalNum(name) == 0 {
		return errorf(ErrInvalid, "%.40q is not the name of a signal, such as HUP or SIGUSR1", signal)
	}
	job, err := n.forTask(ctx, task)
	if err != nil {
		return err
	}
	if err := n.do(ctx, command.SendSignal{ForJob: job, Alloc: task.Alloc, Task: task.Name, Signal: messages.Signal(name)}); err != nil {
		return err
	}
	signalled := func(t Task) bool { return (task.Name == "" || t.Task.Name == task.Name) && t.Phase.Alive() }
	alloc, err := n.WaitAlloc(ctx, task.Alloc, func(a Alloc) bool {
		return !slices.ContainsFunc(a.Tasks, func(t Task) bool { return signalled(t) && t.Signals.Pending > 0 })
	})
	if err != nil {
		return err
	}
	for _, t := range alloc.Tasks {
		if signalled(t) && t.Signals.Failure != "" {
			err = errors.Join(err, errorf(ErrConflict, "task %q: %s", t.Task.Name, t.Signals.Failure))
		}
	}
	return err
}

// forTask addresses a command to the job of an allocation. If ref names a task, that must exist too.
func (n *Node) forTask(ctx context.Context, ref TaskRef) (command.ForJob, error) {
	alloc, err := n.Alloc(ctx, ref.Alloc)
	if err == nil && ref.Name != "" {
		_, err = alloc.findTask(ref.Name)
	}
	return command.ForJob{Job: alloc.Placement.Job}, err
}
