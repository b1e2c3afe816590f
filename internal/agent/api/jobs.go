package api

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/job/credential"
	"github.com/troupe/troupe/messages"
)

func listJobs(c *call) error {
	jobs := filteredAs(c, c.jobs(c.query.Get("prefix")), func(job troupe.Job) *nomad.Job {
		shown, err := c.jobVersion(job, job.Versions[0].Number, job.Job)
		c.fail(err)
		return shown
	})
	jobs = paginate(c, jobs, func(j troupe.Job) string { return j.Key.Namespace + "." + j.Key.ID })
	summaries := c.summaries(jobs)
	stubs, meta := make([]nomad.JobListStub, len(jobs)), c.boolParam("meta", false)
	for i, job := range jobs {
		spec := job.Job
		stubs[i] = nomad.JobListStub{
			ID: job.Key.ID, Namespace: job.Key.Namespace, ParentID: spec.Parent, Name: spec.Name,
			Datacenters: []string{c.node.Info().Datacenter}, Type: string(spec.Type), Priority: spec.Priority,
			Periodic: spec.Periodic != nil, ParameterizedJob: spec.Parameterized != nil,
			Stop: job.Stopped, Status: string(job.State), StatusDescription: describeJob(job), JobSummary: summaries[i],
			CreateIndex: job.CreateIndex, ModifyIndex: job.ModifyIndex,
			JobModifyIndex: versionIndex(job.Versions[0]), SubmitTime: int64(job.Versions[0].SubmittedAt),
		}
		if meta {
			stubs[i].Meta = credential.BlankMeta(spec.Meta)
		}
	}
	return c.respond(stubs)
}

func describeJob(job troupe.Job) string { return strings.Join(job.Notes, "; ") }

// versionIndex is a version's JobModifyIndex. It survives a restart of the agent, and differs
// for a job that was purged and submitted again, so that -check-index can rely on it.
func versionIndex(v messages.Version) uint64 { return uint64(v.SubmittedAt)/1000 + uint64(v.Number) }

func readJob(c *call, job troupe.Job) error {
	return c.respondOrFail(c.jobVersion(job, job.Versions[0].Number, job.Job))
}

// jobVersion returns a version as a Nomad job, without credentials. If spec is given and the
// source is gone, as a child's is once its parent has changed, it returns an outline of spec.
func (c *call) jobVersion(job troupe.Job, number int, spec *messages.Job) (*nomad.Job, error) {
	source, err := c.node.Source(c.ctx, job.Key, number)
	if spec != nil && (errors.Is(err, troupe.ErrNotFound) || err == nil && !sameTasks(source.Job, spec)) {
		source.Job, err = outline(spec), nil
	}
	if err != nil {
		return nil, err
	}
	return withState(source.Job, job, number), nil
}

func sameTasks(source *nomad.Job, spec *messages.Job) bool {
	return slices.EqualFunc(source.TaskGroups, spec.Groups, func(a *nomad.TaskGroup, b messages.Group) bool {
		return valueOf(a.Name) == b.Name && slices.EqualFunc(a.Tasks, b.Tasks, func(a *nomad.Task, b messages.Task) bool { return a.Name == b.Name })
	})
}

// outline is a job with only the names of its groups and tasks. It needs no read of the store.
func outline(spec *messages.Job) *nomad.Job {
	return &nomad.Job{
		ID: &spec.Key.ID, Namespace: &spec.Key.Namespace, Name: &spec.Name, ParentID: &spec.Parent,
		Type: new(string(spec.Type)), Priority: &spec.Priority, NodePool: new(nomad.NodePoolDefault),
		TaskGroups: mapSlice(spec.Groups, func(g messages.Group) *nomad.TaskGroup {
			return &nomad.TaskGroup{Name: &g.Name, Count: &g.Count, Tasks: mapSlice(g.Tasks, func(t messages.Task) *nomad.Task {
				return &nomad.Task{Name: t.Name, Driver: t.Driver, Leader: t.Leader}
			})}
		}),
	}
}

// withState fills in the fields that Nomad's servers set.
func withState(shown *nomad.Job, job troupe.Job, number int) *nomad.Job {
	version := messages.Version{Number: number}
	if i := slices.IndexFunc(job.Versions, func(v messages.Version) bool { return v.Number == number }); i >= 0 {
		version = job.Versions[i]
	}
	shown.Version, shown.Stable, shown.SubmitTime = new(uint64(number)), &version.Stable, new(int64(version.SubmittedAt))
	shown.Status, shown.StatusDescription = new(string(job.State)), new(describeJob(job))
	shown.Stop = new(job.Stopped && number == job.Versions[0].Number)
	shown.CreateIndex, shown.ModifyIndex, shown.JobModifyIndex = &job.CreateIndex, &job.ModifyIndex, new(versionIndex(version))
	return shown
}

