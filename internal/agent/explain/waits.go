package explain

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/text/suggest"
)

// awaitedIn lists the services of a job's troupe_wait_for that a task's or a rollout's text about its wait names.
func awaitedIn(job api.Job, text string) []string {
	_, names, _ := strings.Cut(text, "healthy instance")
	return slices.DeleteFunc(slices.Clone(job.WaitsFor), func(name string) bool { return !strings.Contains(names, strconv.Quote(name)) })
}

// AwaitsServices reports whether it is about a wait for services.
func (f Finding) AwaitsServices() bool { return len(f.awaited) > 0 }

// AddAbsentServices says of each awaited service if no job is there to bring it.
// list gives the jobs of all namespaces, and is called only if something waits.
func AddAbsentServices(findings []Finding, list func() ([]api.Job, error)) {
	if !slices.ContainsFunc(findings, Finding.AwaitsServices) {
		return
	}
	jobs, err := list()
	if err != nil { // The findings are true without it.
		return
	}
	for i := range findings {
		f := &findings[i]
		for _, service := range f.awaited {
			f.add("", whyAbsent(service, f.Job.Namespace, jobs))
		}
	}
}

func whyAbsent(service, namespace string, jobs []api.Job) (why string) {
	var known []string
	mayBe := func(name string) bool {
		start, _, unresolved := strings.Cut(name, "${")
		return name == service || unresolved && strings.HasPrefix(service, start)
	}
	for _, job := range jobs {
		names := job.ConsulServices
		if job.Key.Namespace == namespace {
			names = slices.Concat(names, job.BuiltinServices)
		} else if why == "" && slices.Contains(job.BuiltinServices, service) {
			why = fmt.Sprintf("job %s has a built-in service %q, but that counts only in its own namespace", job.Key, service)
		}
		switch known = append(known, names...); {
		case !job.Stopped && slices.ContainsFunc(names, mayBe):
			return ""
		case slices.Contains(names, service):
			why = fmt.Sprintf("service %q belongs to job %s, which is stopped", service, job.Key)
		}
	}
	if why != "" {
		return why
	}
	return fmt.Sprintf("no job that you can see on this node has a service %q%s", service, suggest.Hint(service, known))
}
