package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
)

type withJob struct{ Job *nomad.Job }

// Submit runs a job, or a new version of it.
func (c *Client) Submit(ctx context.Context, job *nomad.Job) (api.Registered, error) {
	return call[api.Registered](ctx, c, http.MethodPut, "/v1/jobs", nil, withJob{job})
}

// Preview renders a job's templates.
func (c *Client) Preview(ctx context.Context, job *nomad.Job) ([]troupe.Preview, error) {
	return call[[]troupe.Preview](ctx, c, http.MethodPut, api.PathPreview, nil, withJob{job})
}

// Revert submits an earlier version of a job again.
func (c *Client) Revert(ctx context.Context, job troupe.JobKey, version int) (api.Registered, error) {
	return call[api.Registered](ctx, c, http.MethodPut, jobPath(job, "/revert"), namespaceQuery(job.Namespace), struct{ JobVersion int }{version})
}

// Promote ends a deployment's canary phase, for some groups or for all.
func (c *Client) Promote(ctx context.Context, deployment string, groups []string) error {
	return c.do(ctx, http.MethodPut, "/v1/deployment/promote/"+deployment, nil, nomad.DeploymentPromoteRequest{All: len(groups) == 0, Groups: groups})
}

// Dispatch launches a child of a parameterized job.
func (c *Client) Dispatch(ctx context.Context, job troupe.JobKey, meta map[string]string, payload []byte) (troupe.JobKey, error) {
	return c.launch(ctx, job, "/dispatch", nomad.JobDispatchRequest{Meta: meta, Payload: payload})
}

// Launch launches a child of a periodic job ahead of its schedule.
func (c *Client) Launch(ctx context.Context, job troupe.JobKey) (troupe.JobKey, error) {
	return c.launch(ctx, job, "/periodic/force", nil)
}

func (c *Client) launch(ctx context.Context, job troupe.JobKey, route string, body any) (troupe.JobKey, error) {
	response, err := call[nomad.JobDispatchResponse](ctx, c, http.MethodPut, jobPath(job, route), namespaceQuery(job.Namespace), body)
	return troupe.JobKey{Namespace: job.Namespace, ID: response.DispatchedJobID}, err
}

func stopQuery(namespace string, options troupe.StopOptions) url.Values {
	return url.Values{
		"namespace": {namespace}, "purge": {strconv.FormatBool(options.Purge)},
		"force": {strconv.FormatBool(options.Force)}, "no_shutdown_delay": {strconv.FormatBool(options.NoDelay)},
	}
}

// StopJob returns once the agent has saved the request, before the tasks have ended.
func (c *Client) StopJob(ctx context.Context, job troupe.JobKey, options troupe.StopOptions) error {
	return c.do(ctx, http.MethodDelete, jobPath(job, ""), stopQuery(job.Namespace, options), nil)
}

// StopAlloc returns once the agent has saved the request, before the tasks have ended.
func (c *Client) StopAlloc(ctx context.Context, id troupe.AllocID, options troupe.StopOptions) error {
	return c.do(ctx, http.MethodPut, "/v1/allocation/"+string(id)+"/stop", stopQuery(AllNamespaces, options), nil)
}

// Restart restarts tasks of an allocation.
func (c *Client) Restart(ctx context.Context, id troupe.AllocID, options troupe.RestartOptions) error {
	query := url.Values{"in_turn": {strconv.FormatBool(options.InTurn)}}
	return c.do(ctx, http.MethodPut, "/v1/client/allocation/"+string(id)+"/restart", query, nomad.AllocationRestartRequest{TaskName: options.Task, AllTasks: options.All})
}

// Signal signals a task or, if it has no name, all that run in the allocation.
func (c *Client) Signal(ctx context.Context, task troupe.TaskRef, signal string) error {
	return c.do(ctx, http.MethodPut, "/v1/client/allocation/"+string(task.Alloc)+"/signal", nil, nomad.AllocSignalRequest{Task: task.Name, Signal: signal})
}
