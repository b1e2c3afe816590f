package api

import (
	"cmp"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
)

func (c *call) stopOptions() troupe.StopOptions {
	return troupe.StopOptions{NoDelay: c.flag("no_shutdown_delay", false), Force: c.flag("force", false), Purge: c.flag("purge", false)}
}

func stopJob(c *call) error {
	options, before := c.stopOptions(), c.node.Index()
	job, err := c.job()
	if err := cmp.Or(c.bad, err); err != nil {
		return err
	}
	if err := c.node.StopJob(c.ctx, job.Key, options); err != nil {
		return err
	}
	answer := nomad.JobDeregisterResponse{JobModifyIndex: versionIndex(job.Versions[0])}
	if !launcher(job.Job) {
		job.Unplaced = nil
		eval := c.evaluate(job, "job-deregister", "", before)
		answer.EvalID, answer.EvalCreateIndex = eval.ID, eval.CreateIndex
	}
	return c.answer(answer)
}

func revertJob(c *call) error {
	var request struct{ JobVersion, EnforcePriorVersion *int }
	job, err := c.job()
	switch err := cmp.Or(c.decode(&request), err); {
	case err != nil:
		return err
	case request.JobVersion == nil:
		return badRequest("the request has no JobVersion to revert to")
	}
	before := c.node.Index()
	var receipt troupe.Receipt
	if request.EnforcePriorVersion != nil {
		receipt, err = c.node.RevertFrom(c.ctx, job.Key, *request.EnforcePriorVersion, *request.JobVersion)
	} else {
		receipt, err = c.node.Revert(c.ctx, job.Key, *request.JobVersion)
	}
	if err != nil {
		return err
	}
	return c.answerReceipt(receipt, before)
}

// evaluateJob has nothing to place, as a job is placed as soon as it can be. It can retry what has failed.
func evaluateJob(c *call) error {
	var request nomad.JobEvaluateRequest
	job, err := c.job()
	switch err := cmp.Or(c.decode(&request), err); {
	case err != nil:
		return err
	case launcher(job.Job):
		return badRequest("job %q only launches children, and has nothing to evaluate", job.Key)
	}
	before := c.node.Index()
	if request.EvalOptions.ForceReschedule {
		if err := c.node.Reschedule(c.ctx, job.Key); err != nil {
			return err
		}
	}
	eval := c.evaluate(c.jobAfter(job.Key), "job-register", "", before)
	return c.answer(nomad.JobRegisterResponse{EvalID: eval.ID, EvalCreateIndex: eval.CreateIndex, JobModifyIndex: versionIndex(job.Versions[0])})
}

func dispatchJob(c *call) error {
	var request nomad.JobDispatchRequest
	job, err := c.job()
	switch err := cmp.Or(c.decode(&request), err); {
	case err != nil:
		return err
	case job.Job.Parameterized == nil:
		return badRequest("job %q is not parameterized", job.Key)
	case request.IdPrefixTemplate != "":
		return badRequest("Troupe does not support a prefix in the id of a dispatched job; leave it out")
	case c.query.Get("idempotency_token") != "":
		return badRequest("Troupe does not support idempotency tokens; leave it out")
	}
	return c.launch(job, request.Meta, request.Payload, "job-register")
}

func forcePeriodic(c *call) error {
	job, err := c.job()
	switch {
	case err != nil:
		return err
	case job.Job.Periodic == nil || job.Job.Parameterized != nil:
		return badRequest("job %q is not periodic", job.Key)
	}
	return c.launch(job, nil, nil, "periodic-job")
}

func (c *call) launch(parent troupe.Job, meta map[string]string, payload []byte, trigger string) error {
	before := c.node.Index()
	receipt, err := c.node.Dispatch(c.ctx, parent.Key, meta, payload)
	if err != nil {
		return err
	}
	child := c.jobAfter(receipt.Job)
	eval := c.evaluate(child, trigger, receipt.Deployment, before)
	return c.answer(nomad.JobDispatchResponse{
		DispatchedJobID: child.Key.ID, JobCreateIndex: child.CreateIndex, EvalID: eval.ID, EvalCreateIndex: eval.CreateIndex,
	})
}

func stopAlloc(c *call) error {
	options, before := c.stopOptions(), c.node.Index()
	alloc, err := c.alloc()
	if err := cmp.Or(c.bad, err); err != nil {
		return err
	}
	if err := c.node.StopAlloc(c.ctx, alloc.ID, options); err != nil {
		return err
	}
	eval := c.evaluate(c.jobAfter(alloc.Job.Key), "alloc-stop", "", before)
	return c.answer(nomad.AllocStopResponse{EvalID: eval.ID})
}

func restartAlloc(c *call) error {
	var request nomad.AllocationRestartRequest
	inTurn := c.flag("in_turn", false)
	if err := cmp.Or(c.bad, c.decode(&request)); err != nil {
		return err
	}
	if err := c.node.Restart(c.ctx, troupe.AllocID(c.name), troupe.RestartOptions{Task: request.TaskName, All: request.AllTasks, InTurn: inTurn}); err != nil {
		return err
	}
	return c.answer(struct{}{})
}

func signalAlloc(c *call) error {
	var request nomad.AllocSignalRequest
	if err := c.decode(&request); err != nil {
		return err
	}
	if err := c.node.Signal(c.ctx, troupe.TaskRef{Alloc: troupe.AllocID(c.name), Name: request.Task}, request.Signal); err != nil {
		return err
	}
	return c.answer(struct{}{})
}
