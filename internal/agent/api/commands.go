package api

import (
	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
)

func stopOptions(c *call) (troupe.StopOptions, error) {
	options := troupe.StopOptions{NoDelay: c.boolParam("no_shutdown_delay", false), Force: c.boolParam("force", false), Purge: c.boolParam("purge", false)}
	return options, c.err
}

func stopJob(c *call, options troupe.StopOptions, job troupe.Job) error {
	if err := c.node.StopJob(c.ctx, job.Key, options); err != nil {
		return err
	}
	response := nomad.JobDeregisterResponse{JobModifyIndex: versionIndex(job.Versions[0])}
	if !job.Job.Launches() {
		job.Unplaced = nil
		response.EvalID, response.EvalCreateIndex = c.recordEval(job, "job-deregister", "")
	}
	return c.respond(response)
}

func revertJob(c *call, request struct{ JobVersion, EnforcePriorVersion *int }, job troupe.Job) error {
	if request.JobVersion == nil {
		return badRequest("the request has no JobVersion to revert to")
	}
	if request.EnforcePriorVersion != nil {
		return c.respondRegistered(c.node.RevertFrom(c.ctx, job.Key, *request.EnforcePriorVersion, *request.JobVersion))
	}
	return c.respondRegistered(c.node.Revert(c.ctx, job.Key, *request.JobVersion))
}

// evaluateJob has nothing to place, as a job is placed as soon as it can be.
// With ForceReschedule it replaces failed allocations.
func evaluateJob(c *call, request nomad.JobEvaluateRequest, job troupe.Job) error {
	if job.Job.Launches() {
		return badRequest("job %q only launches children, and has nothing to evaluate", job.Key)
	}
	if request.EvalOptions.ForceReschedule {
		if err := c.node.Reschedule(c.ctx, job.Key); err != nil {
			return err
		}
	}
	evalID, evalIndex := c.recordEval(c.jobAfter(job.Key), "job-register", "")
	return c.respond(nomad.JobRegisterResponse{EvalID: evalID, EvalCreateIndex: evalIndex, JobModifyIndex: versionIndex(job.Versions[0])})
}

func dispatchJob(c *call, request nomad.JobDispatchRequest, job troupe.Job) error {
	switch {
	case job.Job.Parameterized == nil:
		return badRequest("job %q is not parameterized", job.Key)
	case request.IdPrefixTemplate != "":
		return badRequest("Troupe does not support a prefix in the id of a dispatched job; leave it out")
	case c.query.Get("idempotency_token") != "":
		return badRequest("Troupe does not support idempotency tokens; leave it out")
	}
	return c.launch(job, request.Meta, request.Payload, "job-register")
}

func forcePeriodic(c *call, job troupe.Job) error {
	if job.Job.Periodic == nil || job.Job.Parameterized != nil {
		return badRequest("job %q is not periodic", job.Key)
	}
	return c.launch(job, nil, nil, "periodic-job")
}

func (c *call) launch(parent troupe.Job, meta map[string]string, payload []byte, trigger string) error {
	receipt, err := c.node.Dispatch(c.ctx, parent.Key, meta, payload)
	if err != nil {
		return err
	}
	child := c.jobAfter(receipt.Job)
	evalID, evalIndex := c.recordEval(child, trigger, receipt.Deployment)
	return c.respond(nomad.JobDispatchResponse{
		DispatchedJobID: child.Key.ID, JobCreateIndex: child.CreateIndex, EvalID: evalID, EvalCreateIndex: evalIndex,
	})
}

func stopAlloc(c *call, options troupe.StopOptions, alloc troupe.Alloc) error {
	if err := c.node.StopAlloc(c.ctx, alloc.ID, options); err != nil {
		return err
	}
	evalID, _ := c.recordEval(c.jobAfter(alloc.Job.Key), "alloc-stop", "")
	return c.respond(nomad.AllocStopResponse{EvalID: evalID})
}

func restartAlloc(c *call, request nomad.AllocationRestartRequest) error {
	inTurn := c.boolParam("in_turn", false)
	if c.err != nil {
		return c.err
	}
	err := c.node.Restart(c.ctx, troupe.AllocID(c.name), troupe.RestartOptions{Task: request.TaskName, All: request.AllTasks, InTurn: inTurn})
	return c.respondOrFail(struct{}{}, err)
}

func signalAlloc(c *call, request nomad.AllocSignalRequest) error {
	err := c.node.Signal(c.ctx, troupe.TaskRef{Alloc: troupe.AllocID(c.name), Name: request.Task}, request.Signal)
	return c.respondOrFail(struct{}{}, err)
}
