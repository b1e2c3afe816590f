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

// waitForIndex implements a blocking query: it waits until index is above the request's or its wait
// has passed, and sets Nomad's headers. What the handler then reads is at least that new.
func (c *call) waitForIndex(index func(*call) uint64) error {
	after := uint64(c.intParam("index"))
	wait, err := time.ParseDuration(cmp.Or(c.query.Get("wait"), "0"))
	if err != nil || wait < 0 {
		c.badParam("wait", "a duration such as 30s")
	}
	if c.err != nil {
		return c.err
	}
	seen, current := c.node.Index(), index(c)
	if after > 0 && current <= after {
		if err := c.acquireStream(); err != nil {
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

// timeParam reads a time, or a duration before now. It is zero if the parameter is absent.
func (c *call) timeParam(name string) time.Time {
	text := c.query.Get(name)
	if ago, err := time.ParseDuration(text); err == nil && ago >= 0 {
		return time.Now().Add(-ago)
	}
	at, err := time.Parse(time.RFC3339, text)
	if err != nil && text != "" {
		c.badParam(name, "a time such as 2006-01-02T15:04:05Z, or a duration such as 10m")
	}
	return at
}

// nodeIndex moves with every change. Lists use it, since a deleted item has no index of its own.
func nodeIndex(c *call) uint64 { return c.node.Index() }

func jobIndex(c *call) uint64 {
	job, _ := pathJob(c)
	return cmp.Or(job.ModifyIndex, c.node.Index())
}

func allocIndex(c *call) uint64 {
	alloc, _ := pathAlloc(c)
	return cmp.Or(alloc.ModifyIndex, c.node.Index())
}

func deploymentIndex(c *call) uint64 {
	deployment, _ := pathDeployment(c)
	return cmp.Or(deployment.ModifyIndex, c.node.Index())
}

// pathJob finds the job that the path names. The namespace "*" stands for the only one that has it.
func pathJob(c *call) (troupe.Job, error) {
	id := c.name
	if c.namespace() != "*" {
		return c.node.Job(c.ctx, troupe.JobKey{Namespace: c.namespace(), ID: id})
	}
	jobs := slices.DeleteFunc(c.allJobs(), func(j troupe.Job) bool { return j.Key.ID != id })
	switch {
	case len(jobs) == 0:
		return troupe.Job{}, cmp.Or(c.err, notFound("job %q not found in any namespace", id))
	case len(jobs) > 1:
		return troupe.Job{}, badRequest("job %q is in the namespaces %q; name one", id, mapSlice(jobs, func(j troupe.Job) string { return j.Key.Namespace }))
	}
	return jobs[0], nil
}

func (c *call) allJobs() []troupe.Job {
	jobs, err := c.node.Jobs(c.ctx)
	c.fail(err)
	return jobs
}

// jobs lists the jobs of the request's namespace whose ids have a prefix.
func (c *call) jobs(prefix string) []troupe.Job {
	return slices.DeleteFunc(c.allJobs(), func(j troupe.Job) bool {
		return !c.inNamespace(j.Key.Namespace) || !strings.HasPrefix(j.Key.ID, prefix)
	})
}

// pathAlloc finds the allocation that the path names. Ids are unique across namespaces.
func pathAlloc(c *call) (troupe.Alloc, error) { return c.node.Alloc(c.ctx, troupe.AllocID(c.name)) }

// pathTask finds the task that the parameter task names, or else the allocation's only one.
func pathTask(c *call) (troupe.Task, error) {
	return c.node.Task(c.ctx, troupe.TaskRef{Alloc: troupe.AllocID(c.name), Name: c.query.Get("task")})
}

func pathDeployment(c *call) (troupe.Deployment, error) { return c.node.Deployment(c.ctx, c.name) }

// allocs lists the allocations of the request's namespace whose ids have a prefix.
func (c *call) allocs(prefix string) []troupe.Alloc {
	allocs, err := c.node.Allocs(c.ctx, troupe.AllocFilter{Prefix: prefix})
	c.fail(err)
	return slices.DeleteFunc(allocs, func(a troupe.Alloc) bool { return !c.inNamespace(a.Job.Key.Namespace) })
}

// allocsOf lists the allocations of a job or, for the zero key, of all jobs.
func (c *call) allocsOf(job troupe.JobKey) []troupe.Alloc {
	allocs, err := c.node.Allocs(c.ctx, troupe.AllocFilter{Job: job})
	c.fail(err)
	return allocs
}

// paginate applies per_page, next_token and reverse. A page is a range of keys, so it is
// found even if its first item has gone.
func paginate[T any](c *call, items []T, key func(T) string) []T {
	size, from, reverse := int(c.intParam("per_page")), c.query.Get("next_token"), c.boolParam("reverse", false)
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
