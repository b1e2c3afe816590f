package request

import (
	"maps"
	"slices"

	jobactor "github.com/troupe/troupe/actors/job"
	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/messages"
)

// JobPlan is the part of the root package's Plan that depends on the node's state.
type JobPlan struct {
	Version   int
	Unchanged bool
	Groups    []GroupPlan
}

// GroupPlan has the fields of the root package's.
type GroupPlan struct {
	Group                                string
	Create, InPlace, Replace, Stop, Keep int
	Canaries                             int
	Unplaced                             string
}

// Plan says what submitting a job would do.
func Plan(v *view.View, node *messages.Node, spec *messages.Job) (JobPlan, error) {
	plan := JobPlan{Version: -1}
	if old, ok := v.Job(spec.Key); ok && len(old.Status.Versions) > 0 {
		s := old.Status
		switch {
		case s.State == messages.JobDead:
		case s.Placed:
			return plan, Conflict("a scheduler places the allocations of job %s; stop them before you submit it", spec.Key)
		case s.Job.Type != spec.Type:
			return plan, Conflict("job %s is a %s job; stop it before you make it a %s job", spec.Key, s.Job.Type, spec.Type)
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
