package api

import (
	"cmp"
	"maps"
	"strconv"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/jobspec"
)

func planJob(c *call, request jobRequest, file *jobspec.File) error {
	plan, err := c.node.Plan(c.ctx, file)
	if err != nil {
		return err
	}
	proposed := file.Effective()
	response := nomad.JobPlanResponse{
		Annotations: &nomad.PlanAnnotations{DesiredTGUpdates: map[string]*nomad.DesiredUpdates{}},
		Warnings:    problemText(plan.Warnings), NextPeriodicLaunch: nextLaunch(proposed),
		FailedTGAllocs: map[string]*nomad.AllocationMetric{},
	}
	for _, g := range plan.Groups {
		response.Annotations.DesiredTGUpdates[g.Group] = &nomad.DesiredUpdates{
			Place: uint64(g.Create), Stop: uint64(g.Stop), Ignore: uint64(g.Keep),
			InPlaceUpdate: uint64(g.InPlace), DestructiveUpdate: uint64(g.Replace), Canary: uint64(g.Canaries),
		}
		if g.Unplaced != "" {
			placed := cmp.Or(g.Create+g.Replace+g.InPlace, g.Keep)
			response.FailedTGAllocs[g.Group] = placementFailure(g.Unplaced, valueOf(valueOf(proposed.LookupTaskGroup(g.Group)).Count)-placed)
		}
	}

	var current troupe.Job
	var old *nomad.Job
	if plan.Version >= 0 {
		if current, err = c.node.Job(c.ctx, plan.Job); err != nil {
			return err
		}
		if old, err = c.jobVersion(current, plan.Version, current.Job); err != nil {
			return err
		}
		response.JobModifyIndex = *old.JobModifyIndex
	}
	if request.Diff {
		diff := diffJobs(old, proposed)
		switch {
		case current.Stopped:
			diff.Type, diff.Fields = edited, append(diff.Fields, &nomad.FieldDiff{Type: edited, Name: "Stop", Old: "true", New: "false"})
		case diff.Type == same && !plan.Unchanged && !current.Failed && !current.Placed:
			diff.Type, diff.Fields = edited, append(diff.Fields, &nomad.FieldDiff{Type: edited, Name: "Credentials", Old: "(hidden)", New: "(hidden)"})
		}
		response.Diff = annotate(diff, plan)
	}
	return c.respond(response)
}

// nextLaunch is zero unless the job is periodic. The job is known to be valid.
func nextLaunch(job *nomad.Job) (next time.Time) {
	if job.IsPeriodic() && valueOf(job.Periodic.Enabled) {
		if zone, err := job.Periodic.GetLocation(); err == nil {
			next, _ = job.Periodic.Next(time.Now().In(zone))
		}
	}
	return next
}

// annotate says beside each change what it does to allocations, in the words that Nomad's CLI colours.
func annotate(diff *nomad.JobDiff, plan troupe.Plan) *nomad.JobDiff {
	plans := map[string]troupe.GroupPlan{}
	for _, g := range plan.Groups {
		plans[g.Group] = g
	}
	for _, group := range diff.TaskGroups {
		g := plans[group.Name]
		group.Updates = map[string]uint64{
			"create": uint64(g.Create), "destroy": uint64(g.Stop), "ignore": uint64(g.Keep),
			"in-place update": uint64(g.InPlace), "create/destroy update": uint64(g.Replace), "canary": uint64(g.Canaries),
		}
		maps.DeleteFunc(group.Updates, func(_ string, count uint64) bool { return count == 0 })
		for _, field := range group.Fields {
			before, _ := strconv.Atoi(field.Old) // 0 for a group that is added
			after, _ := strconv.Atoi(field.New)
			switch {
			case field.Name != "Count":
			case after < before:
				field.Annotations = []string{"forces destroy"}
			case after > before:
				field.Annotations = []string{"forces create"}
			}
		}
		for _, task := range group.Tasks {
			switch {
			case task.Type == same:
			case task.Type == added:
				task.Annotations = []string{"forces create"}
			case task.Type == deleted:
				task.Annotations = []string{"forces destroy"}
			case g.Replace+g.Canaries > 0:
				task.Annotations = []string{"forces create/destroy update"}
			case g.InPlace > 0:
				task.Annotations = []string{"forces in-place update"}
			}
		}
	}
	return diff
}
