package cli

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/agent/explain"
	"github.com/troupe/troupe/internal/cli/client"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/internal/version"
	"github.com/troupe/troupe/messages"
)

func (a *app) status() *cobra.Command {
	r := a.remote(&cobra.Command{
		Use:   "status [NAME]",
		Short: "List the jobs, or show one with its tasks",
		Long:  "For a single allocation it also shows the checks and the latest events.",
		Args:  argCount(0, 1),
	}).withNames().withJSON()
	all := r.command.Flags().Bool("all", false, "also show the allocations that have been replaced")
	return r.setAction(func(ctx context.Context, args []string) error {
		defer r.printHealthWarnings(ctx)
		if len(args) == 0 {
			return r.listJobs(ctx)
		}
		target, err := r.find(ctx, args[0])
		if err != nil {
			return err
		}
		job := target.Job
		if job.Allocs = target.Current(); *all {
			job.Allocs = slices.DeleteFunc(target.Job.Allocs, func(a api.Alloc) bool { return !target.Covers(a) })
		}
		single := !target.Whole() && len(job.Allocs) == 1
		if single {
			if job.Allocs[0], err = client.Call[api.Alloc](ctx, r.Client, http.MethodGet, api.PathAlloc+string(job.Allocs[0].ID), nil, nil); err != nil {
				return err
			}
		}
		return r.show(job, func() {
			r.printJob(job, target)
			if r.printWaits(ctx, job, target.Task); single {
				r.printAlloc(job.Allocs[0], target)
				return
			}
			shown := map[troupe.AllocID]bool{}
			for _, a := range job.Allocs {
				shown[a.ID] = true
			}
			failing := slices.DeleteFunc(job.Failing, func(c api.FailingCheck) bool { return !shown[c.Alloc] })
			r.printFailing(failingChecks(job.Key, failing, len(failing)))
		})
	})
}

func (r *remote) printHealthWarnings(ctx context.Context) {
	health, _ := r.Health(ctx) // without an agent, the command has failed already
	for _, trouble := range explain.NodeTroubles(health.Health) {
		r.err.Linef(console.Yellow, "warning: trouble with %s: %s", trouble.Part, trouble.Why)
	}
	r.warnOfVersion(health)
}

func (r *remote) warnOfVersion(agent api.Health) {
	if own := version.String(); agent.Version != "" && agent.Version != own {
		r.err.Linef(console.Yellow, "warning: the agent is version %s and this command %s, so some of this may be wrong; use the agent's own program, or restart the agent", agent.Version, own)
	}
}

func (r *remote) listJobs(ctx context.Context) error {
	jobs, err := r.Jobs(ctx, r.namespace)
	switch {
	case err != nil:
		return err
	case r.json:
		return r.printJSON(jobs)
	}
	advice := " Submit one with `runtime run FILE`."
	if health, _ := r.Health(ctx); health.Server+health.Cluster != "" {
		if advice = ""; health.Server != "" {
			r.out.Linef(console.Plain, "This node is a client of a Nomad cluster, in contact with server %s", health.Server)
		}
	}
	if len(jobs) == 0 {
		r.out.Linef(console.Plain, "No jobs.%s", advice)
		return nil
	}
	rows := [][]string{{"JOB", "TYPE", "STATE", "RUNNING", "HEALTHY", "VERSION", "SUBMITTED"}}
	for _, job := range jobs {
		running, desired := 0, 0
		for _, group := range job.Groups {
			running, desired = running+group.Running, desired+group.Desired
		}
		count, version := fmt.Sprintf("%d/%d", running, desired), job.Versions[0]
		if explain.JobType(job) != string(job.Type) {
			count = "-"
		}
		state := explain.JobState(job)
		if explain.Failing(job) {
			state += ", last run failed"
		}
		rows = append(rows, []string{job.Key.String(), explain.JobType(job), state, count, healthyCount(job), strconv.Itoa(version.Number), ago(version.SubmittedAt)})
	}
	r.out.Table(rows)
	var failing []string
	for _, job := range jobs {
		failing = append(failing, failingChecks(job.Key, job.Failing, shownPerJob)...)
		if explain.Failing(job) {
			failing = append(failing, explain.Run(job, *job.LastResult, time.Now()))
		}
	}
	r.printFailing(failing)
	return nil
}

func healthyCount(job api.Job) string {
	replicas := explain.Replicas(job)
	count := fmt.Sprintf("%d/%d", replicas.Healthy, replicas.Desired)
	switch {
	case !explain.Serves(job):
		return "-"
	case replicas.Unknown > 0:
		return fmt.Sprintf("%s, %d unknown", count, replicas.Unknown)
	default:
		return count
	}
}

