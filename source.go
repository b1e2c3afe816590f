package troupe

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/job/credential"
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
// has. For a periodic or dispatched child it is the version of the parent that launched it,
// under the child's name, for as long as the parent has that.
func (n *Node) Source(ctx context.Context, key JobKey, version int) (Source, error) {
	job, err := n.findJob(ctx, key)
	if err != nil {
		return Source{}, err
	}
	source, err := n.sourceOf(newJob(job), version)
	if err == nil && callerOf(ctx).HideValues {
		source.hideValues()
	}
	return source, err
}

func (n *Node) sourceOf(job Job, version int) (Source, error) {
	id := n.specOf(job, version)
	if id == "" {
		return Source{}, errorf(ErrNotFound, "job %q has no version %d", job.Key, version)
	}
	if job.Job != nil && job.Job.Parent != "" && !job.Placed {
		return n.childSource(job.Job)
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

// savedSource is a Source as it is stored.
type savedSource struct {
	Source
	// Rule is the credentialRule by which it was blanked.
	Rule int
}

// group returns an empty group if the job has none of that name.
func (s savedSource) group(name string) *api.TaskGroup {
	if s.Job == nil {
		return new(api.TaskGroup)
	}
	return cmp.Or(s.Job.LookupTaskGroup(name), new(api.TaskGroup))
}

func (s savedSource) actions(group, task string) []*api.Action {
	for _, t := range s.group(group).Tasks {
		if t.Name == task {
			return t.Actions
		}
	}
	return nil
}

// credentialRule grows whenever more credentials are recognised.
const credentialRule = 1

// savedSource may hold credentials that its release did not recognise.
func (n *Node) savedSource(key JobKey, id messages.SpecID) (saved savedSource, err error) {
	data, err := n.backend.Source(id)
	if err != nil {
		return saved, err
	}
	if data == nil {
		return saved, errorf(ErrNotFound, "the source of job %q is gone", key)
	}
	if err := json.Unmarshal(data, &saved); err != nil {
		return saved, fmt.Errorf("reading the source of job %q: %w", key, err)
	}
	return saved, nil
}

func (n *Node) storedSource(key JobKey, id messages.SpecID) (Source, error) {
	saved, err := n.savedSource(key, id)
	if err != nil {
		return Source{}, err
	}
	if saved.Rule < credentialRule {
		saved.Submission = blank(credential.BlankOverridden(saved.Submission), credential.Blank(saved.Job))
	}
	return saved.Source, nil
}

func (n *Node) childSource(child *messages.Job) (Source, error) {
	_, spec := child.Origin()
	source, err := n.storedSource(child.Key, spec)
	if err != nil {
		return Source{}, err
	}
	job := source.Job
	job.ID, job.Name, job.ParentID = new(child.Key.ID), new(child.Name), new(child.Parent)
	job.Meta, job.Dispatched = credential.BlankMeta(child.Meta), job.ParameterizedJob != nil
	if child.Periodic == nil {
		job.Periodic = nil
	}
	return Source{Job: job}, nil
}

// source encodes what Node.Source will return.
func (j *admitted) source(submission *api.JobSubmission) []byte {
	source := Source{j.file.Effective(), blank(credential.BlankOverridden(submission), slices.Collect(maps.Values(j.credentials)))}
	data, _ := json.Marshal(savedSource{source, credentialRule}) // cannot fail: Compile has encoded the free-form parts
	return data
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
	for _, value := range slices.Compact(credentials) {
		found := false
		redact := func(text string) string {
			rest := credential.Remove(text, value)
			found = found || rest != text
			return rest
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
