package ui

import (
	"io"
	"slices"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/explain"
)

// finding is one of package explain, as a page shows it.
type finding struct {
	explain.Finding
	Tone tone
	// URL is the page of its subject, and LogURL that of the stderr of the run that crashed.
	URL, LogURL string
	// More counts the findings of its job that are left out after it.
	More int
}

func isWrong(f explain.Finding) bool { return f.Wrong }

// present reads the stderr of crashed runs, so it is for the few findings that are shown.
func (c *call) present(findings []explain.Finding) (shown []finding) {
	explain.AddStderr(findings, func(ref troupe.TaskRef, options troupe.LogOptions) (io.ReadCloser, error) {
		return c.node.Logs(c.ctx, ref, options)
	})
	for _, f := range findings {
		one := finding{Finding: f, Tone: idle}
		if f.Wrong {
			one.Tone = bad
		}
		if f.Task != "" {
			one.URL = TaskURL(troupe.TaskRef{Alloc: f.Alloc, Name: f.Task})
		} else if f.Job.ID != "" {
			one.URL = JobURL(f.Job)
		}
		if f.Crash != nil {
			one.LogURL = TaskURL(f.Crash.Task) + "&log=stderr"
		}
		shown = append(shown, one)
	}
	return shown
}

// notable returns what is wrong, and then what else has something to say. It returns at most so many.
func (c *call) notable(findings []explain.Finding, most int) []finding {
	findings = slices.DeleteFunc(slices.Clone(findings), func(f explain.Finding) bool { return !f.Wrong && len(f.Details) == 0 })
	slices.SortStableFunc(findings, func(a, b explain.Finding) int { return weight(b) - weight(a) })
	shown := c.present(head(findings, most))
	if len(findings) > most {
		shown[most-1].More = len(findings) - most
	}
	return shown
}

// weight says how much a finding explains.
func weight(f explain.Finding) int {
	switch {
	case !f.Wrong:
		return 0
	case f.Crash != nil:
		return 3
	case len(f.Details) > 0:
		return 2
	default:
		return 1
	}
}
