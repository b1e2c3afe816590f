package troupe

import (
	"context"

	"github.com/troupe/troupe/internal/engine/request"
	"github.com/troupe/troupe/jobspec"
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

// GroupPlan counts what would become of a group's allocations.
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
	defer job.release()
	plan, err := request.Plan(n.view, new(n.Info()), job.spec)
	if err != nil {
		return Plan{}, err
	}
	groups := convert(plan.Groups, func(g request.GroupPlan) GroupPlan { return GroupPlan(g) })
	return Plan{Job: job.spec.Key, Version: plan.Version, Unchanged: plan.Unchanged, Groups: groups, Warnings: job.warnings}, nil
}
