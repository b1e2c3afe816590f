package api

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/troupe/troupe"
)

func ownJob(job troupe.Job, allocs []troupe.Alloc) Job {
	spec := job.Job
	return Job{
		Job: job, Name: spec.Name, Type: spec.Type, Parent: spec.Parent,
		Periodic: spec.Periodic != nil, Parameterized: spec.Parameterized != nil, Groups: countGroups(job, allocs),
	}
}

func ownAlloc(a troupe.Alloc) Alloc {
	a.Placement.Job = a.Job.Key
	return Alloc{Alloc: a}
}

func listOwnJobs(c *call) error {
	jobs, err := c.jobs(c.query.Get("prefix"))
	if err != nil {
		return err
	}
	shown := make([]Job, len(jobs))
	for i, job := range jobs {
		allocs, err := c.allocsOf(job.Key)
		if err != nil {
			return err
		}
		shown[i] = ownJob(job, allocs)
	}
	return c.answer(shown)
}

func readOwnJob(c *call) error {
	job, err := c.job()
	if err != nil {
		return err
	}
	allocs, err := c.allocsOf(job.Key)
	if err != nil {
		return err
	}
	shown := ownJob(job, allocs)
	shown.Allocs = convert(allocs, ownAlloc)
	return c.answer(shown)
}

func listOwnAllocs(c *call) error {
	allocs, err := c.allocs(c.query.Get("prefix"))
	if err != nil {
		return err
	}
	if job := c.query.Get("job"); job != "" {
		allocs = slices.DeleteFunc(allocs, func(a troupe.Alloc) bool { return a.Job.Key.ID != job })
	}
	return c.answer(convert(allocs, ownAlloc))
}

func readOwnAlloc(c *call) error {
	alloc, err := c.alloc()
	if err != nil {
		return err
	}
	shown := ownAlloc(alloc)
	if shown.Checks, err = c.node.Checks(c.ctx, alloc.ID); err != nil {
		return err
	}
	return c.answer(shown)
}

func readHealth(c *call) error {
	health, err := c.node.Health(c.ctx)
	if err != nil {
		return err
	}
	status, shown := http.StatusOK, Health{OK: health.Store+health.Consul+health.Vault == "", Version: c.options.Version, Health: health}
	if !shown.OK {
		status = http.StatusServiceUnavailable
	}
	return c.answerWith(status, shown)
}

// streamEvents takes a job that does not exist, so that a client can listen before it submits.
func streamEvents(c *call) error {
	follow, job := c.flag("follow", true), c.query.Get("job")
	filter := troupe.EventFilter{Alloc: troupe.AllocID(c.query.Get("alloc")), Backlog: int(c.number("backlog"))}
	if c.namespace() != "*" {
		filter.Job = troupe.JobKey{Namespace: c.namespace(), ID: job}
	}
	subscription, err := c.node.Subscribe(c.ctx, filter)
	if err := cmp.Or(c.bad, err, c.takeStream()); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	if !follow {
		cancel() // A subscription still yields what has happened.
	}
	return c.stream("application/x-ndjson", "\n", func(s *stream) error {
		var missed uint64
		for {
			event, err := subscription.Next(ctx)
			if errors.Is(err, context.Canceled) {
				return nil
			} else if err != nil {
				return err
			}
			missed += event.Missed
			otherJob := job != "" && event.Job.ID != job
			otherNamespace := filter.Alloc == "" && event.Job.ID != "" && !c.covers(event.Job.Namespace)
			if otherJob || otherNamespace {
				continue
			}
			event.Missed, missed = missed, 0
			if err := s.send(event); err != nil {
				return err
			}
		}
	})
}
