package ui

import (
	"io"
	"slices"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/agent/explain"
	"github.com/troupe/troupe/messages"
)

// finding is one of package explain, as a page shows it.
type finding struct {
	explain.Finding
	// URL is the page of its subject, and LogURL that of the stderr of the run that crashed.
	URL, LogURL string
	// Chain leads to its crash or, without one, to its last restart.
	Chain []messages.Cause
	// More counts the findings of its job that are wrong too, and are left out.
	More int
}

func isWrong(f explain.Finding) bool { return f.Wrong }

// present reads the stderr of crashed runs, so it is for the few findings that are shown.
func (c *call) present(findings []explain.Finding) (shown []finding) {
	explain.AddStderr(findings, func(ref troupe.TaskRef, options troupe.LogOptions) (io.ReadCloser, error) {
		return c.node.Logs(c.ctx, ref, options)
	})
	explain.AddAbsentServices(findings, func() (jobs []api.Job, err error) {
		all, err := c.node.Jobs(c.ctx)
		for _, job := range all {
			jobs = append(jobs, api.Describe(job, nil))
		}
		return jobs, err
	})
	for _, f := range findings {
		one := finding{Finding: f}
		if f.Task != "" {
			one.URL = TaskURL(troupe.TaskRef{Alloc: f.Alloc, Name: f.Task})
		} else if f.Job.ID != "" {
			one.URL = JobURL(f.Job)
		}
		if f.Crash != nil {
			one.Chain, one.LogURL = f.Crash.Causes, TaskURL(f.Crash.Task)+"&log=stderr"
		} else if f.Wrong {
			one.Chain = untimed(f.Restart)
		}
		shown = append(shown, one)
	}
	return shown
}

// notable returns at most so many of one job's findings, the weightiest first. It leaves
// out those that only give a state, which the page has anyway, unless nothing else is wrong.
func (c *call) notable(findings []explain.Finding, most int) []finding {
	explained := slices.ContainsFunc(findings, func(f explain.Finding) bool { return weight(f) > 1 })
	findings = slices.DeleteFunc(slices.Clone(findings), func(f explain.Finding) bool {
		return len(f.Details) == 0 && (weight(f) == 0 || weight(f) == 1 && explained)
	})
	slices.SortStableFunc(findings, func(a, b explain.Finding) int { return weight(b) - weight(a) })
	shown := c.present(head(findings, most))
	for _, f := range findings[len(shown):] {
		if f.Wrong {
			shown[most-1].More++
		}
	}
	return shown
}

// weight says how much a finding explains.
func weight(f explain.Finding) int {
	switch {
	case !f.Wrong:
		return 0
	case f.Crash != nil:
		return 4
	case len(f.Details) > 0 && f.Alloc != "":
		return 3
	case len(f.Details) > 0:
		return 2
	default:
		return 1
	}
}

func untimed(texts []string) (steps []messages.Cause) {
	for _, text := range texts {
		steps = append(steps, messages.Cause{Text: text})
	}
	return steps
}
