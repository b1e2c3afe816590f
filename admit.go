package troupe

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
	"github.com/ryanuber/go-glob"

	"github.com/troupe/troupe/actors/job/scheduler"
	"github.com/troupe/troupe/internal/engine/backend"
	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/job/credential"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// admitted is a job compiled for this node. Its spec holds handles in place of the credentials.
type admitted struct {
	file        *jobspec.File
	spec        *messages.Job
	warnings    jobspec.Problems
	credentials map[messages.Secret]string
	// refusal is why a job that a scheduler has decided on cannot run. The spec then has only its names.
	refusal string
}

// admit compiles a job, and refuses one that is not valid or that the Config forbids.
func (n *Node) admit(ctx context.Context, file *jobspec.File) (*admitted, error) {
	if err := cmp.Or(n.usable(ctx), n.requireLone()); err != nil {
		return nil, err
	}
	job, problems := n.compile(ctx, file)
	if err := problems.Err(); err != nil {
		return nil, backend.WithKind(ErrInvalid, err)
	}
	if err := n.checkUse(ctx, job.spec); err != nil {
		return nil, err
	}
	job.warnings = problems
	n.keepWithoutIdentities(job)
	n.keepStoredForm(job)
	return job, nil
}

// admitDecided compiles one group of a job for [Placement.Decided].
func (n *Node) admitDecided(ctx context.Context, file *jobspec.File, group string) (*admitted, error) {
	if file == nil || file.Job == nil {
		return nil, errorf(ErrInvalid, "there is no job")
	}
	job, problems := n.compile(ctx, file.Decided(group))
	if err := n.usable(ctx); err != nil { // or a check that was cut short would count as a refusal
		return nil, err
	}
	names := job.file.Effective()
	if len(names.TaskGroups) != 1 {
		return nil, errorf(ErrInvalid, "job %q has no group %q", *names.ID, group)
	}
	if err := problems.Err(); err != nil {
		job.refusal = "this node cannot run it: " + strings.ReplaceAll(err.Error(), "\n", "; ")
		for _, value := range credential.Blank(file.Decided(group).Job) {
			job.refusal = credential.Remove(job.refusal, value)
		}
		job.spec, job.credentials = outline(names), nil
	}
	return job, nil
}

// outline returns a spec with only the names in a job, for an allocation that fails before it starts anything.
func outline(job *api.Job) *messages.Job {
	group := messages.Group{Name: *job.TaskGroups[0].Name, Count: 1}
	for _, task := range job.TaskGroups[0].Tasks {
		if task.Name != "" && group.Task(task.Name) == nil {
			group.Tasks = append(group.Tasks, messages.Task{Name: task.Name, Driver: task.Driver})
		}
	}
	spec := &messages.Job{
		Key: JobKey{Namespace: *job.Namespace, ID: *job.ID}, Name: *job.Name, Type: messages.JobType(*job.Type), Parent: *job.ParentID,
		Groups: []messages.Group{group},
	}
	spec.Spec = hashSpec(spec)
	return spec
}

// hashSpec names a spec that was not compiled as it is.
func hashSpec(spec *messages.Job) messages.SpecID {
	return messages.SpecID(fmt.Sprintf("%.12x", sha256.Sum256(codec.Marshal(spec))))
}

// keepStoredForm keeps a file that an earlier release has stored from counting as a change. It leaves a credential
// unsealed where the job's current version has it so, if sealing it would make a new version or replace allocations.
func (n *Node) keepStoredForm(job *admitted) {
	current, _ := n.view.Job(job.spec.Key)
	stored := current.Status.Job
	if stored == nil || current.Status.Stopped {
		return
	}
	kept := credential.AsStored(job.spec, stored, job.credentials)
	inPlace := func(g messages.Group) bool { return !kept.Launches() && scheduler.InPlace(stored, kept, g.Name) }
	if kept != nil && (kept.Spec == stored.Spec || slices.ContainsFunc(kept.Groups, inPlace)) {
		job.spec = kept
	}
	// A new version would repeat the work that has finished.
	if !stored.Type.Finite() || stored.Launches() || job.spec.Spec == stored.Spec {
		return
	}
	saved, err := n.savedSource(stored.Key, stored.Spec)
	if err != nil {
		return
	}
	bare := codec.Clone(cmp.Or(kept, job.spec))
	if bare.Spec = stored.Spec; saved.Rule == 0 {
		dropPlacement(bare)
	}
	if dropIgnored(bare, stored, saved); codec.Equal(*bare, *stored) {
		job.spec = bare
	}
}

