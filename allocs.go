package troupe

import (
	"cmp"
	"context"

	"github.com/troupe/troupe/internal/engine/request"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages/command"
)

// Placement is one allocation as a scheduler chose it.
type Placement struct {
	// ID must be unique on the node, and on all nodes that share a Consul agent. It has
	// up to 64 ASCII letters, digits, '-' and '_', and starts with a letter or a digit.
	ID AllocID
	// Group may be empty if the job has only one.
	Group string
	// Index is NOMAD_ALLOC_INDEX.
	Index int
	// Ports gives host ports by label. The node picks the others.
	Ports map[string]int
}

// Place runs one allocation of a job, or updates it in place if it exists. The node
// restarts its tasks, but never replaces it. A job's allocations are either all placed
// this way or all made by [Node.Submit].
func (n *Node) Place(ctx context.Context, file *jobspec.File, placement Placement) (Receipt, error) {
	job, err := n.admit(ctx, file)
	if err != nil {
		return Receipt{}, err
	}
	defer job.release()
	command, err := request.Place(job.spec, request.Placement(placement))
	if err != nil {
		return Receipt{}, err
	}
	reply, err := n.call(ctx, command, n.specs.Stage(job.spec.Spec, job.source(nil), job.credentials))
	return newReceipt(reply, job.warnings), err
}

// StopAlloc stops one allocation, which a submitted job then replaces. It returns
// once that intent is on disk; [Node.WaitAlloc] waits for the end.
func (n *Node) StopAlloc(ctx context.Context, id AllocID, options StopOptions) error {
	command, err := request.StopAlloc(n.view, id, options.message(), options.Purge)
	return n.doUnless(ctx, err, command)
}

// RestartOptions choose what to restart. The zero value is the running tasks, in order.
type RestartOptions struct {
	// Task restarts this task alone.
	Task string
	// All also runs the tasks that have finished, such as prestart ones.
	All bool
	// InTurn waits until the allocation's group can spare it, within max_parallel, as
	// a template's restart does. It has no effect on an allocation that was placed.
	InTurn bool
}

// Restart restarts tasks of an allocation. It does not count against their restart policy.
// It returns once that intent is on disk; a task is stopped only when it could start again.
// A failed allocation of a submitted job is replaced now, whatever its reschedule policy says.
func (n *Node) Restart(ctx context.Context, id AllocID, options RestartOptions) error {
	command, err := request.Restart(n.view, TaskRef{Alloc: id, Name: options.Task}, options.All, options.InTurn)
	return n.doUnless(ctx, err, command)
}

// Signal signals a task or, if its name is empty, all running tasks of the
// allocation. The signal's name is in any case, with or without SIG. It returns once
// the driver has delivered the signal, or with the reason why it could not.
func (n *Node) Signal(ctx context.Context, task TaskRef, signal string) error {
	command, err := request.Signal(n.view, task, signal)
	if err := n.doUnless(ctx, err, command); err != nil {
		return err
	}
	var failure error
	_, err = n.WaitAlloc(ctx, task.Alloc, func(a Alloc) (tried bool) {
		tried, failure = request.Signalled(a.Tasks, task.Name)
		return tried
	})
	return cmp.Or(err, failure)
}

func (n *Node) doUnless(ctx context.Context, refusal error, command command.Command) error {
	if refusal != nil {
		return cmp.Or(n.usable(ctx), refusal)
	}
	return n.do(ctx, command)
}
