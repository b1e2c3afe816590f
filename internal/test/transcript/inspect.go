package transcript

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/internal/sim/simnode"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// list joins the parts that are not empty.
func list(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(p string) bool { return p == "" }), ", ")
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func labelled(label, text string) string { return when(text != "", label+": "+text) }

func (s *script) status(*call) {
	for _, job := range s.node.View.Jobs() {
		s.printJob(job.Status)
		for _, alloc := range s.node.View.Allocs(job.Status.Key, "") {
			s.printAlloc(alloc)
		}
	}
	health := s.node.View.Health()
	if text := list(
		when(health.Consul.Pending > 0, fmt.Sprint(health.Consul.Pending, " pending in Consul")), labelled("consul", health.Consul.Trouble),
		when(health.Vault.Pending > 0, fmt.Sprint(health.Vault.Pending, " pending in Vault")), labelled("vault", health.Vault.Trouble),
		labelled("store", health.Store.Trouble),
	); text != "" {
		s.print("node: %s", text)
	}
	for _, name := range slices.Sorted(maps.Keys(health.Drivers.Trouble)) {
		s.print("driver %s: %s", name, health.Drivers.Trouble[name])
	}
}

func (s *script) printJob(j messages.JobStatus) {
	version := ""
	if len(j.Versions) > 0 {
		version = fmt.Sprint("version ", j.Versions[0].Number)
	}
	s.print("job %s: %s", j.Key, list(string(j.State), version, when(j.Stopped, "stopped"), when(j.Failed, "failed")))
	if len(j.Deployments) > 0 {
		d := j.Deployments[0]
		s.print("  deployment of version %d: %s", d.Version, list(string(d.State), d.Description))
	}
	for _, group := range slices.Sorted(maps.Keys(j.Unplaced)) {
		s.print("  unplaced %s: %s", group, j.Unplaced[group])
	}
	for _, note := range j.Notes {
		s.print("  note: %s", note)
	}
}

func (s *script) runs(c *call) {
	job, _ := s.node.View.Job(s.forJob(c).Job)
	at := func(t messages.Time) string { return when(t != 0, fmt.Sprintf("%.0fs", t.Sub(model.Epoch).Seconds())) }
	for _, run := range job.Status.Runs {
		s.print("%s-%s %s", at(run.Launched), at(run.Finished), list(run.ID, string(run.Outcome), run.Reason))
	}
	if last := job.Status.LastResult; last != nil {
		s.print("%s", list(fmt.Sprintf("last result: %s %s", last.ID, last.Outcome), labelled("last success", at(job.Status.LastSuccess))))
	}
}

func (s *script) printAlloc(alloc view.Alloc) {
	a := alloc.Status
	s.print("  %s %s[%d]: %s", a.ID, a.Group, a.Index, list(string(a.State), fmt.Sprint("version ", a.Version), when(a.Canary, "canary"),
		string(a.Health), labelled("waiting", a.Waiting), a.Reason, labelled("services", alloc.Services.Trouble)))
	for _, t := range alloc.Tasks {
		if !a.State.Final() || t.Failed {
			s.print("    %s: %s", t.Task.Name, list(string(t.Phase), when(t.Failed, "failed"), when(t.Run > 0, fmt.Sprint("run ", t.Run)),
				when(t.Restarts > 0, fmt.Sprint("restarts ", t.Restarts)), labelled("waiting", t.Waiting), labelled("held", t.Held.Text), labelled("stale", t.Stale), labelled("unknown", t.Unknown)))
		}
	}
}

func (s *script) eachTask(c *call, visit func(messages.TaskStatus)) {
	tasks := s.tasks(c)
	s.eachAlloc(c, tasks, func(_ command.ForJob, id messages.AllocID) {
		alloc, _ := s.node.View.Alloc(id)
		for _, t := range alloc.Tasks {
			if simnode.Matches(tasks, t.Task) {
				visit(t)
			}
		}
	})
}

func (s *script) why(c *call) {
	s.eachTask(c, func(t messages.TaskStatus) {
		s.print("%s: %s", t.Task, list(string(t.Phase), labelled("waiting", t.Waiting), labelled("held", t.Held.Text), labelled("stale", t.Stale)))
		for _, link := range t.RestartChain {
			s.print("  %s", link)
		}
	})
}

func (s *script) files(c *call) {
	s.eachTask(c, func(t messages.TaskStatus) {
		files := s.node.World.Dir(t.Task).Files
		for _, name := range slices.Sorted(maps.Keys(files)) {
			s.print("%s %s%s", t.Task, name, when(files[name].Inputs != "", fmt.Sprintf(" = %q", files[name].Content)))
		}
	})
}

func (s *script) services(*call) {
	var lines []string
	for id, service := range s.node.World.Consul.Services {
		line := fmt.Sprintf("%s: %s", messages.TrimServicePrefix(id), list(service.Name,
			labelled("tags", strings.Join(service.Tags, " ")), when(service.Sidecar, "with a sidecar"),
			when(len(service.Checks) > 0, fmt.Sprint("checks ", len(service.Checks)))))
		lines = append(lines, s.rename(line))
	}
	for _, e := range s.node.View.Endpoints(messages.BuiltinProvider) {
		lines = append(lines, s.rename(fmt.Sprintf("%s: %s", messages.TrimServicePrefix(e.ID), list(e.Service.Name, "built in", when(e.Unready, "unready")))))
	}
	if slices.Sort(lines); lines == nil {
		s.print("none")
	}
	for _, line := range lines {
		s.print("%s", line)
	}
}

func (s *script) env(c *call) {
	processes := s.running(c)
	prefixes := c.words
	c.words = nil
	for _, p := range processes {
		s.print("%s: %s", p.Run.Task, p.Start.Config)
		for _, name := range slices.Sorted(maps.Keys(p.Start.Env.Vars)) {
			if len(prefixes) == 0 || slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
				s.print("  %s=%s", name, p.Start.Env.Vars[name])
			}
		}
	}
}

func (s *script) effects(*call) {
	counts := map[string]int{}
	for _, e := range s.node.World.InFlight() {
		counts[codec.Name(e)]++
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		s.print("%s: %d", name, counts[name])
	}
	s.print("connections to Consul: %d", s.node.World.Connections())
}

func (s *script) settled(c *call) {
	if violation := s.node.Checker.Unsettled(); violation != nil {
		c.fail("%w", violation)
	}
}

func (s *script) clean(c *call) {
	if violation := s.node.Checker.Leaked(); violation != nil {
		c.fail("%w", violation)
	}
}

func (s *script) show(c *call) { s.filter(c, true) }
func (s *script) hide(c *call) { s.filter(c, false) }

func (s *script) filter(c *call, shown bool) {
	for len(c.words) > 0 {
		s.shown[c.next("type")] = shown
	}
}
