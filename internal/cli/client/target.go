package client

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/text/suggest"
)

// minPrefix is the shortest prefix of an allocation's id that counts. Shorter
// ones, such as "db", are more likely the name of something that is gone.
const minPrefix = 4

// Target is what a name stands for: a job, or a part of one.
type Target struct {
	// Job has all of its allocations.
	Job api.Job
	// Group, Index, Alloc and Task narrow it, as far as they are set.
	Group string
	Index *int
	Alloc troupe.AllocID
	Task  string
}

// Whole reports whether the target is all of its job.
func (t Target) Whole() bool {
	return t.Group == "" && t.Index == nil && t.Alloc == "" && t.Task == ""
}

// Launcher reports whether the target is a periodic or parameterized job, whose children do its work.
func (t Target) Launcher() bool {
	return (t.Job.Periodic || t.Job.Parameterized) && t.Group == "" && t.Index == nil && t.Alloc == ""
}

// Covers reports whether an allocation of the job is part of the target.
func (t Target) Covers(a api.Alloc) bool {
	_, hasTask := a.Task(t.Task)
	return (t.Group == "" || t.Group == a.Group) && (t.Index == nil || *t.Index == a.Index) &&
		(t.Alloc == "" || t.Alloc == a.ID) && (t.Task == "" || hasTask)
}

// Current returns the target's allocations that have not been replaced or retired, by group and index.
func (t Target) Current() []api.Alloc {
	allocs := slices.DeleteFunc(slices.Clone(t.Job.Allocs), func(a api.Alloc) bool { return !t.Covers(a) })
	if t.Alloc != "" {
		return allocs
	}
	return api.Current(allocs)
}

// Tasks returns the target's tasks in one allocation.
func (t Target) Tasks(a api.Alloc) []troupe.Task {
	return slices.DeleteFunc(slices.Clone(a.Tasks), func(task troupe.Task) bool { return t.Task != "" && t.Task != task.Task.Name })
}

// Lookup is a name as a user gave it.
type Lookup struct {
	Name string
	// Namespace may be AllNamespaces.
	Namespace string
	// Task, if set, narrows what the name stands for.
	Task string
	// JobPrefix allows a prefix of a job's name. It is not for commands that change something.
	JobPrefix bool
}

// Find resolves a name. It tries the more exact readings first, and the first that matches
// anything must match exactly one thing.
func (c *Client) Find(ctx context.Context, l Lookup) (Target, error) {
	jobs, err := c.Jobs(ctx, l.Namespace)
	if err != nil {
		return Target{}, err
	}
	found := matchJobs(jobs, func(key troupe.JobKey) bool { return key.String() == l.Name || key.ID+"@"+key.Namespace == l.Name })
	if len(found) == 0 {
		allocs, err := c.Allocs(ctx, l.Namespace)
		if err != nil {
			return Target{}, err
		}
		found = l.search(jobs, allocs)
	}
	if len(found) != 1 {
		return Target{}, l.noSingleMatch(found, jobs)
	}
	target := found[0]
	if target.Job, err = c.Job(ctx, target.Job.Key); err != nil {
		return target, err
	}
	if l.JobPrefix && target.Launcher() { // Only its children have tasks.
		target.Task = l.Task
		return target, nil
	}
	return target.Narrow(l.Task)
}

// Narrow returns the part of the target that is the task of this name, or all of it for "".
func (t Target) Narrow(task string) (Target, error) {
	if task == "" {
		return t, nil
	}
	var names []string
	for _, a := range t.Job.Allocs {
		for _, other := range t.Tasks(a) {
			if t.Covers(a) && !slices.Contains(names, other.Task.Name) {
				names = append(names, other.Task.Name)
			}
		}
	}
	if !slices.Contains(names, task) {
		return t, errorWithKind(troupe.ErrNotFound, "%s has no task %q; its tasks are %q", t, task, names)
	}
	t.Task = task
	return t, nil
}

