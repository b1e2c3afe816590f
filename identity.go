package troupe

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/actors/job/scheduler"
	"github.com/troupe/troupe/internal/engine/backend"
	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/job/credential"
	"github.com/troupe/troupe/internal/state/variables"
	"github.com/troupe/troupe/internal/world/identity"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// IdentityRequest says who needs a workload identity, and what its identity block asks for.
type IdentityRequest struct {
	Job   JobKey
	Group string
	// Task has no name if the identity is a service's, for its login to Consul.
	Task TaskRef
	// Name is "default" for a block without one, and for the identity with which templates read [Config.TaskAPI].
	Name      string
	Audiences []string
	// TTL is 0 if the job asks for a token that does not expire. The expiry that is returned is what counts.
	TTL time.Duration
	// Service is the name in Consul, if the identity is a service's.
	Service string
}

func (c *Config) identitySettings() identity.Settings {
	settings, issue := identity.Settings{API: c.TaskAPI}, c.IdentityFunc
	if issue != nil {
		settings.Issuer = func(ctx context.Context, w identity.Workload, spec messages.Identity) (string, time.Time, effect.Fault) {
			token, expires, err := issue(ctx, IdentityRequest{w.Job, w.Group, w.Task, spec.Name, slices.Clone(spec.Audiences), spec.TTL, w.Service})
			if err != nil {
				return "", time.Time{}, effect.Faultf(effect.Failed, "%s", err)
			}
			return token, expires, effect.Fault{}
		}
	}
	return settings
}

func isIssuerURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "https" || u.Scheme == "http") && u.Host != "" && u.User == nil && !strings.ContainsAny(text, "?# ")
}

// Workload is a task that has shown its identity.
type Workload struct {
	// Job is the job that was submitted, also for a periodic or dispatched child of it.
	Job   JobKey
	Group string
	Task  TaskRef

	grants []variables.Grant
}

// CanRead reports whether the task may read a variable, as its templates may.
func (w Workload) CanRead(namespace, path string) bool {
	return variables.Reader{Job: w.Job, Group: w.Group, Task: w.Task.Name, Grants: w.grants}.CanRead(namespace, path)
}

// VerifyIdentity returns the task that a token stands for. The token must be one that this node has signed for the
// audience nomadproject.io, has not expired, and belongs to an allocation that has not ended. Any other gives [fs.ErrPermission].
func (n *Node) VerifyIdentity(ctx context.Context, token string) (Workload, error) {
	signer, err := n.signer(ctx)
	if err != nil {
		return Workload{}, err
	}
	w, err := signer.Verify(token)
	if err != nil {
		return Workload{}, backend.WithKind(fs.ErrPermission, err)
	}
	return Workload{w.Job, w.Group, w.Task, n.config.variableGrants()}, nil
}

func (c *Config) variableGrants() []variables.Grant {
	return convert(c.VariableGrants, func(g VariableGrant) variables.Grant { return variables.Grant(g) })
}

// keepWithoutIdentities leaves out the identities of each group that an earlier release has stored with the
// same identity blocks, which it ignored, unless something else replaces that group's allocations anyway.
func (n *Node) keepWithoutIdentities(job *admitted) {
	current, _ := n.view.Job(job.spec.Key)
	stored := current.Status.Job
	if stored == nil || current.Status.Stopped {
		return
	}
	gains := func(g messages.Group) bool {
		was := stored.Group(g.Name)
		return was != nil && hasIdentities(g) && !hasIdentities(*was)
	}
	if !slices.ContainsFunc(job.spec.Groups, gains) {
		return
	}
	saved, err := n.savedSource(stored.Key, stored.Spec)
	if err != nil || saved.Job == nil {
		return
	}
	written, kept := job.file.Effective(), false
	for i, g := range job.spec.Groups {
		if !gains(g) || identityBlocks(saved.Job.LookupTaskGroup(g.Name)) != identityBlocks(written.LookupTaskGroup(g.Name)) {
			continue
		}
		bare := codec.Clone(job.spec)
		bare.Groups[i].LoginAudiences = nil
		for k := range g.Tasks {
			bare.Groups[i].Tasks[k].Identities = nil
		}
		if scheduler.InPlace(stored, cmp.Or(credential.AsStored(bare, stored, job.credentials), bare), g.Name) {
			job.spec, kept = bare, true
			job.warnings = append(job.warnings, jobspec.Problem{Where: fmt.Sprintf("job %q, group %q", stored.Key.ID, g.Name), Warning: true,
				Message: "an earlier release has stored it without its identity blocks; they take effect with a change that replaces its allocations, or once the job is stopped and run again"})
		}
	}
	if !kept {
		return
	}
	id := hashSpec(job.spec)
	if job.spec.Spec = stored.Spec; !codec.Equal(*job.spec, *stored) {
		job.spec.Spec = id
	}
}

func hasIdentities(g messages.Group) bool {
	return len(g.LoginAudiences) > 0 || slices.ContainsFunc(g.Tasks, func(t messages.Task) bool { return len(t.Identities) > 0 })
}

// identityBlocks encodes those that were written in a group's tasks and sidecar_task blocks.
func identityBlocks(group *api.TaskGroup) string {
	if group == nil {
		return ""
	}
	var blocks [][]*api.WorkloadIdentity
	for _, service := range group.Services {
		if connect := service.Connect; connect != nil && connect.SidecarTask != nil && len(connect.SidecarTask.Identities) > 0 {
			blocks = append(blocks, connect.SidecarTask.Identities)
		}
	}
	inSidecar := len(blocks) > 0
	for _, task := range group.Tasks {
		if task.Kind == "" || !inSidecar { // Earlier releases did not copy those to the proxy's task.
			blocks = append(blocks, append(slices.Clip(task.Identities), task.Identity))
		}
	}
	text, _ := json.Marshal(blocks) // They hold only plain values.
	return string(text)
}
