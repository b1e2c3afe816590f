package scheduler

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
	"github.com/troupe/troupe/messages/peer"
)

// CheckSubmit says whether a job may take a spec as its next version, and whether it runs
// that very spec already. A job that does not exist has no versions.
func CheckSubmit(job messages.JobStatus, spec *messages.Job) (unchanged bool, conflict effect.Fault) {
	switch {
	case len(job.Versions) == 0:
		return false, effect.Fault{}
	case job.State == messages.JobDead:
	case job.Placed:
		return false, effect.Faultf(effect.Busy, "a scheduler places the allocations of job %s; stop them before you submit it", spec.Key)
	case job.Job.Type != spec.Type:
		return false, effect.Faultf(effect.Busy, "job %s is a %s job; stop it before you make it a %s job", spec.Key, job.Job.Type, spec.Type)
	}
	return job.Versions[0].Spec == spec.Spec && !job.Stopped && !job.Placed && !job.Failed, effect.Fault{}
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

// Plan says what a job's allocations would come to if spec were submitted, unchanged being
// CheckSubmit's answer. It takes the allocations of all jobs. It lists the groups of spec in order,
// and then those that the job would lose.
func Plan(node *messages.Node, spec *messages.Job, allocs []messages.AllocStatus, unchanged bool) []GroupPlan {
	plans := map[string]*GroupPlan{}
	planOf := func(group string) *GroupPlan {
		if plans[group] == nil {
			plans[group] = &GroupPlan{Group: group}
		}
		return plans[group]
	}
	var s Scheduler
	var others peer.Usage
	env := &dryRun{node: node, specs: map[messages.SpecID]*messages.Job{spec.Spec: spec}}
	for _, a := range allocs {
		switch {
		case a.Job.Key != spec.Key:
			if !a.State.Final() {
				others = others.Plus(Claim(node, a.Job.Group(a.Group)))
			}
		case !a.Current():
		case unchanged:
			planOf(a.Group).Keep++
		case a.State.Final(): // the new version creates another
		case a.Canary:
			planOf(a.Group).Stop++
		default:
			env.specs[a.Spec] = a.Job
			s.Track(Assignment{Assignment: a.Assignment})
			// An allocation that is down waits for no turn, so one pass decides on all of them.
			s.Observe(0, a.ID, peer.AllocReport{State: messages.AllocPending, Condition: peer.Down})
		}
	}

	const newVersion = -1 // no allocation has it
	p := s.Begin(env, Job{Key: spec.Key, Versions: []messages.Version{{Number: newVersion, Spec: spec.Spec}}, Others: &others, DryRun: true})
	if p.checkFit(); !unchanged {
		noCanary := map[string]string{}
		for i := range spec.Groups {
			if group := &spec.Groups[i]; p.Unfit[group.Name] == "" && p.deploys(group) {
				planOf(group.Name).Canaries = p.canariesFor(group)
				if why, _ := p.lacksRoom(spec, group.Name, nil); why != "" && planOf(group.Name).Canaries > 0 {
					noCanary[group.Name] = besideTheOld + why
				}
			}
		}
		existing := slices.Clone(s.Allocs)
		p.held = nil // What Reconcile stops first is free for the rest.
		p.Reconcile()
		maps.Copy(s.Short, noCanary)
		for _, a := range s.Allocs {
			planOf(a.Group).Create++
		}
		for _, a := range existing {
			plan := planOf(a.Group)
			switch plan.Create--; {
			case a.Version == newVersion:
				plan.InPlace++
			case a.Stop == "":
				plan.Keep++
			case a.Index < spec.Wanted(a.Group):
				plan.Replace++
			default:
				plan.Stop++
			}
		}
	}

	var groups []GroupPlan
	unplaced := s.Unplaced()
	for _, group := range spec.Groups {
		planOf(group.Name).Unplaced = unplaced[group.Name]
		groups = append(groups, *plans[group.Name])
		delete(plans, group.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(plans)) {
		groups = append(groups, *plans[name])
	}
	return groups
}

// dryRun is the Env of a plan, in which no time passes.
type dryRun struct {
	node  *messages.Node
	specs map[messages.SpecID]*messages.Job
	ids   int
}

func (d *dryRun) Now() messages.Time                    { return 0 }
func (d *dryRun) Passed(messages.Time) bool             { return false }
func (d *dryRun) Node() *messages.Node                  { return d.node }
func (d *dryRun) Spec(id messages.SpecID) *messages.Job { return d.specs[id] }
func (d *dryRun) UpTo(time.Duration) time.Duration      { return 0 }

// UUID returns an id that no real allocation can have.
func (d *dryRun) UUID() string {
	d.ids++
	return "~" + strconv.Itoa(d.ids)
}
