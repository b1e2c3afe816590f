package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/agent/explain"
	"github.com/troupe/troupe/internal/cli/client"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/messages"
)

// runRows is the table of a job's runs.
func runRows(job api.Job) [][]string {
	rows := [][]string{{"RUN", "LAUNCHED", "TOOK", "OUTCOME", "REASON"}}
	for _, run := range job.Runs {
		name, launched, took := "-", console.Clock(run.Launched.Std()), "-"
		if run.ID != "" {
			name = explain.RunKey(job, run).String()
		}
		switch span := run.Finished.Sub(run.Launched); {
		case run.Finished == 0:
		case run.ID != "":
			took = max(span, 0).Round(time.Second / 10).String()
		case span > 0:
			launched += " to " + console.Clock(run.Finished.Std())
		}
		rows = append(rows, []string{name, launched, took, string(run.Outcome), run.Reason})
	}
	return rows
}

// explainRuns explains a parent's notable runs, as far as their children are still there.
func (r *remote) explainRuns(ctx context.Context, parent client.Target) (findings []explain.Finding, err error) {
	for _, run := range explain.NotableRuns(parent.Job) {
		child, err := r.Job(ctx, explain.RunKey(parent.Job, run))
		if errors.Is(err, troupe.ErrNotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		ofChild := explain.WhyPart(child, api.Current(child.Allocs), parent.Task, time.Now())
		if len(ofChild[0].Details) == 0 { // The table has the child's state.
			ofChild = ofChild[1:]
		}
		findings = append(findings, ofChild...)
	}
	return findings, nil
}

// latestRun turns a parent into the child of its latest run, and says on stderr which that is.
// If there is no such child, it fails, or with wait takes the next one.
func (r *remote) latestRun(ctx context.Context, parent client.Target, wait bool) (client.Target, error) {
	job := parent.Job
	for {
		problem := fmt.Errorf("%s has had no run yet, and so has no output", job.Key)
		run, ok := job.LatestRun()
		if ok {
			child, err := r.Job(ctx, explain.RunKey(job, run))
			if err == nil {
				r.err.Linef(console.Dim, "the latest run: %s", explain.Run(job, run, time.Now()))
				if child.Periodic { // A dispatch of a job with both blocks launches runs itself.
					return r.latestRun(ctx, client.Target{Job: child, Task: parent.Task}, wait)
				}
				return client.Target{Job: child}.Narrow(parent.Task)
			} else if !errors.Is(err, troupe.ErrNotFound) {
				return parent, err
			}
			r.err.Table(runRows(job))
			problem = fmt.Errorf("the output of %s is gone, since that run has been collected; only the outcomes are kept", explain.RunKey(job, run))
		}
		if !wait || job.State == messages.JobDead {
			return parent, problem
		}
		r.err.Linef(console.Dim, "%s; waiting for the next run", problem)
		var err error
		if job, err = r.Watch(ctx, job.Key, func(job api.Job) bool {
			next, _ := job.LatestRun()
			return next.Launched != run.Launched || job.State == messages.JobDead
		}); err != nil {
			return parent, err
		}
	}
}
