package jobspec

import (
	"encoding/json"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/job/parse"
	"github.com/troupe/troupe/messages"
)

// count checks a group's count against every limit but that of the whole job.
func (g *groupCompiler) count() int {
	count := between(g.at, "count", *g.group.Count, 0, maxCount)
	if g.perNode() && count > 1 {
		g.at.key("count").errorf("a %s job runs once on each node, so count must be 0 or 1", g.kind())
	}
	switch s := g.group.Scaling; {
	case s == nil:
	case int64(count) < *s.Min:
		g.at.key("count").errorf("count is %d, but the min of the scaling block is %d", count, *s.Min)
	case s.Max != nil && int64(count) > *s.Max:
		g.at.key("count").errorf("count is %d, but the max of the scaling block is %d", count, *s.Max)
	}
	return count
}

func (g *groupCompiler) scaling() *messages.Scaling {
	s, at := g.group.Scaling, g.at.key("scaling")
	switch {
	case s == nil:
		return nil
	case g.kind() == messages.SystemJob:
		at.errorf("a system job takes no scaling block; remove it")
	case s.Max == nil:
		at.errorf("a scaling block needs max")
	case *s.Max < *s.Min && g.written.Scaling.Min != nil: // Otherwise the error is the count's.
		at.key("max").errorf("max is %d, but must be at least min, which is %d", *s.Max, *s.Min)
	}
	oneOf(at, "type", s.Type, api.ScalingPolicyTypeHorizontal)
	policy, err := marshalConfig(s.Policy)
	if err != nil {
		at.key("policy").errorf("policy cannot be written as JSON: %v", err)
	}
	return &messages.Scaling{Min: atLeast(at, "min", int(*s.Min), 0), Max: int(value(s.Max)), Enabled: *s.Enabled, Policy: policy}
}

func checkInstances(at site, job *messages.Job) {
	instances := 0
	for _, group := range job.Groups {
		instances += min(group.Count, maxCount) * len(group.Tasks)
	}
	if instances > maxInstances {
		at.errorf("the job asks for %d tasks in all, more than the limit of %d; lower its counts", instances, maxInstances)
	}
}

// Rescale sets the count of a group in a job's [File.Effective] form, and returns the id that its spec has with
// that count. It is the one that a file with that count compiles to. Rescale is not part of the stable API.
func Rescale(effective *api.Job, spec *messages.Job, group string, count int) (messages.SpecID, Problems) {
	c := new(compiler)
	at := site{c: c, loc: new(parse.Location)}.named("job", spec.Key.ID)
	i := slices.IndexFunc(effective.TaskGroups, func(g *api.TaskGroup) bool { return *g.Name == group })
	if i < 0 {
		at.errorf("there is no group %q", group)
		return "", c.problems
	}
	g := groupCompiler{at: at.named("group", group), job: effective, group: effective.TaskGroups[i]}
	g.group.Count = &count
	scaled := spec.WithCount("", group, g.count())
	checkInstances(at, scaled)
	return specID(scaled), c.problems
}

// specID takes a spec that has no id yet.
func specID(spec *messages.Job) messages.SpecID {
	text, _ := json.Marshal(spec) // a spec holds only plain values
	return messages.SpecID(digest(text))
}
