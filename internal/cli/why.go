package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/agent/explain"
	"github.com/troupe/troupe/internal/cli/client"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/messages"
)

// shownPerJob is how many findings or checks of one job a list of the whole node shows.
const shownPerJob = 8

func (a *app) why() *cobra.Command {
	r := a.remote(&cobra.Command{
		Use:   "why [NAME]",
		Short: "Explain what is wrong, what a task waits for, or why it restarted",
		Long: `Says what holds up a job and each of its tasks: a failing check, missing data, a
halted rollout, a group that does not fit. For a task that has crashed or restarted,
it gives the chain of causes and the end of the crashed run's stderr.
With no NAME, it lists whatever is wrong on the node.`,
		Args: argCount(0, 1),
	}).withNames().withTask().withJSON()
	ofTarget := onTarget(r.find, func(ctx context.Context, target client.Target) error {
		defer r.printHealthWarnings(ctx)
		ofRuns, err := r.explainRuns(ctx, target)
		if err != nil {
			return err
		}
		findings := r.withDetails(ctx, append(explain.WhyPart(target.Job, target.Current(), target.Task, time.Now()), ofRuns...))
		return r.show(findings, func() {
			printFindings(r.out, findings)
			r.section(runRows(target.Job))
		})
	})
	return r.setAction(func(ctx context.Context, args []string) error {
		switch {
		case len(args) > 0:
			return ofTarget(ctx, args)
		case r.task != "":
			return usageError("--task needs the NAME of a job")
		}
		return r.whyNode(ctx)
	})
}

func (r *remote) whyNode(ctx context.Context) error {
	health, err := r.Health(ctx)
	if err != nil {
		return err
	}
	defer r.warnOfVersion(health)
	jobs, err := r.jobsWithAllocs(ctx)
	if err != nil {
		return err
	}
	findings := append([]explain.Finding{}, explain.Troubles(health.Health, jobs, time.Now())...)
	if r.json {
		return r.printJSON(r.withDetails(ctx, findings))
	}
	if len(findings) == 0 {
		r.printAllWell(jobs)
	}
	for len(findings) > 0 {
		job, count := findings[0].Job, 1
		for count < len(findings) && findings[count].Job == job {
			count++
		}
		printFindings(r.out, r.withDetails(ctx, findings[:min(count, shownPerJob)]))
		if count > shownPerJob {
			r.out.Linef(console.Dim, "and %d more; `runtime why %s` has them all", count-shownPerJob, job)
		}
		if findings = findings[count:]; len(findings) > 0 {
			fmt.Fprintln(r.out)
		}
	}
	return nil
}

func (r *remote) printAllWell(jobs []api.Job) {
	var all api.Job
	for _, job := range jobs {
		if explain.Serves(job) {
			all.Groups = append(all.Groups, job.Groups...)
		}
	}
	switch replicas := explain.Replicas(all); {
	case replicas.Desired == 0:
		r.out.Linef(console.Green, "Nothing is wrong.")
	case replicas.Healthy < replicas.Desired:
		r.out.Linef(console.Yellow, "Nothing has failed, but only %s so far.", replicas)
	default:
		r.out.Linef(console.Green, "Nothing is wrong: %s.", replicas)
	}
}

func (r *remote) jobsWithAllocs(ctx context.Context) ([]api.Job, error) {
	jobs, err := r.Jobs(ctx, r.namespace)
	if err != nil {
		return nil, err
	}
	allocs, err := r.Allocs(ctx, r.namespace)
	byJob := map[troupe.JobKey][]api.Alloc{}
	for _, a := range allocs {
		byJob[a.Placement.Job] = append(byJob[a.Placement.Job], a)
	}
	for i := range jobs {
		jobs[i].Allocs = byJob[jobs[i].Key]
	}
	return jobs, err
}

// withDetails adds to findings what takes further requests.
func (r *remote) withDetails(ctx context.Context, findings []explain.Finding) []explain.Finding {
	explain.AddStderr(findings, func(task troupe.TaskRef, options troupe.LogOptions) (io.ReadCloser, error) {
		return r.Logs(ctx, task, options)
	})
	explain.AddAbsentServices(findings, func() ([]api.Job, error) { return r.Jobs(ctx, client.AllNamespaces) })
	return findings
}

func printFindings(to *console.Console, findings []explain.Finding) {
	for _, f := range findings {
		to.Linef(console.Bold, "%s %s", f.Subject, f.State)
		for _, detail := range f.Details {
			to.Linef(console.Plain, "  %s", detail)
		}
		if f.Crash != nil {
			printCrash(to, f, f.Crash)
			continue
		}
		if len(f.Restart) > 0 {
			to.Linef(console.Plain, "  what led to its last restart, at %s:", console.Clock(f.RestartedAt))
		}
		for i, cause := range f.Restart {
			to.Linef(console.Plain, "    %d. %s", i+1, cause)
		}
	}
}

func printCrash(to *console.Console, f explain.Finding, crash *messages.Crash) {
	where := ""
	switch id := crash.Task.Alloc; {
	case f.Alloc == "":
		where = ", of task " + crash.Task.Name + " in " + id.Short()
	case f.Alloc != id:
		where = " in " + id.Short() + ", which this allocation replaces"
	}
	to.Linef(console.Plain, "  what led to its last failure%s:", where)
	for i, cause := range crash.Causes {
		to.Linef(console.Plain, "    %d. %s %s", i+1, console.Clock(cause.At.Std()), cause.Text)
	}
	if len(f.Stderr) > 0 {
		to.Linef(console.Plain, "  the end of that run's stderr:")
	}
	for _, line := range f.Stderr {
		to.Quote("    ", line)
	}
}