// dropIgnored removes the blocks that are in the source of a stored job and not in its spec, since its release ignored them.
func dropIgnored(job, stored *messages.Job, source savedSource) {
	for _, was := range stored.Groups {
		g := job.Group(was.Name)
		if g == nil {
			continue
		}
		if was.Scaling == nil && source.group(g.Name).Scaling != nil {
			g.Scaling = nil
		}
		for _, task := range was.Tasks {
			t := g.Task(task.Name)
			if t == nil {
				continue
			}
			t.WaitFor, t.PreStop = task.WaitFor, task.PreStop // They follow from the meta, which is compared.
			if len(task.Actions) == 0 && len(source.actions(g.Name, t.Name)) > 0 {
				t.Actions = nil
			}
		}
	}
}

// dropPlacement removes the settings that releases from before there was a credentialRule did not store.
func dropPlacement(bare *messages.Job) {
	others := func(all []messages.Constraint) (list []messages.Constraint) {
		return append(list, slices.DeleteFunc(all, func(c messages.Constraint) bool { return strings.HasPrefix(c.Operator, "distinct_") })...)
	}
	bare.Constraints, bare.ConsulNamespaces = others(bare.Constraints), nil
	for i := range bare.Groups {
		g := &bare.Groups[i]
		g.Constraints = others(g.Constraints)
		for i := range g.Volumes {
			g.Volumes[i].SingleWriter = false
		}
		for i := range g.Tasks {
			g.Tasks[i].Resources.StatedDefault = false
		}
	}
}

func (n *Node) compile(ctx context.Context, file *jobspec.File) (job *admitted, problems jobspec.Problems) {
	if file == nil {
		file = new(jobspec.File)
	}
	job = &admitted{file: file, credentials: map[messages.Secret]string{}}
	validators := map[string]func(json.RawMessage) error{}
	for name, d := range n.config.Drivers {
		validators[name] = d.Validate
	}
	seal := func(value string) messages.Secret {
		handle := n.backend.Secrets().Handle(value)
		job.credentials[handle] = value
		return handle
	}
	job.spec, problems = file.Compile(jobspec.CompileOptions{
		Seal: seal, Drivers: validators, ServiceLogins: n.config.Consul.ServiceAuthMethod != "", TaskLogins: n.config.Consul.TaskAuthMethod != "",
	})
	if job.spec != nil {
		node := n.backend.Info(job.spec)
		problems = append(n.config.checkJob(node, job.spec, problems), n.checkConsul(ctx, node, job.spec)...)
		for _, why := range n.config.checkLocation(file.Job) {
			problems = append(problems, jobspec.Problem{Where: fmt.Sprintf("job %q", job.spec.Key.ID), Message: why})
		}
	}
	return job, problems
}

// send sends the command that runs an admitted job. The submission may be nil.
func (n *Node) send(ctx context.Context, cmd command.Command, job *admitted, submission *api.JobSubmission) (Receipt, error) {
	receipt, err := n.call(ctx, cmd, job.attachments(submission))
	receipt.Warnings = job.warnings
	return receipt, err
}

func (j *admitted) attachments(submission *api.JobSubmission) *backend.Attachments {
	return &backend.Attachments{Spec: j.spec.Spec, Source: j.source(submission), Credentials: j.credentials}
}

// checkLocation refuses a job that is meant for somewhere else than the config says that the node is.
func (c *Config) checkLocation(job *api.Job) (refusals []string) {
	check := func(key, own string, wanted []string) {
		if own != "" && len(wanted) > 0 && !slices.ContainsFunc(wanted, func(pattern string) bool { return glob.Glob(pattern, own) }) {
			refusals = append(refusals, fmt.Sprintf("the job is for %s %q, and the node's config says %s = %q; change one of them", key, strings.Join(wanted, ", "), key, own))
		}
	}
	named := func(value *string, anywhere ...string) []string {
		if value == nil || *value == "" || slices.Contains(anywhere, *value) {
			return nil
		}
		return []string{*value}
	}
	check("datacenter", c.Datacenter, job.Datacenters)
	check("region", c.Region, named(job.Region, api.GlobalRegion))
	check("node_pool", c.Pool, named(job.NodePool, api.NodePoolDefault, api.NodePoolAll))
	return refusals
}
