package troupe

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/engine/backend"
	"github.com/troupe/troupe/internal/job/credential"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// Receipt says what became of a job that the node has accepted and saved.
type Receipt struct {
	Job     JobKey
	Version int
	// Unchanged says that the node already had an identical job.
	Unchanged bool
	// Deployment is the id of the version's rollout, if it has one.
	Deployment string
	Warnings   jobspec.Problems
}

// SubmitOptions are the optional parts of a submission.
type SubmitOptions struct {
	// IfVersion refuses the job with [ErrConflict] unless this is its current
	// version. -1 means that the job must not exist.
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
	if n.live != nil && hasTemplates(file) {
		// Starting the renderer is the slowest step before the first task, so it begins first.
		n.live.WarmRenderer()
	}
	job, err := n.admit(ctx, file)
	if err != nil {
		return Receipt{}, err
	}
	if n.live != nil {
		n.live.WarmKeeper()
	}
	cmd := command.Submit{Job: job.spec}
	if options.IfVersion != nil {
		cmd.IfVersion = new(*options.IfVersion)
	}
	return n.send(ctx, cmd, job, options.Submission)
}

// hasTemplates accepts a job that has not been validated.
func hasTemplates(file *jobspec.File) bool {
	return file != nil && file.Job != nil && slices.ContainsFunc(file.Job.TaskGroups, func(g *api.TaskGroup) bool {
		return g != nil && slices.ContainsFunc(g.Tasks, func(t *api.Task) bool { return t != nil && len(t.Templates) > 0 })
	})
}

// Validate lists every reason why this node would refuse a job, and every warning.
func (n *Node) Validate(ctx context.Context, file *jobspec.File) (jobspec.Problems, error) {
	if err := n.usable(ctx); err != nil {
		return nil, err
	}
	job, problems := n.compile(ctx, file)
	if problems.Err() != nil {
		return problems, nil
	}
	return problems, n.checkUse(ctx, job.spec)
}

// StopOptions say how to stop. The zero value stops gracefully.
type StopOptions struct {
	// NoDelay skips shutdown_delay.
	NoDelay bool
	// Force kills at once, and runs no poststop task.
	Force bool
	// Purge then removes the job, its children and their files. For [Node.StopAlloc] it removes one
	// allocation, which must have been placed, and with the last one its job.
	Purge bool
	// Generation, for [Node.StopJob], orders the stop among the job's placements. See [Placement.Generation].
	Generation uint64
}

func (o StopOptions) message() messages.StopOptions {
	return messages.StopOptions{NoDelay: o.NoDelay, Force: o.Force}
}

// StopJob stops all of a job's allocations. It returns once the request is on
// disk; [Node.WaitJob] waits for the end.
func (n *Node) StopJob(ctx context.Context, key JobKey, options StopOptions) error {
	if options.Purge {
		if err := n.checkPurge(ctx, withNamespace(key)); err != nil {
			return err
		}
	}
	return n.do(ctx, command.StopJob{ForJob: forJob(key), StopOptions: options.message(), Purge: options.Purge, Generation: options.Generation})
}

// Reschedule replaces a job's failed allocations now, whatever its reschedule policy says.
func (n *Node) Reschedule(ctx context.Context, key JobKey) error {
	return n.do(ctx, command.RetryFailed{ForJob: forJob(key)})
}

// Revert submits an earlier version of a job again.
func (n *Node) Revert(ctx context.Context, key JobKey, version int) (Receipt, error) {
	return n.call(ctx, command.Revert{ForJob: forJob(key), Version: version}, nil)
}

// RevertFrom is [Node.Revert], but fails with [ErrConflict] unless current is the job's current version.
func (n *Node) RevertFrom(ctx context.Context, key JobKey, current, version int) (Receipt, error) {
	return n.call(ctx, command.Revert{ForJob: forJob(key), Version: version, IfVersion: &current}, nil)
}

// Promote ends the canary phase of a job's deployment, for some groups or for all.
func (n *Node) Promote(ctx context.Context, key JobKey, groups ...string) error {
	return n.do(ctx, command.Promote{ForJob: forJob(key), Groups: cloneSlice(groups)})
}

