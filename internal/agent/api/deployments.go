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
func (c *call) deploymentsOf(job troupe.Job) ([]*nomad.Deployment, error) {
	allocs, err := c.allocsOf(job.Key)
	deployments := make([]*nomad.Deployment, len(job.Deployments))
	for i, d := range job.Deployments {
		deployments[i] = nomadDeployment(job, d, allocs)
		// Clients sort by CreateIndex, and the node has one only for the whole job.
		deployments[i].CreateIndex = job.CreateIndex + uint64(d.Version)
	}
	return deployments, err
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

// specOf finds a version that is current or that an allocation has.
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
	jobs, err := c.jobs("")
	if err != nil {
		return err
	}
	all, prefix := []*nomad.Deployment{}, c.query.Get("prefix")
	for _, job := range jobs {
		deployments, err := c.deploymentsOf(job)
		if err != nil {
			return err
		}
		all = append(all, slices.DeleteFunc(deployments, func(d *nomad.Deployment) bool { return !strings.HasPrefix(d.ID, prefix) })...)
	}
	return c.answer(page(c, all, func(d *nomad.Deployment) string { return d.ID }))
}

func (c *call) jobDeployments() ([]*nomad.Deployment, error) {
	job, err := c.job()
	if err != nil {
		return nil, err
	}
	return c.deploymentsOf(job)
}

func listJobDeployments(c *call) error {
	deployments, err := c.jobDeployments()
	if err != nil {
		return err
	}
	return c.answer(deployments)
}

func latestDeployment(c *call) error {
	deployments, err := c.jobDeployments()
	if err != nil {
		return err
	}
	return c.answer(cmp.Or(deployments...))
}

func readDeployment(c *call) error {
	found, err := c.node.Deployment(c.ctx, c.name)
	if err != nil {
		return err
	}
	deployments, err := c.deploymentsOf(c.jobAfter(found.Job))
	if err != nil {
		return err
	}
	for _, deployment := range deployments {
		if deployment.ID == found.ID {
			return c.answer(deployment)
		}
	}
	return notFound("deployment %q not found", found.ID)
}

func listDeploymentAllocs(c *call) error {
	deployment, err := c.node.Deployment(c.ctx, c.name)
	if err != nil {
		return err
	}
	allocs, err := c.allocsOf(deployment.Job)
	if err != nil {
		return err
	}
	return c.answerAllocs(slices.DeleteFunc(allocs, func(a troupe.Alloc) bool { return a.Deployment != deployment.ID }))
}

func promoteDeployment(c *call) error {
	var request nomad.DeploymentPromoteRequest
	return c.steer(&request, func() error {
		if request.All == (len(request.Groups) > 0) {
			return badRequest("a promotion needs either All or some Groups")
		}
		return c.node.PromoteByID(c.ctx, c.name, request.Groups...)
	})
}

func failDeployment(c *call) error {
	return c.steer(&struct{}{}, func() error { return c.node.FailDeploymentByID(c.ctx, c.name) })
}

func setAllocHealth(c *call) error {
	var request struct{ HealthyAllocationIDs, UnhealthyAllocationIDs []troupe.AllocID }
	return c.steer(&request, func() error {
		if len(request.HealthyAllocationIDs)+len(request.UnhealthyAllocationIDs) == 0 {
			return badRequest("the request has neither HealthyAllocationIDs nor UnhealthyAllocationIDs")
		}
		return c.node.SetHealthByID(c.ctx, c.name, request.HealthyAllocationIDs, request.UnhealthyAllocationIDs)
	})
}

// steer decodes a request, and gives a command for the deployment that it names.
func (c *call) steer(request any, command func() error) error {
	if err := c.decode(request); err != nil {
		return err
	}
	before := c.node.Index()
	deployment, err := c.node.Deployment(c.ctx, c.name)
	if err != nil {
		return err
	}
	if err := command(); err != nil {
		return err
	}

	// The CLI goes on to monitor the evaluation's deployment, and would report one that was failed as its own failure.
	job, monitor := c.jobAfter(deployment.Job), ""
	answer := nomad.DeploymentUpdateResponse{DeploymentModifyIndex: job.ModifyIndex}
	if len(job.Deployments) > 0 && job.Deployments[0].State != messages.DeploymentFailed {
		monitor = job.Deployments[0].ID
	}
	if len(job.Versions) > 0 && job.Versions[0].Number != deployment.Version {
		for _, version := range job.Versions[1:] {
			if version.Stable && version.Spec == job.Versions[0].Spec {
				answer.RevertedJobVersion = new(uint64(version.Number))
				break
			}
		}
	}
	eval := c.evaluate(job, "deployment-watcher", monitor, before)
	answer.EvalID, answer.EvalCreateIndex = eval.ID, eval.CreateIndex
	return c.answer(answer)
}
