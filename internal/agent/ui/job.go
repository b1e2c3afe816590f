package ui

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/agent/explain"
	"github.com/troupe/troupe/messages"
)

type jobData struct {
	jobRow
	ParentURL string
	Buttons   []*button
	Findings  []finding
	Tasks     paged[taskRow]
	// Earlier are tasks of the last allocations that were replaced, whose logs are still there.
	Earlier     []taskRow
	Rollout     *rollout
	VersionRows []versionRow
	RunRows     []runRow
	Chart       chart
	Events      []eventRow
}

type taskRow struct {
	troupe.Task
	Alloc           *api.Alloc
	Label           string
	Status          status
	Passing, Checks int
}

type rollout struct {
	messages.Deployment
	Status  status
	Running bool
	Promote *button
}

type versionRow struct {
	messages.Version
	// Rollout is nil if the version has had none.
	Rollout *status
	Revert  *button
}

type runRow struct {
	messages.JobRun
	Status status
	// URL is empty once the child has been collected.
	URL, Took string
}

func (c *call) job(key troupe.JobKey) (api.Job, error) {
	job, err := c.node.Job(c.ctx, key)
	if err != nil {
		return api.Job{}, err
	}
	return c.describe(job)
}

// linkIfPresent returns the address of a job's page, or nothing if the node does not have the job.
func (c *call) linkIfPresent(namespace, id string) string {
	key := troupe.JobKey{Namespace: namespace, ID: id}
	if _, err := c.node.Job(c.ctx, key); err != nil {
		return ""
	}
	return JobURL(key)
}

func jobPage(c *call) (view, error) {
	job, err := c.job(c.jobKey())
	if err != nil {
		return view{}, err
	}
	events, err := c.events(troupe.EventFilter{Job: job.Key, Children: true})
	if err != nil {
		return view{}, err
	}
	findings, current := explain.Why(job, c.now), api.Current(job.Allocs)
	if explain.Failing(job) {
		if run, err := c.job(explain.RunKey(job, *job.LastResult)); err == nil { // or it has been collected
			findings = append(findings, slices.DeleteFunc(explain.Why(run, c.now), func(f explain.Finding) bool { return f.Crash == nil })...)
		}
	}
	d := jobData{
		jobRow: newJobRow(job, slices.ContainsFunc(findings, isWrong)), ParentURL: c.linkIfPresent(job.Key.Namespace, job.Parent),
		Buttons: []*button{c.offer(restartJobButton(job)), c.offer(stopButton(job))}, Findings: c.notable(findings, 3), Events: eventRows(job.Key, events),
	}
	tasks := slices.DeleteFunc(taskRows(current), func(r taskRow) bool { return !c.matches(r.Label, string(r.Alloc.ID), r.Status.Word) })
	slices.SortStableFunc(tasks, func(a, b taskRow) int { return cmp.Compare(min(a.Status.Tone, busy), min(b.Status.Tone, busy)) })
	d.Tasks, d.Earlier = paginate(c, tasks), taskRows(head(replaced(job.Allocs, current), 10))

	if len(job.Deployments) > 0 {
		latest := job.Deployments[0]
		d.Rollout = &rollout{latest, deploymentStatus(latest.State), rollingOut(job) != nil, c.offer(promoteButton(job))}
	}
	for _, version := range job.Versions {
		row := versionRow{Version: version, Revert: c.offer(revertButton(job, version, c.now))}
		if i := slices.IndexFunc(job.Deployments, func(d messages.Deployment) bool { return d.Version == version.Number }); i >= 0 {
			row.Rollout = new(deploymentStatus(job.Deployments[i].State))
		}
		d.VersionRows = append(d.VersionRows, row)
	}
	for _, run := range job.Runs {
		row := runRow{JobRun: run, Status: runStatus(run.Outcome), URL: c.linkIfPresent(job.Key.Namespace, run.ID)}
		if run.ID != "" && run.Finished != 0 {
			row.Took = run.Finished.Sub(run.Launched).Round(time.Second / 10).String()
		}
		d.RunRows = append(d.RunRows, row)
	}
	var allocs []troupe.Alloc
	for _, a := range current {
		allocs = append(allocs, a.Alloc)
	}
	d.Chart, err = c.chart(events, allocs)
	return view{job.Key.String(), "job", d}, err
}

// replaced returns the allocations that are not current, the latest first.
func replaced(all, current []api.Alloc) []api.Alloc {
	kept := map[troupe.AllocID]bool{}
	for _, a := range current {
		kept[a.ID] = true
	}
	others := slices.DeleteFunc(slices.Clone(all), func(a api.Alloc) bool { return kept[a.ID] })
	slices.Reverse(others)
	return others
}

// withinJob names a replica or, unless task is empty, one of its tasks, on a page that is about its job.
func withinJob(group string, index int, task string) string {
	return strings.TrimSuffix(fmt.Sprintf("%s[%d]/%s", group, index, task), "/")
}

func taskRows(allocs []api.Alloc) (rows []taskRow) {
	for i := range allocs {
		a := &allocs[i]
		for _, task := range a.Tasks {
			row := taskRow{Task: task, Alloc: a, Label: withinJob(a.Group, a.Index, task.Task.Name), Status: taskStatus(a.Alloc, task)}
			for _, check := range checksOf(a.Checks, task.Task.Name) {
				if row.Checks++; check.Status == messages.Passing {
					row.Passing++
				}
			}
			rows = append(rows, row)
		}
	}
	return rows
}