// FailDeployment fails a job's running deployment, as an unhealthy allocation would.
func (n *Node) FailDeployment(ctx context.Context, key JobKey) error {
	return n.do(ctx, command.FailDeployment{ForJob: forJob(key)})
}

// SetHealth marks allocations of a job's running deployment as healthy or unhealthy, for health_check = "manual".
func (n *Node) SetHealth(ctx context.Context, key JobKey, healthy, unhealthy []AllocID) error {
	return n.do(ctx, command.SetHealth{ForJob: forJob(key), Healthy: cloneSlice(healthy), Unhealthy: cloneSlice(unhealthy)})
}

// PromoteByID is [Node.Promote] for one deployment. Once that has ended, it fails with
// [ErrConflict] and leaves a later deployment of the job alone.
func (n *Node) PromoteByID(ctx context.Context, deployment string, groups ...string) error {
	d, err := n.Deployment(ctx, deployment)
	if err != nil {
		return err
	}
	return n.do(ctx, command.Promote{ForJob: forJob(d.Job), Deployment: d.ID, Groups: cloneSlice(groups)})
}

// FailDeploymentByID is [Node.FailDeployment] for one deployment, as [Node.PromoteByID] is.
func (n *Node) FailDeploymentByID(ctx context.Context, deployment string) error {
	d, err := n.Deployment(ctx, deployment)
	if err != nil {
		return err
	}
	return n.do(ctx, command.FailDeployment{ForJob: forJob(d.Job), Deployment: d.ID})
}

// SetHealthByID is [Node.SetHealth] for one deployment, as [Node.PromoteByID] is.
func (n *Node) SetHealthByID(ctx context.Context, deployment string, healthy, unhealthy []AllocID) error {
	d, err := n.Deployment(ctx, deployment)
	if err != nil {
		return err
	}
	return n.do(ctx, command.SetHealth{ForJob: forJob(d.Job), Deployment: d.ID, Healthy: cloneSlice(healthy), Unhealthy: cloneSlice(unhealthy)})
}

// Dispatch launches a child of a parameterized job, or of a periodic job ahead of
// its schedule. The payload may have up to 16 KiB. The receipt is the child's.
func (n *Node) Dispatch(ctx context.Context, key JobKey, meta map[string]string, payload []byte) (Receipt, error) {
	if len(payload) > command.MaxPayloadSize {
		return Receipt{}, errorf(ErrInvalid, "job %q: the payload has %d bytes, and the limit is %d", withNamespace(key), len(payload), command.MaxPayloadSize)
	}
	cmd := command.Dispatch{ForJob: forJob(key), Meta: cloneMap(meta)}
	credentials := map[messages.Secret]string{}
	seal := func(value string) messages.Secret {
		handle := n.backend.Secrets().Handle(value)
		credentials[handle] = value
		return handle
	}
	if len(payload) > 0 {
		cmd.Payload = seal(string(payload))
	}
	parent, _ := n.view.Job(cmd.Job)
	sealed := map[string]messages.Secret{}
	for _, name := range credential.InDispatch(cmp.Or(parent.Status.Job, new(messages.Job)), meta) {
		cmd.Meta[name], sealed[name] = "", seal(meta[name])
	}
	if cmd.SealedMeta = cloneMap(sealed); len(credentials) == 0 {
		return n.call(ctx, cmd, nil)
	}
	return n.call(ctx, cmd, &backend.Attachments{Credentials: credentials})
}

func withNamespace(key JobKey) JobKey {
	key.Namespace = cmp.Or(key.Namespace, defaultNamespace)
	return key
}

func forJob(key JobKey) command.ForJob { return command.ForJob{Job: withNamespace(key)} }

// cloneSlice copies a caller's slice for the actors. An empty one becomes nil, as it does
// in the journal, so that a replay sees the same command.
func cloneSlice[E any](s []E) []E { return append([]E(nil), s...) }

// cloneMap is cloneSlice for a map.
func cloneMap[V any](m map[string]V) map[string]V {
	if len(m) == 0 {
		return nil
	}
	return maps.Clone(m)
}
