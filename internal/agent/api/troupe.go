package api

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/job/waits"
)

// Describe returns a job with the counts of its groups, and its allocations.
func Describe(job troupe.Job, allocs []troupe.Alloc) Job {
	spec := job.Job
	described := Job{
		Job: job, Name: spec.Name, Type: spec.Type, Parent: spec.Parent, Periodic: spec.Periodic != nil, Parameterized: spec.Parameterized != nil,
		Groups: countGroups(job, allocs), Allocs: mapSlice(allocs, troupeAlloc), WaitsFor: waits.Services(spec),
	}
	described.BuiltinServices, described.ConsulServices = waits.Offered(spec)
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
	return Alloc{Alloc: a, Checks: a.Checks()}
}

func listTroupeJobs(c *call) error {
	return c.respond(filtered(c, mapSlice(c.jobs(c.query.Get("prefix")), func(job troupe.Job) Job {
		shown := c.troupeJob(job)
		shown.Allocs = nil
		return shown
	})))
}

func readTroupeJob(c *call, job troupe.Job) error { return c.respond(c.troupeJob(job)) }

func listTroupeAllocs(c *call) error {
	allocs := c.allocs(c.query.Get("prefix"))
	if job := c.query.Get("job"); job != "" {
		allocs = slices.DeleteFunc(allocs, func(a troupe.Alloc) bool { return a.Job.Key.ID != job })
	}
	return c.respond(filtered(c, mapSlice(allocs, troupeAlloc)))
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
	follow := c.boolParam("follow", true)
	filter := troupe.EventFilter{
		Job: troupe.JobKey{Namespace: c.namespace(), ID: c.query.Get("job")}, Children: c.boolParam("children", false), Alloc: troupe.AllocID(c.query.Get("alloc")),
		Backlog: int(c.intParam("backlog")), Since: c.timeParam("since"), After: uint64(c.intParam("after")), Epoch: c.query.Get("epoch"),
	}
	if c.namespace() != "*" && filter.Alloc == "" {
		filter.Namespace = c.namespace()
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
		for {
			event, err := subscription.Next(ctx)
			if errors.Is(err, context.Canceled) {
				return nil
			} else if err != nil {
				return err
			}
			if err := s.send(event); err != nil {
				return err
			}
		}
	})
}
