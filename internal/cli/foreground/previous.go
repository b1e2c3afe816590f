package foreground

import (
	"context"
	"errors"
	"slices"

	"github.com/troupe/troupe"
)

// clearPrevious ends what an earlier run left of the jobs, so that they start afresh. It purges
// a job unless that would delete sticky data.
func (r *run) clearPrevious(ctx context.Context) error {
	for _, spec := range r.specs {
		if err := r.clearJob(ctx, spec.Key); err != nil && !errors.Is(err, troupe.ErrNotFound) {
			return err
		}
	}
	allocs, err := r.node.Allocs(ctx, troupe.AllocFilter{})
	r.earlier = map[troupe.AllocID]bool{}
	for _, alloc := range allocs {
		r.earlier[alloc.ID] = true
	}
	return err
}

func (r *run) clearJob(ctx context.Context, key troupe.JobKey) error {
	// Stop the job first, so that it launches no child after they have been listed.
	if err := r.node.StopJob(ctx, key, troupe.StopOptions{}); err != nil {
		return err
	}
	jobs, err := r.node.Jobs(ctx)
	if err != nil {
		return err
	}
	family := slices.DeleteFunc(jobs, func(job troupe.Job) bool { return !belongsTo(job, key) })
	sticky := false
	for _, job := range family {
		allocs, err := r.node.Allocs(ctx, troupe.AllocFilter{Job: job.Key})
		if err != nil && !errors.Is(err, troupe.ErrNotFound) {
			return err
		}
		sticky = sticky || slices.ContainsFunc(allocs, func(a troupe.Alloc) bool { return a.Job.Group(a.Group).StickyDisk })
	}
	if !sticky {
		r.note(key, "Job", "removing what an earlier run left")
		if err := r.node.StopJob(ctx, key, troupe.StopOptions{Purge: true}); err != nil {
			return err
		}
		_, err = r.node.WaitJob(ctx, key, func(troupe.Job) bool { return false })
		return err
	}
	r.note(key, "Job", "keeping the sticky data of an earlier run")
	for _, job := range family {
		if err = r.node.StopJob(ctx, job.Key, troupe.StopOptions{}); err == nil {
			_, err = r.node.WaitJob(ctx, job.Key, nil)
		}
		if err != nil && !errors.Is(err, troupe.ErrNotFound) {
			return err
		}
	}
	return nil
}

// belongsTo reports whether a job is the one with a key, or a child of it.
func belongsTo(job troupe.Job, key troupe.JobKey) bool {
	return key == job.Key || job.Job != nil && key == troupe.JobKey{Namespace: job.Key.Namespace, ID: job.Job.Parent}
}