func (l Lookup) search(jobs []api.Job, allocs []api.Alloc) []Target {
	if found := matchJobs(jobs, func(key troupe.JobKey) bool { return key.ID == l.Name }); len(found) > 0 {
		return found
	}
	inDefault := map[string]bool{}
	for _, job := range jobs {
		inDefault[job.Key.ID] = inDefault[job.Key.ID] || job.Key.String() == job.Key.ID
	}
	byOwnLabel := func(name string, a api.Alloc) (Target, bool) { return byLabel(name, a, !inDefault[a.Placement.Job.ID]) }
	for _, match := range []func(string, api.Alloc) (Target, bool){byOwnLabel, byID, byBareName} {
		var found []Target
		for _, a := range allocs {
			target, ok := match(l.Name, a)
			if target.Job.Key = a.Placement.Job; ok && !slices.ContainsFunc(found, func(t Target) bool { return t.String() == target.String() }) {
				found = append(found, target)
			}
		}
		if len(found) > 0 {
			return found
		}
	}
	return matchJobs(jobs, func(key troupe.JobKey) bool { return l.JobPrefix && l.Name != "" && strings.HasPrefix(key.ID, l.Name) })
}

func matchJobs(jobs []api.Job, match func(troupe.JobKey) bool) (found []Target) {
	for _, job := range jobs {
		if match(job.Key) {
			found = append(found, Target{Job: job})
		}
	}
	return found
}

// byLabel reads JOB.GROUP[INDEX]/TASK, of which each part but the first may be left out.
// With anyNamespace, JOB needs no @NAMESPACE outside the default one either.
func byLabel(name string, a api.Alloc, anyNamespace bool) (t Target, ok bool) {
	key := a.Placement.Job
	rest, ok := strings.CutPrefix(name, key.ID+"@"+key.Namespace)
	if !ok {
		if rest, ok = strings.CutPrefix(name, key.ID); !ok || !anyNamespace && key.String() != key.ID {
			return t, false
		}
	}
	if rest, ok = strings.CutPrefix(rest, "."+a.Group); ok {
		t.Group = a.Group
	}
	if rest, ok = strings.CutPrefix(rest, fmt.Sprintf("[%d]", a.Index)); ok {
		t.Index = new(a.Index)
	}
	t.Task, ok = strings.CutPrefix(rest, "/")
	_, hasTask := a.Task(t.Task)
	return t, rest == "" || ok && hasTask
}

// byID reads ID/TASK, where the id may be cut short and the task left out.
func byID(name string, a api.Alloc) (Target, bool) {
	prefix, task, _ := strings.Cut(name, "/")
	t := Target{Alloc: a.ID, Task: task}
	return t, len(prefix) >= min(minPrefix, len(a.ID)) && strings.HasPrefix(string(a.ID), prefix) && t.Covers(a)
}

func byBareName(name string, a api.Alloc) (Target, bool) {
	if _, ok := a.Task(name); ok {
		return Target{Task: name}, true
	}
	return Target{Group: name}, a.Group == name
}

func (l Lookup) noSingleMatch(found []Target, jobs []api.Job) error {
	var names []string
	if len(found) > 0 {
		for _, t := range found[:min(len(found), 10)] {
			names = append(names, t.String())
		}
		return fmt.Errorf("%q fits %d things; name one of: %s", l.Name, len(found), strings.Join(names, ", "))
	}
	for _, job := range jobs {
		names = append(names, job.Key.String())
	}
	hint := suggest.Hint(l.Name, names)
	if i := slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(name, l.Name) }); hint == "" && i >= 0 {
		hint = fmt.Sprintf("; did you mean %q?", names[i])
	}
	return errorWithKind(troupe.ErrNotFound, "no job, allocation or task is named %q%s", l.Name, cmp.Or(hint, "; `runtime status` lists the jobs"))
}

// String returns a name that stands for the target.
func (t Target) String() string {
	name := t.Job.Key.String()
	if t.Group != "" {
		name += "." + t.Group
	}
	if t.Index != nil {
		name += fmt.Sprintf("[%d]", *t.Index)
	}
	if t.Alloc != "" {
		name = t.Alloc.Short()
	}
	if t.Task != "" {
		name += "/" + t.Task
	}
	return name
}
