package run

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/internal/sim/simnode"
	"github.com/troupe/troupe/messages"
)

// GroupVerdict is sim.GroupVerdict.
type GroupVerdict struct {
	Job         messages.JobKey
	Group       string
	Count       int
	Finite      bool
	WasHealthy  bool
	Fewest      int
	FewestAt    time.Duration
	WithNone    time.Duration
	AtEnd       int
	Deployments []messages.Deployment
}

// tally follows how many replicas of each given group are healthy.
type tally struct {
	node     *simnode.Node
	groups   []*groupTally
	replicas map[messages.AllocID]*replica

	at      time.Duration // of the last sample
	index   uint64        // of the view then
	running int           // processes then
}

type groupTally struct {
	GroupVerdict
	least  int // the lowest count that a given version has
	wanted int // now; 0 while an operator has stopped the job, or scaled it below least
	// counted holds from when all wanted replicas are healthy, until wanted is 0.
	counted bool
}

// replica is what is known of an allocation. It outlasts the agent that told of it.
type replica struct {
	view.Alloc
	healthy bool
	trouble string // the latest, from before it was told to stop
}

func wantedCount(job *messages.Job, group *messages.Group) int {
	if job.Type == messages.SystemJob || job.Type == messages.SysbatchJob {
		return min(group.Count, 1)
	}
	return group.Count
}

func newTally(node *simnode.Node, jobs []*messages.Job) *tally {
	t := &tally{node: node, replicas: map[messages.AllocID]*replica{}}
	for _, job := range jobs {
		for _, group := range job.Groups {
			count, g := wantedCount(job, &group), t.group(job.Key, group.Name)
			if g == nil {
				g = &groupTally{GroupVerdict: GroupVerdict{Job: job.Key, Group: group.Name, Finite: job.Type.Finite()}, least: count}
				t.groups = append(t.groups, g)
			}
			g.Count, g.least = count, min(g.least, count)
		}
	}
	return t
}

func (t *tally) group(job messages.JobKey, name string) *groupTally {
	for _, g := range t.groups {
		if g.Job == job && g.Group == name {
			return g
		}
	}
	return nil
}

// sample must be called after every step.
func (t *tally) sample() {
	now, running := t.node.Elapsed(), t.node.World.Running()
	for _, g := range t.groups {
		if g.counted && g.AtEnd == 0 {
			g.WithNone += now - t.at
		}
	}
	if t.at = now; t.index == t.node.View.Index() && t.running == len(running) {
		return
	}
	t.index, t.running = t.node.View.Index(), len(running)

	for _, a := range t.node.View.Allocs(messages.JobKey{}, "") {
		if a.Status.Job == nil {
			continue
		}
		r := t.replicas[a.Status.ID]
		if r == nil {
			r = &replica{}
			t.replicas[a.Status.ID] = r
		}
		if r.Alloc = a; a.Status.Stop == "" {
			r.noteTrouble()
		}
	}
	works := map[messages.TaskRef]bool{}
	for _, p := range running {
		works[p.Run.Task] = p.Healthy()
	}
	for _, g := range t.groups {
		g.AtEnd = 0
	}
	for _, r := range t.replicas {
		if r.assess(works); r.healthy {
			if g := t.group(r.Status.Job.Key, r.Status.Group); g != nil && !g.Finite {
				g.AtEnd++
			}
		}
	}
	for _, g := range t.groups {
		if job, ok := t.node.View.Job(g.Job); ok && job.Status.Job != nil {
			g.follow(&job.Status)
		}
		g.counted = !g.Finite && g.wanted > 0 && (g.counted || g.AtEnd >= g.wanted)
		if g.counted && (!g.WasHealthy || g.AtEnd < g.Fewest) {
			g.WasHealthy, g.Fewest, g.FewestAt = true, g.AtEnd, now
		}
	}
}

// assess takes the node's word, as long as the processes bear it out. While the node cannot
// tell, because Consul or the agent is down, a replica that works stays as it was.
func (r *replica) assess(works map[messages.TaskRef]bool) {
	s := &r.Status
	r.healthy = s.HealthNow == messages.Healthy || s.HealthNow == "" && r.healthy
	for _, task := range s.Job.Group(s.Group).Tasks {
		r.healthy = r.healthy && (!task.Essential() || works[messages.TaskRef{Alloc: s.ID, Name: task.Name}])
	}
}

func (g *groupTally) follow(s *messages.JobStatus) {
	g.wanted = 0
	if group := s.Job.Group(g.Group); group != nil && !s.Stopped && wantedCount(s.Job, group) >= g.least {
		g.wanted = wantedCount(s.Job, group)
	}
	for i, d := range g.Deployments { // The end of one may never be published, if its job is purged at once.
		if d.State == messages.DeploymentRunning && (s.Stopped || !slices.ContainsFunc(s.Deployments, func(kept messages.Deployment) bool { return kept.ID == d.ID })) {
			g.Deployments[i].State = messages.DeploymentCancelled
		}
	}
	for _, d := range slices.Backward(s.Deployments) {
		if i := slices.IndexFunc(g.Deployments, func(known messages.Deployment) bool { return known.ID == d.ID }); i >= 0 {
			g.Deployments[i] = d
		} else if slices.ContainsFunc(d.Groups, func(part messages.GroupRollout) bool { return part.Group == g.Group }) {
			g.Deployments = append(g.Deployments, d)
		}
	}
}

// calm reports whether every group has its replicas, and no deployment runs.
func (t *tally) calm() bool {
	return !slices.ContainsFunc(t.groups, func(g *groupTally) bool {
		return !g.Finite && g.AtEnd < g.wanted || len(g.Deployments) > 0 && g.Deployments[len(g.Deployments)-1].State == messages.DeploymentRunning
	})
}

// deployed counts the replicas that deployments have found healthy.
func (t *tally) deployed() (count int) {
	for _, g := range t.groups {
		for _, d := range g.Deployments {
			for _, part := range d.Groups {
				count += part.Healthy
			}
		}
	}
	return count
}
