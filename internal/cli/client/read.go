package client

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
)

// AllNamespaces stands for every namespace.
const AllNamespaces = "*"

// watchInterval is the pause between reads, so that a watch does not read a large job for every change.
const watchInterval = 20 * time.Millisecond

// In returns the query that names a namespace.
func In(namespace string) url.Values { return url.Values{"namespace": {namespace}} }

// JobPath returns a job's route, followed by rest. The job's namespace goes in the query.
func JobPath(job troupe.JobKey, rest string) string {
	return "/v1/job/" + url.PathEscape(job.ID) + rest
}

func setSince(query url.Values, since time.Time) {
	if !since.IsZero() {
		query.Set("since", since.UTC().Format(time.RFC3339Nano))
	}
}

// Health returns the problems of the agent itself.
func (c *Client) Health(ctx context.Context) (api.Health, error) {
	return Call[api.Health](ctx, c, http.MethodGet, api.PathHealth, nil, nil)
}

// Jobs lists jobs without their allocations.
func (c *Client) Jobs(ctx context.Context, namespace string) ([]api.Job, error) {
	return Call[[]api.Job](ctx, c, http.MethodGet, api.PathJobs, In(namespace), nil)
}

// Job returns a job with its allocations.
func (c *Client) Job(ctx context.Context, key troupe.JobKey) (api.Job, error) {
	return c.Watch(ctx, key, func(api.Job) bool { return true })
}

// Watch calls done with the job, now, after each change and at least every second, until it returns true.
// With an error, it returns the job as it was last seen.
func (c *Client) Watch(ctx context.Context, key troupe.JobKey, done func(api.Job) bool) (last api.Job, err error) {
	for query := In(key.Namespace); ; time.Sleep(watchInterval) {
		response, err := c.open(ctx, http.MethodGet, api.PathJob+url.PathEscape(key.ID), query, nil)
		if err != nil {
			return last, err
		}
		job, err := decode[api.Job](ctx, c, response)
		if err != nil {
			return last, err
		}
		if last = job; done(job) {
			return job, nil
		}
		query.Set("index", response.Header.Get("X-Nomad-Index"))
		query.Set("wait", "1s") // done may go by the clock too
	}
}

// Allocs lists allocations, oldest first.
func (c *Client) Allocs(ctx context.Context, namespace string) ([]api.Alloc, error) {
	return Call[[]api.Alloc](ctx, c, http.MethodGet, api.PathAllocs, In(namespace), nil)
}

// FromNow returns a filter for the events that are yet to come, which misses none however late it is used.
func (c *Client) FromNow(ctx context.Context) (troupe.EventFilter, error) {
	from := troupe.EventFilter{Backlog: troupe.AllEvents} // if there has been none
	err := c.Events(ctx, troupe.EventFilter{Job: troupe.JobKey{Namespace: AllNamespaces}, Backlog: 1}, false, func(e troupe.Event) {
		from = troupe.EventFilter{After: e.Seq, Epoch: e.Epoch}
	})
	return from, err
}

// Events calls each with the events that the filter chooses. Its job may have only a namespace.
func (c *Client) Events(ctx context.Context, filter troupe.EventFilter, follow bool, each func(troupe.Event)) error {
	query := url.Values{
		"namespace": {filter.Job.Namespace}, "job": {filter.Job.ID}, "alloc": {string(filter.Alloc)},
		"backlog": {strconv.Itoa(filter.Backlog)}, "follow": {strconv.FormatBool(follow)},
		"children": {strconv.FormatBool(filter.Children)}, "after": {strconv.FormatUint(filter.After, 10)}, "epoch": {filter.Epoch},
	}
	setSince(query, filter.Since)
	response, err := c.open(ctx, http.MethodGet, api.PathEvents, query, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	for events := json.NewDecoder(response.Body); ; {
		var event troupe.Event
		switch err := events.Decode(&event); {
		case err == nil:
			each(event)
		case !errors.Is(err, io.EOF):
			return c.cutShort(ctx, c.unreachable(ctx, err))
		case follow:
			return c.cutShort(ctx, errorWithKind(ErrNoAgent, "the agent at %s has stopped", c.where))
		default:
			return nil
		}
	}
}
