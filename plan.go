package troupe

import (
	"context"
	"maps"
	"slices"

	jobactor "github.com/troupe/troupe/actors/job"
	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

// Plan is what submitting a job would do.
type Plan struct {
	Job JobKey
	// Version is the job's current version, or -1 if it does not exist.
	Version int
	// Unchanged says that the node runs this very job already.
	Unchanged bool
	// Groups has the job's groups in order, and then those that it would lose. A
	// periodic or parameterized job has no allocations of its own, so its counts are 0.
	Groups   []GroupPlan
	Warnings jobspec.Problems
}

// GroupPlan counts what would happen to a group's allocations.
type GroupPlan struct {
	Group                                string
	Create, InPlace, Replace, Stop, Keep int
	// Canaries is how many would start beside the old ones before a promotion.
	Canaries int
	// Unplaced says why the group does not fit this node; empty if it does.
	Unplaced string
}

// Plan is a dry run of [Node.Submit], and refuses what that would. To submit only
// against what was planned, pass Version as [SubmitOptions.IfVersion].
func (n *Node) Plan(ctx context.Context, file *jobspec.File) (Plan, error) {
	job, err := n.admit(ctx, file)
	if err != nil {
		return Plan{}, err
	}
	plan, err := planJob(n.view, new(n.backend.Info(job.spec)), job.spec)
	if err != nil {
		return Plan{}, err
	}
	plan.Warnings = job.warnings
	return plan, nil
}

func planJob(v *view.View, node *messages.Node, spec *messages.Job) (Plan, error) {
	plan := Plan{Job: spec.Key, Version: -1}
	if old, ok := v.Job(spec.Key); ok && len(old.Status.Versions) > 0 {
		s := old.Status
		switch {
		case s.State == messages.JobDead:
		case s.Placed:
			return plan, errorf(ErrConflict, "a scheduler places the allocations of job %s; stop them before you submit it", spec.Key)
		case s.Job.Type != spec.Type:
			return plan, errorf(ErrConflict, "job %s is a %s job; stop it before you make it a %s job", spec.Key, s.Job.Type, spec.Type)
		}
		plan.Version = s.Versions[0].Number
		plan.Unchanged = s.Versions[0].Spec == spec.Spec && !s.Stopped && !s.Placed && !s.Failed
	}

	wanted := map[string][]messages.AllocStatus{}
	for _, alloc := range v.Allocs(spec.Key, "") {
		// A finished allocation still holds its place, until another version runs it again.
		if a := alloc.Status; a.Stop == "" && a.Next == "" && (!a.State.Final() || plan.Unchanged) {
			wanted[a.Group] = append(wanted[a.Group], a)
		}
	}
	for i := range spec.Groups {
		group := &spec.Groups[i]
		plan.Groups = append(plan.Groups, planGroup(node, spec, group, wanted[group.Name], plan.Unchanged))
		delete(wanted, group.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		plan.Groups = append(plan.Groups, GroupPlan{Group: name, Stop: len(wanted[name])})
	}
	return plan, nil
}

func planGroup(node *messages.Node, spec *messages.Job, group *messages.Group, allocs []messages.AllocStatus, unchanged bool) GroupPlan {
	plan := GroupPlan{Group: group.Name, Unplaced: jobactor.Misfit(node, spec, group)}
	if unchanged || plan.Unplaced != "" {
		plan.Keep = len(allocs)
		return plan
	}
	count := group.Count
	switch {
	case spec.Periodic != nil || spec.Parameterized != nil:
		count = 0
	case spec.Type == messages.SystemJob || spec.Type == messages.SysbatchJob:
		count = min(count, 1)
	}
	filled, risky := map[int]bool{}, false
	for _, a := range allocs {
		switch {
		case a.Index >= count || filled[a.Index]:
			plan.Stop++
			continue
		case jobactor.InPlace(a.Job, spec, group.Name):
			plan.InPlace++
		default:
			plan.Replace++
		}
		filled[a.Index], risky = true, risky || group.Update.Canary > 0 && jobactor.NeedsCanary(a.Job, spec, group.Name)
	}
	plan.Create = count - len(filled)
	if risky && group.Update.MaxParallel > 0 {
		plan.Canaries = min(group.Update.Canary, count)
	}
	return plan
}
