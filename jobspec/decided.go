package jobspec

import (
	"cmp"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/job/interp"
	"github.com/troupe/troupe/messages"
)

// Decided returns what a node needs of a job to run one group, once a scheduler has decided that it should.
// It is not part of the stable API.
//
// The other groups go, and all that only a scheduler acts on, so none of that can keep the job from compiling,
// or make two specs differ. Tasks and ports are sorted, as a scheduler may take their order for no change.
// The job may be the child of a periodic or a parameterized one.
func (f *File) Decided(group string) *File {
	job := withDefaults(f.Job)
	job.Constraints, job.Update, job.Reschedule, job.Migrate, job.Multiregion, job.Stop = nil, nil, nil, nil, nil, nil
	job.Region, job.Datacenters, job.NodePool, job.Priority = nil, nil, nil, nil
	job.TaskGroups = slices.DeleteFunc(job.TaskGroups, func(g *api.TaskGroup) bool { return *g.Name != group })
	for _, g := range job.TaskGroups {
		g.Count, g.Scaling, g.Constraints, g.Migrate = new(1), nil, nil, nil
		g.ReschedulePolicy = &api.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)}
		if u := g.Update; u != nil && !messages.JobType(*job.Type).Finite() {
			g.Update = &api.UpdateStrategy{
				MaxParallel: new(1), ProgressDeadline: new(time.Duration(0)),
				HealthCheck: u.HealthCheck, MinHealthyTime: u.MinHealthyTime, HealthyDeadline: u.HealthyDeadline,
			}
		} else {
			g.Update = nil
		}
		slices.SortStableFunc(g.Tasks, func(a, b *api.Task) int { return cmp.Compare(a.Name, b.Name) })
		sortPorts(g.Networks)
		for _, task := range g.Tasks {
			task.Constraints = nil
			sortPorts(task.Resources.Networks)
		}
	}
	decided := &File{Job: job, name: f.name, decided: true}
	if *job.ParentID != "" {
		rules := value(job.ParameterizedJob)
		decided.payload, decided.dispatchedMeta = job.Payload, slices.Concat(rules.MetaRequired, rules.MetaOptional)
		job.Periodic, job.ParameterizedJob = nil, nil
	}
	job.Payload = nil
	return decided
}

func sortPorts(networks []*api.NetworkResource) {
	for _, network := range networks {
		for _, ports := range [][]api.Port{network.ReservedPorts, network.DynamicPorts} {
			slices.SortStableFunc(ports, func(a, b api.Port) int { return cmp.Compare(a.Label, b.Label) })
		}
	}
}

// addDispatch gives a sealed spec what its dispatch has brought. A dispatcher's text stays text.
func (f *File) addDispatch(spec *messages.Job, seal func(string) messages.Secret) {
	spec.Parent = value(f.Job.ParentID)
	if len(f.payload) > 0 {
		spec.Payload = seal(string(f.payload))
	}
	for _, key := range f.dispatchedMeta {
		if spec.Meta == nil {
			spec.Meta = map[string]string{}
		}
		if given := f.Job.Meta[key]; spec.Meta[key] == given {
			spec.Meta[key] = interp.Quote(given)
		} else if unresolved(given) { // Sealing has kept what looks like a reference.
			spec.Meta[key] = string(seal(given))
		}
	}
}
