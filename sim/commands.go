package sim

import (
	"cmp"
	"context"
	"maps"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/engine/request"
	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/internal/sim/run"
	"github.com/troupe/troupe/internal/state/secret"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

func (n *Node) call(ctx context.Context, command command.Command, warnings jobspec.Problems) (troupe.Receipt, error) {
	if err := n.usable(ctx); err != nil {
		return troupe.Receipt{}, err
	}
	n.node.Note("%s", timeline.Describe(command))
	r := n.node.Call(command)
	return troupe.Receipt{Job: r.Job, Version: r.Version, Unchanged: r.Unchanged, Deployment: r.Deployment, Warnings: warnings}, request.Refusal(r)
}

func (n *Node) do(ctx context.Context, command command.Command) error {
	_, err := n.call(ctx, command, nil)
	return err
}

func (n *Node) compile(ctx context.Context, file *jobspec.File) (*messages.Job, jobspec.Problems, error) {
	if err := n.usable(ctx); err != nil {
		return nil, nil, err
	}
	job, problems := compile(file)
	if job == nil {
		return nil, nil, request.Sorted(troupe.ErrInvalid, problems.Err())
	}
	return job, problems, nil
}

func (n *Node) admit(ctx context.Context, file *jobspec.File) (*messages.Job, jobspec.Problems, error) {
	job, warnings, err := n.compile(ctx, file)
	if err == nil {
		n.accommodate(job)
	}
	return job, warnings, err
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
	return n.call(ctx, command.Submit{Job: job, IfVersion: options.IfVersion}, warnings)
}

// Validate lists every reason why this node would refuse a job, and every warning.
func (n *Node) Validate(ctx context.Context, file *jobspec.File) (jobspec.Problems, error) {
	_, problems := compile(file)
	return problems, n.usable(ctx)
}

// Plan is a dry run of [Node.Submit].
func (n *Node) Plan(ctx context.Context, file *jobspec.File) (troupe.Plan, error) {
	job, warnings, err := n.compile(ctx, file)
	if err != nil {
		return troupe.Plan{}, err
	}
	// The node would gain the job's volumes and networks on submission.
	info := n.node.World.Node
	info.HostVolumes, info.HostNetworks = maps.Clone(info.HostVolumes), maps.Clone(info.HostNetworks)
	run.Provide(&info, job)
	planned, err := request.Plan(n.node.View, &info, job)
	if err != nil {
		return troupe.Plan{}, err
	}
	plan := troupe.Plan{Job: job.Key, Version: planned.Version, Unchanged: planned.Unchanged, Warnings: warnings}
	for _, group := range planned.Groups {
		plan.Groups = append(plan.Groups, troupe.GroupPlan(group))
	}
	return plan, nil
}

// Place runs one allocation of a job, or updates it in place if it exists.
func (n *Node) Place(ctx context.Context, file *jobspec.File, p troupe.Placement) (troupe.Receipt, error) {
	job, warnings, err := n.admit(ctx, file)
	if err != nil {
		return troupe.Receipt{}, err
	}
	command, err := request.Place(job, request.Placement(p))
	if err != nil {
		return troupe.Receipt{}, err
	}
	return n.call(ctx, command, warnings)
}

// StopJob stops all of a job's allocations. [Node.WaitJob] waits for the end.
func (n *Node) StopJob(ctx context.Context, key troupe.JobKey, o troupe.StopOptions) error {
	return n.do(ctx, command.StopJob{ForJob: request.ForJob(key), StopOptions: messages.StopOptions{NoDelay: o.NoDelay, Force: o.Force}, Purge: o.Purge})
}

// Reschedule replaces a job's failed allocations now.
func (n *Node) Reschedule(ctx context.Context, key troupe.JobKey) error {
	return n.do(ctx, command.RetryFailed{ForJob: request.ForJob(key)})
}

// Revert submits an earlier version of a job again.
func (n *Node) Revert(ctx context.Context, key troupe.JobKey, version int) (troupe.Receipt, error) {
	return n.call(ctx, command.Revert{ForJob: request.ForJob(key), Version: version}, nil)
}

// RevertFrom is [Node.Revert], but fails with [troupe.ErrConflict] unless the job is at the version current.
func (n *Node) RevertFrom(ctx context.Context, key troupe.JobKey, current, version int) (troupe.Receipt, error) {
	return n.call(ctx, command.Revert{ForJob: request.ForJob(key), Version: version, IfVersion: &current}, nil)
}

// Promote ends the canary phase of a job's deployment, for some groups or for all.
func (n *Node) Promote(ctx context.Context, key troupe.JobKey, groups ...string) error {
	return n.do(ctx, command.Promote{ForJob: request.ForJob(key), Groups: groups})
}

// FailDeployment fails a job's running deployment.
func (n *Node) FailDeployment(ctx context.Context, key troupe.JobKey) error {
	return n.do(ctx, command.FailDeployment{ForJob: request.ForJob(key)})
}

// SetHealth judges allocations of a job's running deployment.
func (n *Node) SetHealth(ctx context.Context, key troupe.JobKey, healthy, unhealthy []troupe.AllocID) error {
	return n.do(ctx, command.SetHealth{ForJob: request.ForJob(key), Healthy: healthy, Unhealthy: unhealthy})
}

// PromoteByID is [Node.Promote] for one deployment. Once that has ended, it fails with
// [troupe.ErrConflict] and leaves a later deployment of the job alone.
func (n *Node) PromoteByID(ctx context.Context, deployment string, groups ...string) error {
	command, err := request.Promote(n.node.View, deployment, groups)
	return n.doUnless(ctx, err, command)
}

// FailDeploymentByID is [Node.FailDeployment] for one deployment, as [Node.PromoteByID] is.
func (n *Node) FailDeploymentByID(ctx context.Context, deployment string) error {
	command, err := request.FailDeployment(n.node.View, deployment)
	return n.doUnless(ctx, err, command)
}

// SetHealthByID is [Node.SetHealth] for one deployment, as [Node.PromoteByID] is.
func (n *Node) SetHealthByID(ctx context.Context, deployment string, healthy, unhealthy []troupe.AllocID) error {
	command, err := request.SetHealth(n.node.View, deployment, healthy, unhealthy)
	return n.doUnless(ctx, err, command)
}

// Dispatch launches a child of a parameterized or periodic job.
func (n *Node) Dispatch(ctx context.Context, key troupe.JobKey, meta map[string]string, payload []byte) (troupe.Receipt, error) {
	if err := request.CheckPayload(key, payload); err != nil {
		return troupe.Receipt{}, err
	}
	command := command.Dispatch{ForJob: request.ForJob(key), Meta: meta}
	if len(payload) > 0 {
		command.Payload = secret.New(nil).Seal(string(payload))
	}
	return n.call(ctx, command, nil)
}

func (n *Node) doUnless(ctx context.Context, refusal error, command command.Command) error {
	if refusal != nil {
		return cmp.Or(n.usable(ctx), refusal)
	}
	return n.do(ctx, command)
}

// StopAlloc stops one allocation, which a submitted job then replaces.
func (n *Node) StopAlloc(ctx context.Context, id troupe.AllocID, o troupe.StopOptions) error {
	command, err := request.StopAlloc(n.node.View, id, messages.StopOptions{NoDelay: o.NoDelay, Force: o.Force}, o.Purge)
	return n.doUnless(ctx, err, command)
}

// Restart restarts tasks of an allocation.
func (n *Node) Restart(ctx context.Context, id troupe.AllocID, o troupe.RestartOptions) error {
	command, err := request.Restart(n.node.View, troupe.TaskRef{Alloc: id, Name: o.Task}, o.All, o.InTurn)
	return n.doUnless(ctx, err, command)
}

// Signal signals a task or, if its name is empty, all running tasks of the allocation.
func (n *Node) Signal(ctx context.Context, task troupe.TaskRef, signal string) error {
	command, err := request.Signal(n.node.View, task, signal)
	if err := n.doUnless(ctx, err, command); err != nil {
		return err
	}
	var failure error
	_, err = n.WaitAlloc(ctx, task.Alloc, func(a troupe.Alloc) (tried bool) {
		tried, failure = request.Signalled(a.Tasks, task.Name)
		return tried
	})
	return cmp.Or(err, failure)
}
