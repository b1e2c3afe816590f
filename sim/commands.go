package sim

import (
	"context"
	"fmt"
	"maps"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/secret"
	"github.com/troupe/troupe/internal/timeline"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

func (n *Node) call(ctx context.Context, command messages.Command, warnings jobspec.Problems) (troupe.Receipt, error) {
	if err := n.usable(ctx); err != nil {
		return troupe.Receipt{}, err
	}
	n.node.Note("%s", timeline.Describe(command))
	r := n.node.Call(command)
	return troupe.Receipt{Job: r.Job, Version: r.Version, Unchanged: r.Unchanged, Deployment: r.Deployment, Warnings: warnings}, replyError(r)
}

func (n *Node) do(ctx context.Context, command messages.Command) error {
	_, err := n.call(ctx, command, nil)
	return err
}

func (n *Node) admit(ctx context.Context, file *jobspec.File) (*messages.Job, jobspec.Problems, error) {
	if err := n.usable(ctx); err != nil {
		return nil, nil, err
	}
	job, problems := compile(file)
	if job == nil {
		return nil, nil, sorted{troupe.ErrInvalid, problems.Err()}
	}
	n.accommodate(job)
	return job, problems, nil
}

func forJob(key troupe.JobKey) messages.ForJob { return messages.ForJob{Job: withNamespace(key)} }

func invalid(format string, args ...any) error {
	return sorted{troupe.ErrInvalid, fmt.Errorf(format, args...)}
}

// Submit runs a job, or a new version of it.
func (n *Node) Submit(ctx context.Context, file *jobspec.File) (troupe.Receipt, error) {
	return n.SubmitWith(ctx, file, troupe.SubmitOptions{})
}

// SubmitWith is [Node.Submit] with options. It keeps no Submission.
func (n *Node) SubmitWith(ctx context.Context, file *jobspec.File, options troupe.SubmitOptions) (troupe.Receipt, error) {
	job, warnings, err := n.admit(ctx, file)
	if err != nil {
		return troupe.Receipt{}, err
	}
	return n.call(ctx, messages.Submit{Job: job, IfVersion: options.IfVersion}, warnings)
}

// Validate lists every reason why this node would refuse a job, and every warning.
func (n *Node) Validate(ctx context.Context, file *jobspec.File) (jobspec.Problems, error) {
	_, problems := compile(file)
	return problems, n.usable(ctx)
}

// Place runs one allocation of a job, or updates it in place if it exists.
func (n *Node) Place(ctx context.Context, file *jobspec.File, p troupe.Placement) (troupe.Receipt, error) {
	job, warnings, err := n.admit(ctx, file)
	if err != nil {
		return troupe.Receipt{}, err
	}
	if p.Group == "" && len(job.Groups) == 1 {
		p.Group = job.Groups[0].Name
	}
	switch other, exists := n.node.View.Alloc(p.ID); {
	case p.ID == "" || p.Index < 0:
		return troupe.Receipt{}, invalid("a placement needs an id, and an index that is not negative")
	case job.Periodic != nil || job.Parameterized != nil:
		return troupe.Receipt{}, invalid("job %q launches children, and has no allocations of its own to place; submit it instead", job.Key)
	case job.Group(p.Group) == nil:
		return troupe.Receipt{}, invalid("job %q has no group %q", job.Key, p.Group)
	case exists && other.Status.Job.Key != job.Key:
		return troupe.Receipt{}, sorted{troupe.ErrConflict, fmt.Errorf("allocation %s belongs to job %q; choose another id", p.ID, other.Status.Job.Key)}
	}
	return n.call(ctx, messages.Place{Job: job, Alloc: p.ID, Group: p.Group, Index: p.Index, Ports: maps.Clone(p.Ports)}, warnings)
}

// StopJob stops all of a job's allocations. [Node.WaitJob] waits for the end.
func (n *Node) StopJob(ctx context.Context, key troupe.JobKey, o troupe.StopOptions) error {
	return n.do(ctx, messages.StopJob{ForJob: forJob(key), StopOptions: messages.StopOptions{NoDelay: o.NoDelay, Force: o.Force}, Purge: o.Purge})
}

// Revert submits an earlier version of a job again.
func (n *Node) Revert(ctx context.Context, key troupe.JobKey, version int) (troupe.Receipt, error) {
	return n.call(ctx, messages.Revert{ForJob: forJob(key), Version: version}, nil)
}

// Promote ends the canary phase of a job's deployment, for some groups or for all.
func (n *Node) Promote(ctx context.Context, key troupe.JobKey, groups ...string) error {
	return n.do(ctx, messages.Promote{ForJob: forJob(key), Groups: groups})
}

// FailDeployment fails a job's running deployment.
func (n *Node) FailDeployment(ctx context.Context, key troupe.JobKey) error {
	return n.do(ctx, messages.FailDeployment{ForJob: forJob(key)})
}

// SetHealth judges allocations of a job's running deployment.
func (n *Node) SetHealth(ctx context.Context, key troupe.JobKey, healthy, unhealthy []troupe.AllocID) error {
	return n.do(ctx, messages.SetHealth{ForJob: forJob(key), Healthy: healthy, Unhealthy: unhealthy})
}

// Dispatch launches a child of a parameterized or periodic job.
func (n *Node) Dispatch(ctx context.Context, key troupe.JobKey, meta map[string]string, payload []byte) (troupe.Receipt, error) {
	if len(payload) > troupe.MaxPayloadSize {
		return troupe.Receipt{}, invalid("the payload has %d bytes, and the limit is %d", len(payload), troupe.MaxPayloadSize)
	}
	command := messages.Dispatch{ForJob: forJob(key), Meta: meta}
	if len(payload) > 0 {
		command.Payload = secret.New(nil).Seal(string(payload))
	}
	return n.call(ctx, command, nil)
}

// forAlloc gives a command to the job of an allocation.
func (n *Node) forAlloc(ctx context.Context, id troupe.AllocID, command func(messages.ForJob) messages.Command) error {
	alloc, err := n.Alloc(ctx, id)
	if err != nil {
		return err
	}
	return n.do(ctx, command(forJob(alloc.Job.Key)))
}

// StopAlloc stops one allocation, which a submitted job then replaces.
func (n *Node) StopAlloc(ctx context.Context, id troupe.AllocID, o troupe.StopOptions) error {
	if o.Purge {
		return invalid("an allocation cannot be purged alone; purge its job")
	}
	return n.forAlloc(ctx, id, func(job messages.ForJob) messages.Command {
		return messages.StopAlloc{ForJob: job, StopOptions: messages.StopOptions{NoDelay: o.NoDelay, Force: o.Force}, Alloc: id}
	})
}

// Restart restarts tasks of an allocation.
func (n *Node) Restart(ctx context.Context, id troupe.AllocID, o troupe.RestartOptions) error {
	if o.Task != "" && o.All {
		return invalid("a restart is of one task or of all, not both")
	}
	return n.forAlloc(ctx, id, func(job messages.ForJob) messages.Command {
		return messages.Restart{ForJob: job, Alloc: id, Task: o.Task, All: o.All}
	})
}

// Signal signals a task or, if its name is empty, all running tasks of the allocation.
func (n *Node) Signal(ctx context.Context, task troupe.TaskRef, signal string) error {
	name := "SIG" + strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(signal)), "SIG")
	if unix.SignalNum(name) == 0 {
		return invalid("%.40q is not the name of a signal, such as HUP or SIGUSR1", signal)
	}
	return n.forAlloc(ctx, task.Alloc, func(job messages.ForJob) messages.Command {
		return messages.SendSignal{ForJob: job, Alloc: task.Alloc, Task: task.Name, Signal: messages.Signal(name)}
	})
}
