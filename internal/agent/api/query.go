package api

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe"
)

const (
	defaultWait = 5 * time.Minute
	maxWait     = 10 * time.Minute
)

// block waits until index is above the request's, or until its wait has passed, and
// sets the headers of a read. What the handler then reads is at least that new.
func (c *call) block(index func(*call) uint64) error {
	after := uint64(c.number("index"))
	wait, err := time.ParseDuration(cmp.Or(c.query.Get("wait"), "0"))
	if err != nil || wait < 0 {
		c.badParameter("wait", "a duration such as 30s")
	}
	if c.bad != nil {
		return c.bad
	}
	seen, current := c.node.Index(), index(c)
	if after > 0 && current <= after {
		if err := c.takeStream(); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(c.ctx, min(cmp.Or(wait, defaultWait), maxWait))
		defer cancel()
		for ; current <= after; current = index(c) {
			if seen, err = c.node.WaitIndex(ctx, seen); errors.Is(err, context.DeadlineExceeded) {
				break
			} else if err != nil {
				return err
			}
		}
	}
	c.setIndex(max(current, 1))
	c.w.Header().Set("X-Nomad-KnownLeader", "true")
	c.w.Header().Set("X-Nomad-LastContact", "0")
	return nil
}

// nodeIndex moves with every change. Lists use it, since what has left them has no index.
func nodeIndex(c *call) uint64 { return c.node.Index() }

func jobIndex(c *call) uint64 {
	job, _ := c.job()
	return cmp.Or(job.ModifyIndex, c.node.Index())
}

func allocIndex(c *call) uint64 {
	alloc, _ := c.alloc()
	return cmp.Or(alloc.ModifyIndex, c.node.Index())
}

func deploymentIndex(c *call) uint64 {
	deployment, _ := c.node.Deployment(c.ctx, c.name)
	return cmp.Or(deployment.ModifyIndex, c.node.Index())
}

// job finds the job that the path names.
func (c *call) job() (troupe.Job, error) { return c.findJob(c.name) }

// findJob takes the namespace "*" for the only one that has such a job.
func (c *call) findJob(id string) (troupe.Job, error) {
	if c.namespace() != "*" {
		return c.node.Job(c.ctx, troupe.JobKey{Namespace: c.namespace(), ID: id})
	}
	jobs, err := c.node.Jobs(c.ctx)
	jobs = slices.DeleteFunc(jobs, func(j troupe.Job) bool { return j.Key.ID != id })
	switch {
	case err != nil:
		return troupe.Job{}, err
	case len(jobs) == 0:
		return troupe.Job{}, notFound("job %q not found in any namespace", id)
	case len(jobs) > 1:
		return troupe.Job{}, badRequest("job %q is in the namespaces %q; name one", id, convert(jobs, func(j troupe.Job) string { return j.Key.Namespace }))
	}
	return jobs[0], nil
}

// jobs lists the jobs of the request's namespace whose ids have a prefix.
func (c *call) jobs(prefix string) ([]troupe.Job, error) {
	jobs, err := c.node.Jobs(c.ctx)
	return slices.DeleteFunc(jobs, func(j troupe.Job) bool {
		return !c.covers(j.Key.Namespace) || !strings.HasPrefix(j.Key.ID, prefix)
	}), err
}

// alloc finds the allocation that the path names. Ids are unique across namespaces.
func (c *call) alloc() (troupe.Alloc, error) { return c.node.Alloc(c.ctx, troupe.AllocID(c.name)) }

// allocs lists the allocations of the request's namespace whose ids have a prefix.
func (c *call) allocs(prefix string) ([]troupe.Alloc, error) {
	allocs, err := c.node.Allocs(c.ctx, troupe.AllocFilter{Prefix: prefix})
	return slices.DeleteFunc(allocs, func(a troupe.Alloc) bool { return !c.covers(a.Job.Key.Namespace) }), err
}

func (c *call) allocsOf(job troupe.JobKey) ([]troupe.Alloc, error) {
	return c.node.Allocs(c.ctx, troupe.AllocFilter{Job: job})
}

// page applies per_page, next_token and reverse. A page is a range of keys, so it is
// found even if its first item has gone. A filter that the handler has not taken is refused.
func page[T any](c *call, items []T, key func(T) string) []T {
	if filter := c.query.Get("filter"); filter != "" {
		c.bad = cmp.Or(c.bad, badRequest("Troupe cannot evaluate the filter %.200q; use prefix, or filter the answer", filter))
	}
	size, from, reverse := int(c.number("per_page")), c.query.Get("next_token"), c.flag("reverse", false)
	order := strings.Compare
	if reverse {
		slices.Reverse(items)
		order = func(a, b string) int { return strings.Compare(b, a) }
	}
	if size == 0 && from == "" {
		return items
	}
	slices.SortFunc(items, func(a, b T) int { return order(key(a), key(b)) })
	if from != "" {
		first, _ := slices.BinarySearchFunc(items, from, func(item T, from string) int { return order(key(item), from) })
		items = items[first:]
	}
	if size > 0 && len(items) > size {
		c.w.Header().Set("X-Nomad-NextToken", key(items[size]))
		items = items[:size]
	}
	return items
}
