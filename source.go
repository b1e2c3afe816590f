package troupe

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/job/credential"
	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/messages"
)

// Source is a version of a job in Nomad's terms. The caller may change it.
type Source struct {
	// Job is what [jobspec.File.Effective] gave: with defaults, and with credentials blanked.
	Job *api.Job
	// Submission is [SubmitOptions.Submission] with credentials blanked. It is nil if there
	// was none, or if a credential is written in a form that could not be found in it.
	Submission *api.JobSubmission `json:",omitempty"`
}

// Source returns a version of a job that the job or one of its allocations still
// has. For a periodic or dispatched child it is the parent's latest, under the child's name.
func (n *Node) Source(ctx context.Context, key JobKey, version int) (Source, error) {
	job, err := n.Job(ctx, key)
	if err != nil {
		return Source{}, err
	}
	id := n.specOf(job, version)
	if id == "" {
		return Source{}, errorf(ErrNotFound, "job %q has no version %d", job.Key, version)
	}
	if job.Job != nil && job.Job.Parent != "" {
		return n.childSource(ctx, job.Job)
	}
	return n.storedSource(job.Key, id)
}

func (n *Node) specOf(job Job, version int) messages.SpecID {
	for _, v := range job.Versions {
		if v.Number == version {
			return v.Spec
		}
	}
	for _, alloc := range n.view.Allocs(job.Key, "") {
		if alloc.Status.Version == version {
			return alloc.Status.Spec
		}
	}
	return ""
}

func (n *Node) storedSource(key JobKey, id messages.SpecID) (source Source, err error) {
	data, err := n.backend.Source(id)
	if err != nil {
		return Source{}, err
	}
	if data == nil {
		return Source{}, errorf(ErrNotFound, "the source of job %q is gone", key)
	}
	if err := json.Unmarshal(data, &source); err != nil {
		return Source{}, fmt.Errorf("reading the source of job %q: %w", key, err)
	}
	return source, nil
}

func (n *Node) childSource(ctx context.Context, child *messages.Job) (Source, error) {
	parent, err := n.Job(ctx, JobKey{Namespace: child.Key.Namespace, ID: child.Parent})
	if err != nil {
		return Source{}, err
	}
	source, err := n.storedSource(child.Key, parent.Job.Spec)
	if err != nil {
		return Source{}, err
	}
	job := source.Job
	job.ID, job.Name, job.ParentID = new(child.Key.ID), new(child.Name), new(child.Parent)
	job.Meta, job.Periodic, job.Dispatched = interp.Unquoted(child.Meta), nil, job.ParameterizedJob != nil
	return Source{Job: job}, nil
}

// source encodes what Node.Source will return.
func (j *admitted) source(submission *api.JobSubmission) []byte {
	effective := j.file.Effective()
	credentials := slices.AppendSeq(blankedEnv(j.file.Job, effective), maps.Values(j.credentials))
	data, _ := json.Marshal(Source{effective, blank(credential.BlankOverridden(submission), credentials)}) // cannot fail: Compile has encoded the free-form parts
	return data
}

// blankedEnv returns the values in env blocks that jobspec treated as credentials.
func blankedEnv(written, effective *api.Job) (values []string) {
	shown := map[string]bool{}
	for _, group := range effective.TaskGroups {
		for _, task := range group.Tasks {
			for name, value := range task.Env {
				shown[name+"="+value] = true
			}
		}
	}
	for _, group := range written.TaskGroups {
		for _, task := range group.Tasks {
			for name, value := range task.Env {
				if !shown[name+"="+value] {
					values = append(values, value)
				}
			}
		}
	}
	return values
}

// blank returns a copy of a submission without the credentials. It returns nil if one of
// them does not occur verbatim, because it may then be there escaped or in pieces.
func blank(submission *api.JobSubmission, credentials []string) *api.JobSubmission {
	if submission == nil {
		return nil
	}
	clean := *submission
	clean.VariableFlags = maps.Clone(clean.VariableFlags)
	// The longest goes first, so that a credential inside another leaves no part of the longer one behind.
	slices.SortFunc(credentials, func(a, b string) int { return cmp.Or(len(b)-len(a), cmp.Compare(a, b)) })
	for _, credential := range slices.Compact(credentials) {
		found := false
		redact := func(text string) string {
			found = found || strings.Contains(text, credential)
			return strings.ReplaceAll(text, credential, "")
		}
		clean.Source, clean.Variables = redact(clean.Source), redact(clean.Variables)
		for name, value := range clean.VariableFlags {
			clean.VariableFlags[name] = redact(value)
		}
		if !found {
			return nil
		}
	}
	return &clean
}
