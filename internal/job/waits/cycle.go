package waits

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/messages"
)

// vertex is something that can come about, such as the start of a task or the health of a service.
type vertex struct {
	label    string // for a cycle's description, or empty
	needs    []*vertex
	neededBy []*vertex
	// lacking counts the needs that have yet to come about. A service needs only one of its instances.
	lacking int
}

func (v *vertex) need(other *vertex) {
	v.needs, other.neededBy = append(v.needs, other), append(other.neededBy, v)
	v.lacking++
}

type graph struct {
	// namespace is that of the job in question. Its author may not see the others, so no label names anything in them.
	namespace string
	all       []*vertex
	// services has each name, as the jobs of a namespace see it.
	services map[offer]*vertex
	// instances has, by name and namespace, whole groups that have a service.
	instances map[offer]*vertex
}

func (g *graph) add(label string) *vertex {
	g.all = append(g.all, &vertex{label: label})
	return g.all[len(g.all)-1]
}

func (g *graph) named(in map[offer]*vertex, key offer) *vertex {
	if in[key] == nil {
		in[key] = g.add("")
	}
	return in[key]
}

// Cycle describes why a task of the job could never start beside the other jobs, or returns "". A service
// that none of them has is taken to come from elsewhere. The cost is linear in the size of the jobs.
func Cycle(job *messages.Job, others []*messages.Job) string {
	if Services(job) == nil {
		return ""
	}
	g := graph{namespace: job.Key.Namespace, services: map[offer]*vertex{}, instances: map[offer]*vertex{}}
	var own []*vertex
	var wanted []offer
	for _, j := range append([]*messages.Job{job}, others...) {
		for i := range j.Groups {
			whole, more := g.addGroup(j, &j.Groups[i])
			if wanted = append(wanted, more...); j == job {
				own = append(own, whole)
			}
		}
	}
	for _, key := range wanted {
		service := g.services[key]
		for _, where := range []offer{key, {name: key.name}} {
			if instances := g.instances[where]; instances != nil {
				service.need(instances)
				service.lacking, instances.lacking = 1, 1
			}
		}
	}
	g.resolve()
	for _, v := range own {
		if v.lacking > 0 {
			return describe(v)
		}
	}
	return ""
}

// addGroup returns the vertex of a whole allocation, and the services that nothing has waited for before.
func (g *graph) addGroup(job *messages.Job, group *messages.Group) (whole *vertex, wanted []offer) {
	whole = g.add("")
	// Each hook's tasks start after those of the one before.
	prestarted, started, tasks := g.add(""), g.add(""), map[string]*vertex{}
	for _, task := range group.Tasks {
		v := g.add("")
		switch tasks[task.Name] = v; task.Hook {
		case messages.Prestart:
			prestarted.need(v)
		case messages.Main:
			v.need(prestarted)
			started.need(v)
		case messages.Poststart:
			v.need(started)
		case messages.Poststop:
			continue
		}
		whole.need(v)
	}
	own := map[string]*vertex{}
	for _, o := range offers(job, group) {
		own[o.name] = cmp.Or(own[o.name], tasks[o.task], started)
		if job.Wanted(group.Name) > 0 {
			g.named(g.instances, offer{name: o.name, namespace: o.namespace}).need(whole)
		}
	}
	for _, task := range group.Tasks {
		for _, name := range task.WaitFor {
			wait, key := g.add(fmt.Sprintf("task %q of job %q waits for %q", task.Name, job.Key, name)), offer{name: name, namespace: job.Key.Namespace}
			if job.Key.Namespace != g.namespace {
				wait.label = "a job of another namespace has that service and waits in turn"
			}
			if own[name] == nil && g.services[key] == nil {
				wanted, g.services[key] = append(wanted, key), g.add("")
			}
			tasks[task.Name].need(wait)
			wait.need(cmp.Or(own[name], g.services[key]))
		}
	}
	return whole, wanted
}

// resolve lets everything come about that can.
func (g *graph) resolve() {
	ready := slices.DeleteFunc(slices.Clone(g.all), func(v *vertex) bool { return v.lacking > 0 })
	for ; len(ready) > 0; ready = ready[1:] {
		for _, v := range ready[0].neededBy {
			if v.lacking--; v.lacking == 0 {
				ready = append(ready, v)
			}
		}
	}
}

// describe follows unmet needs until they meet themselves.
func describe(v *vertex) string {
	const maxSteps = 8
	var steps []string
	for seen := map[*vertex]bool{}; !seen[v]; {
		if seen[v] = true; v.label != "" {
			steps = append(steps, v.label)
		}
		v = v.needs[slices.IndexFunc(v.needs, func(other *vertex) bool { return other.lacking > 0 })]
	}
	if steps = slices.Compact(steps); len(steps) == 1 {
		return "troupe_wait_for makes a cycle: " + steps[0] + ", which cannot be healthy until that task has started; set the key only on what needs the service"
	}
	if len(steps) > maxSteps {
		steps = append(steps[:maxSteps], "and so on")
	}
	return "troupe_wait_for makes a cycle, in which nothing could start: " + strings.Join(steps, ", ") + "; remove one of these waits"
}
