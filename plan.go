package troupe

import (
	"context"

	"github.com/troupe/troupe/actors/job/scheduler"
	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/internal/job/waits"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

// Plan is what submitting a job would do.
type Plan struct {
	Job JobKey
	// Version is the job's current version, or -1 if it does not exist.
	Version int
	// Unchanged says that the node already runs an identical job.
	Unchanged bool
	// Groups has the job's groups in order, and then those that it would lose. A
	// periodic or parameterized job has no allocations of its own, so its counts are 0.
	Groups   []GroupPlan
	Warnings jobspec.Problems
}

// GroupPlan counts what would happen to a group's allocations, in the fields Create, InPlace,
// Replace, Stop and Keep. Canaries is how many would start beside the old ones before a promotion,
// and Unplaced says why the group does not fit this node.
type GroupPlan scheduler.GroupPlan

// Plan is a dry run of [Node.Submit], and refuses what that would. To submit only
// against what was planned, pass Version as [SubmitOptions.IfVersion].
func (n *Node) Plan(ctx context.Context, file *jobspec.File) (Plan, error) {
	job, err := n.admit(ctx, file)
	if err != nil {
		return Plan{}, err
	}
	old, _ := n.view.Job(job.spec.Key)
	unchanged, conflict := scheduler.CheckSubmit(old.Status, job.spec)
	if !conflict.OK() {
		return Plan{}, errorf(ErrConflict, "%s", conflict.Text)
	}
	var others []*messages.Job
	for _, other := range n.view.Jobs() {
		if s := other.Status; s.Job != nil && s.Key != job.spec.Key && !s.Stopped && s.Job.Parent == "" {
			others = append(others, s.Job)
		}
	}
	if cycle := waits.Cycle(job.spec, others); cycle != "" {
		return Plan{}, errorf(ErrInvalid, "%s", cycle)
	}
	plan := Plan{Job: job.spec.Key, Version: -1, Unchanged: unchanged, Warnings: job.warnings}
	if len(old.Status.Versions) > 0 {
		plan.Version = old.Status.Versions[0].Number
	}
	allocs := convert(n.view.Allocs(JobKey{}, ""), func(a view.Alloc) messages.AllocStatus { return a.Status })
	groups := scheduler.Plan(new(n.backend.Info(job.spec)), job.spec, allocs, unchanged)
	plan.Groups = convert(groups, func(g scheduler.GroupPlan) GroupPlan {
		if unchanged {
			g.Unplaced = old.Status.Unplaced[g.Group]
		}
		return GroupPlan(g)
	})
	return plan, nil
}
