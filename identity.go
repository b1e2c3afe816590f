package troupe

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/engine/backend"
	"github.com/troupe/troupe/internal/engine/codec"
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

// keepWithoutIdentities keeps a file from counting as a change if an earlier release, which
// ignored its identity blocks, has stored that same file as the job's current version.
func (n *Node) keepWithoutIdentities(job *admitted) {
	current, _ := n.view.Job(job.spec.Key)
	stored := current.Status.Job
	if stored == nil || current.Status.Stopped || hasIdentities(stored) || !hasIdentities(job.spec) {
		return
	}
	source, err := n.storedSource(stored.Key, stored.Spec)
	if err != nil || source.Job == nil || identityBlocks(source.Job) != identityBlocks(job.file.Effective()) {
		return
	}
	bare := *job
	bare.spec = codec.Clone(job.spec)
	for i := range bare.spec.Groups {
		g := &bare.spec.Groups[i]
		g.LoginAudiences = nil
		for i := range g.Tasks {
			g.Tasks[i].Identities = nil
		}
	}
	if bare.spec.Spec = stored.Spec; !codec.Equal(*bare.spec, *stored) {
		bare.spec.Spec = job.spec.Spec
		n.keepStoredForm(&bare)
	}
	if bare.spec.Spec == stored.Spec {
		job.spec, job.warnings = bare.spec, append(job.warnings, jobspec.Problem{Where: fmt.Sprintf("job %q", stored.Key.ID), Warning: true,
			Message: "an earlier release has stored this version without its identity blocks; they take effect once the job changes, or is stopped and run again"})
	}
}

func hasIdentities(job *messages.Job) bool {
	return slices.ContainsFunc(job.Groups, func(g messages.Group) bool {
		return g.LoginAudiences != nil || slices.ContainsFunc(g.Tasks, func(t messages.Task) bool { return t.Identities != nil })
	})
}

// identityBlocks encodes those that were written in a job's tasks and sidecar_task blocks.
func identityBlocks(job *api.Job) string {
	var blocks [][]*api.WorkloadIdentity
	for _, group := range job.TaskGroups {
		inSidecar := false
		for _, service := range group.Services {
			if connect := service.Connect; connect != nil && connect.SidecarTask != nil && len(connect.SidecarTask.Identities) > 0 {
				blocks, inSidecar = append(blocks, connect.SidecarTask.Identities), true
			}
		}
		for _, task := range group.Tasks {
			if task.Kind == "" || !inSidecar { // Earlier releases did not copy those to the proxy's task.
				blocks = append(blocks, append(slices.Clip(task.Identities), task.Identity))
			}
		}
	}
	text, _ := json.Marshal(blocks) // They hold only plain values.
	return string(text)
}
