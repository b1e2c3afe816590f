package api

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/troupe/troupe"
)

// Describe returns a job with the counts of its groups, and its allocations.
func Describe(job troupe.Job, allocs []troupe.Alloc) Job {
	spec := job.Job
	described := Job{
		Job: job, Name: spec.Name, Type: spec.Type, Parent: spec.Parent, Periodic: spec.Periodic != nil, Parameterized: spec.Parameterized != nil,
		Groups: countGroups(job, allocs), Allocs: mapSlice(allocs, troupeAlloc),
	}
	for _, a := range described.Allocs {
		for _, check := range a.Checks {
			if check.Failing() {
				described.Failing = append(described.Failing, FailingCheck{a.ID, a.Group, a.Index, check})
			}
		}
	}
	return described
}

func (c *call) troupeJob(job troupe.Job) Job { return Describe(job, c.allocsOf(job.Key)) }

func troupeAlloc(a troupe.Alloc) Alloc {
	a.Placement.Job = a.Job.Key
	return Alloc{Alloc: a, HealthNow: a.HealthNow(), Checks: a.Checks()}
}

func listTroupeJobs(c *call) error {
	return c.respond(mapSlice(c.jobs(c.query.Get("prefix")), func(job troupe.Job) Job {
		shown := c.troupeJob(job)
		shown.Allocs = nil
		return shown
	}))
}

func readTroupeJob(c *call, job troupe.Job) error { return c.respond(c.troupeJob(job)) }

func listTroupeAllocs(c *call) error {
	allocs := c.allocs(c.query.Get("prefix"))
	if job := c.query.Get("job"); job != "" {
		allocs = slices.DeleteFunc(allocs, func(a troupe.Alloc) bool { return a.Job.Key.ID != job })
	}
	return c.respond(mapSlice(allocs, troupeAlloc))
}

func readTroupeAlloc(c *call, alloc troupe.Alloc) (err error) {
	shown := troupeAlloc(alloc)
	shown.Checks, err = c.node.Checks(c.ctx, alloc.ID)
	return c.respondOrFail(shown, err)
}

func readHealth(c *call) error {
	health, err := c.node.Health(c.ctx)
	c.fail(err)
	status, shown := http.StatusOK, Health{OK: health.Store+health.Consul+health.Vault+health.Cluster == "" && len(health.Drivers) == 0, Version: c.options.Version, Health: health}
	if !shown.OK {
		status = http.StatusServiceUnavailable
	}
	return c.respondWithStatus(status, shown)
}

// streamEvents accepts a job that does not exist, so that a client can listen before it submits.
func streamEvents(c *call) error {
	follow, job := c.boolParam("follow", true), c.query.Get("job")
	filter := troupe.EventFilter{
		Alloc: troupe.AllocID(c.query.Get("alloc")), Backlog: int(c.intParam("backlog")), After: uint64(c.intParam("after")), Epoch: c.query.Get("epoch"),
		Since: c.timeParam("since"),
	}
	if c.namespace() != "*" {
		filter.Job = troupe.JobKey{Namespace: c.namespace(), ID: job}
	}
	subscription, err := c.node.Subscribe(c.ctx, filter)
	if err := cmp.Or(c.err, err, c.acquireStream()); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	if !follow {
		cancel() // A cancelled subscription still yields its backlog.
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
			otherNamespace := filter.Alloc == "" && event.Job.ID != "" && !c.inNamespace(event.Job.Namespace)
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