// failingChecks describes up to most checks of a job, and counts the rest.
func failingChecks(job troupe.JobKey, checks []api.FailingCheck, most int) (lines []string) {
	for _, c := range checks[:min(len(checks), most)] {
		lines = append(lines, timeline.Label(job, c.Group, c.Index, c.Task)+": "+explain.Check(c.Check))
	}
	if rest := len(checks) - most; rest > 0 {
		lines = append(lines, fmt.Sprintf("%s has %d more failing checks", job, rest))
	}
	return lines
}

// printWaits explains the tasks that wait for services.
func (r *remote) printWaits(ctx context.Context, job api.Job, task string) {
	findings := explain.WhyPart(job, job.Allocs, task, time.Now())[1:]
	if findings = slices.DeleteFunc(findings, func(f explain.Finding) bool { return !f.AwaitsServices() }); len(findings) > 0 {
		fmt.Fprintln(r.out)
		printFindings(r.out, r.withDetails(ctx, findings[:min(len(findings), shownPerJob)]))
	}
}

func (r *remote) printFailing(lines []string) {
	if len(lines) > 0 {
		fmt.Fprintln(r.out)
	}
	for _, line := range lines {
		r.out.Linef(console.Red, "%s", line)
	}
}

func ago(t messages.Time) string { return cmp.Or(explain.Ago(t, time.Now()), "-") }

func (r *remote) printJob(job api.Job, target client.Target) {
	submitted := ago(job.Versions[0].SubmittedAt)
	if by := job.Versions[0].By; by != "" {
		submitted += " by " + by
	}
	r.out.Linef(console.Bold, "%s is %s: a %s job at version %d, submitted %s",
		job.Key, explain.JobState(job), explain.JobType(job), job.Versions[0].Number, submitted)
	if explain.Serves(job) {
		r.out.Linef(console.Plain, "  %s", explain.Replicas(job))
	}
	if job.Periodic != job.Parameterized {
		r.out.Linef(console.Plain, "  %s", explain.LastSuccess(job, time.Now()))
	}
	for _, note := range explain.JobNotes(job) {
		r.out.Linef(console.Yellow, "  %s", note)
	}
	rows := [][]string{{"TASK", "ALLOCATION", "VERSION", "STATE", "PID", "RESTARTS", "STARTED", "PORTS"}}
	for _, a := range job.Allocs {
		for _, task := range target.Tasks(a) {
			pid := "-"
			if task.Phase.Alive() && task.PID != 0 {
				pid = strconv.Itoa(task.PID)
			}
			rows = append(rows, []string{
				explain.Label(a, task.Task.Name), a.ID.Short(), strconv.Itoa(a.Version), taskState(a, task), pid,
				strconv.Itoa(task.Restarts), ago(task.StartedAt), explain.Ports(a.Placement),
			})
		}
	}
	r.section(rows)
	r.section(runRows(job))
}

// section prints a table below what came before, unless it has only its heading.
func (r *remote) section(rows [][]string) {
	if len(rows) > 1 {
		fmt.Fprintln(r.out)
		r.out.Table(rows)
	}
}

func taskState(a api.Alloc, task troupe.Task) string {
	words := []string{string(task.Phase)}
	switch {
	case task.Failed:
		words[0] = "failed"
	case task.Unknown != "":
		words[0] = "unknown"
	case task.Phase == messages.TaskBackoff:
		words = append(words, "starts "+explain.NextStart(task, time.Now()))
	case task.Stale != "":
		words = append(words, "stale")
	}
	if a.Canary {
		words = append(words, "canary")
	}
	if task.Phase == messages.TaskRunning && task.Unknown == "" && task.Essential && (len(a.Checks) > 0 || a.HealthNow != messages.Healthy) {
		words = append(words, cmp.Or(string(a.HealthNow), "health unknown"))
	}
	if task.Exit != nil && (task.Phase == messages.TaskDead || task.Phase == messages.TaskBackoff) {
		words = append(words, task.Exit.String())
	}
	return strings.Join(words, ", ")
}

func (r *remote) printAlloc(a api.Alloc, target client.Target) {
	rows := [][]string{{"CHECK", "SERVICE", "STATUS", "OUTPUT"}}
	for _, check := range a.Checks {
		rows = append(rows, []string{check.Name, check.Service, cmp.Or(string(check.Status), "unknown"), fmt.Sprintf("%.200s", strings.Join(strings.Fields(check.Output), " "))})
	}
	r.section(rows)
	var events []messages.Event
	for _, task := range target.Tasks(a) {
		r.out.Reserve(explain.Label(a, task.Task.Name))
		for _, e := range task.Events {
			e.Job, e.Group, e.Index, e.Task = a.Placement.Job, a.Group, a.Index, task.Task.Name
			events = append(events, e)
		}
	}
	slices.SortStableFunc(events, func(a, b messages.Event) int { return cmp.Compare(a.At, b.At) })
	fmt.Fprintln(r.out)
	for _, e := range events {
		r.out.Event(e)
	}
}