func listVersions(c *call, job troupe.Job) error {
	if c.query.Get("diff_tag") != "" {
		return badRequest("versions have no tags in Troupe; use diff_version")
	}
	var response nomad.JobVersionsResponse
	for i, version := range job.Versions {
		var spec *messages.Job
		if i == 0 {
			spec = job.Job
		}
		shown, err := c.jobVersion(job, version.Number, spec)
		if err != nil {
			return err
		}
		response.Versions = append(response.Versions, shown)
	}
	switch versions := response.Versions; {
	case !c.boolParam("diffs", false):
	case c.query.Get("diff_version") != "":
		base, err := c.jobVersion(job, int(c.intParam("diff_version")), nil)
		if err != nil {
			return err
		}
		response.Diffs = mapSlice(versions, func(version *nomad.Job) *nomad.JobDiff { return diffJobs(base, version) })
	default:
		for i, older := range versions[1:] {
			response.Diffs = append(response.Diffs, diffJobs(older, versions[i]))
		}
	}
	return c.respond(response)
}

func readSubmission(c *call, job troupe.Job) error {
	number := job.Versions[0].Number
	if c.query.Has("version") {
		number = int(c.intParam("version"))
	}
	source, err := c.node.Source(c.ctx, job.Key, number)
	if err := cmp.Or(c.err, err); err != nil {
		return err
	}
	scales := slices.ContainsFunc(source.Job.TaskGroups, func(g *nomad.TaskGroup) bool { return g.Scaling != nil })
	if source.Submission == nil && job.Stopped && scales {
		// `nomad job start` reads here whether to enable scaling again, and without an answer warns that it stays off.
		text, _ := json.Marshal(source.Job) // It was stored as JSON.
		source.Submission = &nomad.JobSubmission{Format: "json", Source: string(text)}
	}
	if source.Submission == nil {
		return notFound("the text of version %d of job %q was not found: none was sent, or it held a credential that could not be left out", number, job.Key)
	}
	return c.respond(source.Submission)
}

func readSummary(c *call, job troupe.Job) error {
	return c.respond(c.summaries([]troupe.Job{job})[0])
}

func (c *call) summaries(jobs []troupe.Job) []*nomad.JobSummary {
	summaries := make([]*nomad.JobSummary, len(jobs))
	parents := map[troupe.JobKey]*nomad.JobChildrenSummary{}
	for i, job := range jobs {
		summaries[i] = summarize(job, c.allocsOf(job.Key))
		if job.Job.Launches() {
			parents[job.Key] = summaries[i].Children
		}
	}
	if len(parents) == 0 {
		return summaries
	}
	for _, child := range c.allJobs() {
		switch children := parents[troupe.JobKey{Namespace: child.Key.Namespace, ID: child.Job.Parent}]; {
		case children == nil:
		case child.State == messages.JobPending:
			children.Pending++
		case child.State == messages.JobRunning:
			children.Running++
		default:
			children.Dead++
		}
	}
	return summaries
}

func summarize(job troupe.Job, allocs []troupe.Alloc) *nomad.JobSummary {
	summary := &nomad.JobSummary{
		JobID: job.Key.ID, Namespace: job.Key.Namespace, CreateIndex: job.CreateIndex, ModifyIndex: job.ModifyIndex,
		Summary: map[string]nomad.TaskGroupSummary{}, Children: &nomad.JobChildrenSummary{},
	}
	// Nomad counts by an allocation's state, also while its tasks wait to start.
	idle := map[string]int{}
	for _, a := range allocs {
		if a.State == messages.AllocRunning && !a.Running() && messages.Stalled(a.Tasks) == "" {
			idle[a.Group]++
		}
	}
	for _, g := range countGroups(job, allocs) {
		counts := nomad.TaskGroupSummary{Starting: g.Pending - idle[g.Name], Running: g.Running + idle[g.Name], Complete: g.Complete, Failed: g.Failed}
		if job.Unplaced[g.Name] != "" {
			counts.Queued = max(0, g.Desired-g.Pending-g.Running)
		}
		summary.Summary[g.Name] = counts
	}
	return summary
}

func countGroups(job troupe.Job, allocs []troupe.Alloc) []Group {
	var groups []Group
	positions := map[string]int{}
	add := func(group *messages.Group, desired int) {
		positions[group.Name] = len(groups)
		groups = append(groups, Group{
			Name: group.Name, Replicas: messages.Replicas{Desired: desired}, ProgressDeadline: max(group.Update.ProgressDeadline, group.Update.HealthyDeadline),
			IgnoresChecks: group.Update.Health == messages.HealthByTasks || group.Update.Health == messages.HealthByHand,
		})
	}
	for i := range job.Job.Groups {
		if group := &job.Job.Groups[i]; job.Placed { // Of such a job, the node wants what it has been given.
			add(group, 0)
		} else {
			add(group, job.Job.Wanted(group.Name))
		}
	}
	for _, alloc := range allocs {
		if _, known := positions[alloc.Group]; !known && job.Placed {
			add(alloc.Job.Group(alloc.Group), 0)
		} else if !known {
			continue
		}
		g := &groups[positions[alloc.Group]]
		state := alloc.State
		switch {
		case state == messages.AllocComplete:
			g.Complete++
		case state == messages.AllocFailed:
			g.Failed++
		case alloc.Running():
			g.Running, state = g.Running+1, messages.AllocRunning
		default:
			g.Pending, state = g.Pending+1, messages.AllocPending
		}
		g.Add(&alloc.Assignment, state, alloc.HealthNow, job.Placed)
	}
	return groups
}
