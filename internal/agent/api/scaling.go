package api

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/messages"
)

func scaleJob(c *call, request nomad.ScalingRequest, job troupe.Job) error {
	group, options := request.Target["Group"], troupe.ScaleOptions{Message: request.Message, Meta: request.Meta}
	switch index := versionIndex(job.Versions[0]); {
	case cmp.Or(request.Target["Job"], job.Key.ID) != job.Key.ID || cmp.Or(request.Target["Namespace"], job.Key.Namespace) != job.Key.Namespace:
		return badRequest("the path names job %q, but the Target names another", job.Key)
	case group == "":
		return badRequest(`the request names no group; send {"Target": {"Group": NAME}}`)
	case request.Error && request.Count != nil:
		return badRequest("a request with Error only adds an event, so it takes no Count")
	case request.JobModifyIndex == index:
		options.IfVersion = &job.Versions[0].Number
	case request.JobModifyIndex != 0:
		return errorWithStatus(http.StatusConflict, "Enforcing job modify index %d: the job has the index %d; read it again", request.JobModifyIndex, index)
	}
	if request.Count == nil {
		_, err := c.node.NoteScaling(c.ctx, job.Key, group, request.Error, options)
		return c.respondOrFail(nomad.JobRegisterResponse{JobModifyIndex: versionIndex(job.Versions[0])}, err)
	}
	receipt, err := c.node.Scale(c.ctx, job.Key, group, int(*request.Count), options)
	if errors.Is(err, troupe.ErrConflict) { // Autoscalers expect this status during a deployment.
		return badRequest("%v", err)
	}
	return c.respondVersion("job-scaling", receipt, err)
}

func readScale(c *call, job troupe.Job) error {
	groups := map[string]*nomad.TaskGroupScaleStatus{}
	for _, group := range job.Job.Groups {
		groups[group.Name] = &nomad.TaskGroupScaleStatus{Desired: group.Count}
	}
	for _, a := range c.allocsOf(job.Key) {
		g := groups[a.Group]
		if g == nil || a.Stop != "" || a.State.Final() {
			continue
		}
		if g.Placed++; a.State == messages.AllocRunning {
			g.Running++
		}
		switch a.Health {
		case messages.Healthy:
			g.Healthy++
		case messages.Unhealthy:
			g.Unhealthy++
		}
	}
	for _, e := range job.ScalingEvents {
		event := nomad.ScalingEvent{PreviousCount: int64(e.Previous), Error: e.Error, Message: e.Message, Meta: decodeObject(e.Meta), Time: uint64(e.At)}
		if e.Count != nil {
			event.Count = new(int64(*e.Count))
		}
		if g := groups[e.Group]; g != nil {
			g.Events = append(g.Events, event)
		}
	}
	status := nomad.JobScaleStatusResponse{
		JobID: job.Key.ID, Namespace: job.Key.Namespace, JobStopped: job.Stopped,
		JobCreateIndex: job.CreateIndex, JobModifyIndex: versionIndex(job.Versions[0]), TaskGroups: map[string]nomad.TaskGroupScaleStatus{},
	}
	for name, g := range groups {
		status.TaskGroups[name] = *g
	}
	return c.respond(status)
}

func decodeObject(text messages.JSON) (object map[string]any) {
	_ = json.Unmarshal([]byte(text), &object) // It is valid, or empty.
	return object
}

// scalingPolicies lists the scaling blocks of jobs. A policy's id follows from its target, so it outlasts versions and agents.
func scalingPolicies(jobs []troupe.Job) (policies []nomad.ScalingPolicy) {
	for _, job := range jobs {
		for _, group := range job.Job.Groups {
			if s := group.Scaling; s != nil && job.Job.Parent == "" {
				sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", job.Key.Namespace, job.Key.ID, group.Name))
				policies = append(policies, nomad.ScalingPolicy{
					ID: uuid.UUID(sum[:16]).String(), Namespace: job.Key.Namespace, Type: nomad.ScalingPolicyTypeHorizontal,
					Target: map[string]string{"Namespace": job.Key.Namespace, "Job": job.Key.ID, "Group": group.Name},
					Min:    new(int64(s.Min)), Max: new(int64(s.Max)), Enabled: new(s.Enabled && !job.Stopped), Policy: decodeObject(s.Policy),
					CreateIndex: job.CreateIndex, ModifyIndex: job.ModifyIndex,
				})
			}
		}
	}
	return policies
}

func listScalingPolicies(c *call) error {
	prefix, job, kind := c.query.Get("prefix"), c.query.Get("job"), c.query.Get("type")
	policies := slices.DeleteFunc(scalingPolicies(c.jobs(job)), func(p nomad.ScalingPolicy) bool {
		return !strings.HasPrefix(p.ID, prefix) || !strings.HasPrefix(p.Type, kind) || job != "" && p.Target["Job"] != job
	})
	stubs := mapSlice(policies, func(p nomad.ScalingPolicy) nomad.ScalingPolicyListStub {
		return nomad.ScalingPolicyListStub{ID: p.ID, Enabled: *p.Enabled, Type: p.Type, Target: p.Target, CreateIndex: p.CreateIndex, ModifyIndex: p.ModifyIndex}
	})
	return c.respond(paginate(c, filtered(c, stubs), func(p nomad.ScalingPolicyListStub) string { return p.ID }))
}

// readScalingPolicy looks in every namespace, as ids are unique across them.
func readScalingPolicy(c *call) error {
	for _, policy := range scalingPolicies(c.allJobs()) {
		if policy.ID == c.name {
			return c.respond(policy)
		}
	}
	return cmp.Or(c.err, notFound("scaling policy %.80q not found", c.name))
}
