package foreground

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/messages"
)

// await returns once no job can do anything more, with an error for each that did not succeed.
func (r *run) await(ctx context.Context) error {
	for index := r.node.Index(); ; {
		jobs, err := r.node.Jobs(ctx)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(jobs, func(job troupe.Job) bool { return !r.finished(ctx, job) }) {
			return r.outcome(ctx)
		}
		if index, err = r.node.WaitIndex(ctx, index); err != nil {
			return err
		}
	}
}

// finished reports whether a job is dead, or has nothing left but groups that will never fit.
func (r *run) finished(ctx context.Context, job troupe.Job) bool {
	if job.State != messages.JobPending || len(job.Unplaced) == 0 || len(job.Notes) > 0 {
		return job.State == messages.JobDead
	}
	allocs, err := r.node.Allocs(ctx, troupe.AllocFilter{Job: job.Key})
	if err != nil || slices.ContainsFunc(allocs, func(a troupe.Alloc) bool { return !a.State.Final() }) {
		return false
	}
	// An allocation that has only just failed may have a replacement coming.
	latest, err := r.node.Job(ctx, job.Key)
	return err == nil && latest.ModifyIndex == job.ModifyIndex
}

func (r *run) outcome(ctx context.Context) error {
	var errs []error
	for _, spec := range r.specs {
		job, err := r.node.Job(ctx, spec.Key)
		allocs, _ := r.node.Allocs(ctx, troupe.AllocFilter{Job: spec.Key})
		allocs = slices.DeleteFunc(allocs, func(a troupe.Alloc) bool { return r.earlier[a.ID] })
		switch {
		case errors.Is(err, troupe.ErrNotFound) || job.Stopped:
			errs = append(errs, fmt.Errorf("job %q was stopped", spec.Key))
		case err != nil:
			return err
		default:
			errs = append(errs, failures(job, allocs)...)
		}
	}
	return errors.Join(errs...)
}

func failures(job troupe.Job, allocs []troupe.Alloc) (errs []error) {
	for _, group := range slices.Sorted(maps.Keys(job.Unplaced)) {
		errs = append(errs, fmt.Errorf("job %q cannot be placed: group %q does not fit this node: %s", job.Key, group, job.Unplaced[group]))
	}
	for _, a := range allocs {
		if a.Next == "" && (a.State == messages.AllocFailed || a.TimedOut) {
			errs = append(errs, fmt.Errorf("job %q failed: %s[%d]: %s", job.Key, a.Group, a.Index, cmp.Or(a.Reason, "no reason is known")))
		}
	}
	if len(errs) == 0 && !job.Job.Type.Finite() {
		errs = append(errs, fmt.Errorf("job %q is a %s job, and nothing of it runs any more", job.Key, job.Job.Type))
	}
	return errs
}
