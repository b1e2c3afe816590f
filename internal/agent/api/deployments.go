package api

import (
	"cmp"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/messages"
)

// deploymentsOf lists a job's deployments, the latest first.
func (c *call) deploymentsOf(job troupe.Job) []*nomad.Deployment {
	allocs := c.allocsOf(job.Key)
	deployments := make([]*nomad.Deployment, len(job.Deployments))
	for i, d := range job.Deployments {
		deployments[i] = nomadDeployment(job, d, allocs)
		// Clients sort by CreateIndex, and the node has one only for the whole job.
		deployments[i].CreateIndex = job.CreateIndex + uint64(d.Version)
	}
	return deployments
}

func nomadDeployment(job troupe.Job, d messages.Deployment, allocs []troupe.Alloc) *nomad.Deployment {
	shown := &nomad.Deployment{
		ID: d.ID, Namespace: job.Key.Namespace, JobID: job.Key.ID, JobVersion: uint64(d.Version), JobCreateIndex: job.CreateIndex,
		Status: string(d.State), StatusDescription: d.Description, TaskGroups: map[string]*nomad.DeploymentState{},
		ModifyIndex: job.ModifyIndex, ModifyTime: int64(job.ModifiedAt),
	}
	for _, version := range job.Versions {
		if version.Number == d.Version {
			shown.JobModifyIndex, shown.JobSpecModifyIndex = versionIndex(version), versionIndex(version)
			shown.CreateTime = int64(version.SubmittedAt)
		}
	}
	spec := specOf(job, d.Version, allocs)
	for _, g := range d.Groups {
		state := &nomad.DeploymentState{
			DesiredTotal: g.Desired, DesiredCanaries: g.Canaries, Promoted: g.Promoted, RequireProgressBy: g.ProgressBy.Std(),
			PlacedAllocs: g.Placed, HealthyAllocs: g.Healthy, UnhealthyAllocs: g.Unhealthy,
		}
		if spec != nil {
			update := spec.Group(g.Group).Update
			state.AutoRevert, state.ProgressDeadline = update.AutoRevert, update.ProgressDeadline
		}
		shown.TaskGroups[g.Group] = state
	}
	for _, alloc := range allocs {
		if state := shown.TaskGroups[alloc.Group]; state != nil && alloc.Canary && alloc.Deployment == d.ID {
			state.PlacedCanaries = append(state.PlacedCanaries, string(alloc.ID))
		}
	}
	return shown
}

// specOf returns the spec of a version, if that is current or an allocation still has it.
func specOf(job troupe.Job, version int, allocs []troupe.Alloc) *messages.Job {
	if version == job.Versions[0].Number {
		return job.Job
	}
	if i := slices.IndexFunc(allocs, func(a troupe.Alloc) bool { return a.Version == version }); i >= 0 {
		return allocs[i].Job
	}
	return nil
}

func listDeployments(c *call) error {
	all, prefix := []*nomad.Deployment{}, c.query.Get("prefix")
	for _, job := range c.jobs("") {
		all = append(all, slices.DeleteFunc(c.deploymentsOf(job), func(d *nomad.Deployment) bool { return !strings.HasPrefix(d.ID, prefix) })...)
	}
	return c.respond(paginate(c, filtered(c, all), func(d *nomad.Deployment) string { return d.ID }))
}

func listJobDeployments(c *call, job troupe.Job) error {
	return c.respond(filtered(c, c.deploymentsOf(job)))
}

func latestDeployment(c *call, job troupe.Job) error {
	return c.respond(cmp.Or(c.deploymentsOf(job)...))
}

func readDeployment(c *call, found troupe.Deployment) error {
	for _, deployment := range c.deploymentsOf(c.jobAfter(found.Job)) {
		if deployment.ID == found.ID {
			return c.respond(deployment)
		}
	}
	return cmp.Or(c.err, notFound("deployment %q not found", found.ID))
}

func listDeploymentAllocs(c *call, deployment troupe.Deployment) error {
	return c.respondAllocs(slices.DeleteFunc(c.allocsOf(deployment.Job), func(a troupe.Alloc) bool { return a.Deployment != deployment.ID }))
}

func promoteDeployment(c *call, request nomad.DeploymentPromoteRequest, deployment troupe.Deployment) error {
	if request.All == (len(request.Groups) > 0) {
		return badRequest("a promotion needs either All or some Groups")
	}
	return c.respondUpdated(deployment, c.node.PromoteByID(c.ctx, c.name, request.Groups...))
}

func failDeployment(c *call, _ struct{}, deployment troupe.Deployment) error {
	return c.respondUpdated(deployment, c.node.FailDeploymentByID(c.ctx, c.name))
}

func setAllocHealth(c *call, request struct{ HealthyAllocationIDs, UnhealthyAllocationIDs []troupe.AllocID }, deployment troupe.Deployment) error {
	if len(request.HealthyAllocationIDs)+len(request.UnhealthyAllocationIDs) == 0 {
		return badRequest("the request has neither HealthyAllocationIDs nor UnhealthyAllocationIDs")
	}
	return c.respondUpdated(deployment, c.node.SetHealthByID(c.ctx, c.name, request.HealthyAllocationIDs, request.UnhealthyAllocationIDs))
}

// respondUpdated answers a command on a deployment with an evaluation, unless it has failed.
func (c *call) respondUpdated(deployment troupe.Deployment, err error) error {
	if err != nil {
		return err
	}

	// Nomad's CLI monitors the evaluation's deployment next. Given a failed one, it would
	// report that the command had failed.
	job, monitor := c.jobAfter(deployment.Job), ""
	response := nomad.DeploymentUpdateResponse{DeploymentModifyIndex: job.ModifyIndex}
	if len(job.Deployments) > 0 && job.Deployments[0].State != messages.DeploymentFailed {
		monitor = job.Deployments[0].ID
	}
	if len(job.Versions) > 0 && job.Versions[0].Number != deployment.Version {
		for _, version := range job.Versions[1:] {
			if version.Stable && version.Spec == job.Versions[0].Spec {
				response.RevertedJobVersion = new(uint64(version.Number))
				break
			}
		}
	}
	response.EvalID, response.EvalCreateIndex = c.recordEval(job, "deployment-watcher", monitor)
	return c.respond(response)
}
