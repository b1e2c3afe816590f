package troupe

import (
	"context"
	"maps"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/engine/request"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

// MaxPayloadSize is the most bytes that a dispatch can carry.
const MaxPayloadSize = request.MaxPayloadSize

// Receipt says what became of a job that the node has accepted and saved.
type Receipt struct {
	Job     JobKey
	Version int
	// Unchanged says that the node had this very job already.
	Unchanged bool
	// Deployment is the id of the version's rollout, if it has one.
	Deployment string
	Warnings   jobspec.Problems
}

func newReceipt(reply command.Reply, warnings jobspec.Problems) Receipt {
	return Receipt{reply.Job, reply.Version, reply.Unchanged, reply.Deployment, warnings}
}

// SubmitOptions are the optional parts of a submission.
type SubmitOptions struct {
	// IfVersion refuses the job with [ErrConflict] unless this is its current
	// version. -1 stands for a job that does not exist.
	IfVersion *int
	// Submission is the text that the job came from, to keep for [Node.Source].
	Submission *api.JobSubmission
}

// Submit runs a job, or a new version of it. It returns once the job is on disk,
// and does not wait for its tasks.
func (n *Node) Submit(ctx context.Context, file *jobspec.File) (Receipt, error) {
	return n.SubmitWith(ctx, file, SubmitOptions{})
}

// SubmitWith is [Node.Submit] with options.
func (n *Node) SubmitWith(ctx context.Context, file *jobspec.File, options SubmitOptions) (Receipt, error) {
	n.world.warmRenderer(file)
	job, err := n.admit(ctx, file)
	if err != nil {
		return Receipt{}, err
	}
	defer job.release()
	n.world.keeper.Warm()
	command := command.Submit{Job: job.spec}
	if options.IfVersion != nil {
		command.IfVersion = new(*options.IfVersion)
	}
	reply, err := n.call(ctx, command, n.specs.Stage(job.spec.Spec, job.source(options.Submission), job.credentials))
	return newReceipt(reply, job.warnings), err
}

// Validate lists every reason why this node would refuse a job, and every warning.
func (n *Node) Validate(ctx context.Context, file *jobspec.File) (jobspec.Problems, error) {
	if err := n.usable(ctx); err != nil {
		return nil, err
	}
	job, problems := n.compile(file)
	job.release()
	return problems, nil
}

// StopOptions say how to stop. The zero value stops in order.
type StopOptions struct {
	// NoDelay skips shutdown_delay.
	NoDelay bool
	// Force kills at once, and runs no poststop task.
	Force bool
	// Purge, for [Node.StopJob] alone, then removes the job, its children and their files.
	Purge bool
}

func (o StopOptions) message() messages.StopOptions {
	return messages.StopOptions{NoDelay: o.NoDelay, Force: o.Force}
}

// StopJob stops all of a job's allocations. It returns once that intent is on
// disk; [Node.WaitJob] waits for the end.
func (n *Node) StopJob(ctx context.Context, key JobKey, options StopOptions) error {
	return n.do(ctx, command.StopJob{ForJob: request.ForJob(key), StopOptions: options.message(), Purge: options.Purge})
}

// Reschedule replaces a job's failed allocations now, whatever its reschedule policy says.
func (n *Node) Reschedule(ctx context.Context, key JobKey) error {
	_, err := n.call(ctx, command.RetryFailed{ForJob: request.ForJob(key)}, nil)
	return err
}

// Revert submits an earlier version of a job again.
func (n *Node) Revert(ctx context.Context, key JobKey, version int) (Receipt, error) {
	reply, err := n.call(ctx, command.Revert{ForJob: request.ForJob(key), Version: version}, nil)
	return newReceipt(reply, nil), err
}

// RevertFrom is [Node.Revert], but fails with [ErrConflict] unless the job is at the version current.
func (n *Node) RevertFrom(ctx context.Context, key JobKey, current, version int) (Receipt, error) {
	reply, err := n.call(ctx, command.Revert{ForJob: request.ForJob(key), Version: version, IfVersion: &current}, nil)
	return newReceipt(reply, nil), err
}

// Promote ends the canary phase of a job's deployment, for some groups or for all.
func (n *Node) Promote(ctx context.Context, key JobKey, groups ...string) error {
	return n.do(ctx, command.Promote{ForJob: request.ForJob(key), Groups: append([]string(nil), groups...)})
}

// FailDeployment fails a job's running deployment, as an unhealthy allocation would.
func (n *Node) FailDeployment(ctx context.Context, key JobKey) error {
	return n.do(ctx, command.FailDeployment{ForJob: request.ForJob(key)})
}

// SetHealth judges allocations of a job's running deployment, for health_check = "manual".
func (n *Node) SetHealth(ctx context.Context, key JobKey, healthy, unhealthy []AllocID) error {
	return n.do(ctx, command.SetHealth{ForJob: request.ForJob(key), Healthy: append([]AllocID(nil), healthy...), Unhealthy: append([]AllocID(nil), unhealthy...)})
}

// PromoteByID is [Node.Promote] for one deployment. Once that has ended, it fails with
// [ErrConflict] and leaves a later deployment of the job alone.
func (n *Node) PromoteByID(ctx context.Context, deployment string, groups ...string) error {
	command, err := request.Promote(n.view, deployment, groups)
	return n.doUnless(ctx, err, command)
}

// FailDeploymentByID is [Node.FailDeployment] for one deployment, as [Node.PromoteByID] is.
func (n *Node) FailDeploymentByID(ctx context.Context, deployment string) error {
	command, err := request.FailDeployment(n.view, deployment)
	return n.doUnless(ctx, err, command)
}

// SetHealthByID is [Node.SetHealth] for one deployment, as [Node.PromoteByID] is.
func (n *Node) SetHealthByID(ctx context.Context, deployment string, healthy, unhealthy []AllocID) error {
	command, err := request.SetHealth(n.view, deployment, healthy, unhealthy)
	return n.doUnless(ctx, err, command)
}

// Dispatch launches a child of a parameterized job, or of a periodic job ahead of
// its schedule. The receipt is the child's.
func (n *Node) Dispatch(ctx context.Context, key JobKey, meta map[string]string, payload []byte) (Receipt, error) {
	if err := request.CheckPayload(key, payload); err != nil {
		return Receipt{}, err
	}
	command := command.Dispatch{ForJob: request.ForJob(key), Meta: cloneMap(meta)}
	var settled func(effect.Fault)
	if len(payload) > 0 {
		command.Payload = n.secrets.Seal(string(payload))
		defer n.secrets.Release(command.Payload)
		settled = n.specs.Stage("", nil, map[messages.Secret]string{command.Payload: string(payload)})
	}
	reply, err := n.call(ctx, command, settled)
	return newReceipt(reply, nil), err
}

// cloneMap gives the loop a map of its own, and nil for an empty one, as the journal would.
func cloneMap[V any](m map[string]V) map[string]V {
	if len(m) == 0 {
		return nil
	}
	return maps.Clone(m)
}
