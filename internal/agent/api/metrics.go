package api

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"runtime"
	"runtime/metrics"
	"strings"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/messages"
)

// samples holds the values of one metric by their labels.
type samples map[string]uint64

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// labels takes names and values in turn.
func labels(pairs ...string) string {
	var parts []string
	for i := 0; i < len(pairs); i += 2 {
		parts = append(parts, pairs[i]+`="`+labelEscaper.Replace(strings.ToValidUTF8(pairs[i+1], "\uFFFD"))+`"`)
	}
	return "{" + strings.Join(parts, ",") + "}"
}

// zeros starts a sample for each state, so that none is absent while nothing is in it.
func zeros[State ~string](label string, states ...State) samples {
	s := samples{}
	for _, state := range states {
		s[labels(label, string(state))] = 0
	}
	return s
}

// exposition is a page in Prometheus's text format.
type exposition struct{ bytes.Buffer }

func (e *exposition) add(name, help string, values samples) {
	kind := "gauge"
	if strings.HasSuffix(name, "_total") {
		kind = "counter"
	}
	fmt.Fprintf(e, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, kind)
	for _, labels := range sortedKeys(values) {
		fmt.Fprintf(e, "%s%s %d\n", name, labels, values[labels])
	}
}

func single[N int | uint64](value N) samples { return samples{"": uint64(value)} }

func writeMetrics(c *call) error {
	if format := c.query.Get("format"); format != "" && format != "prometheus" {
		return badRequest("Troupe has metrics only in the format prometheus")
	}
	jobs, jobsErr := c.node.Jobs(c.ctx)
	allocs, allocsErr := c.node.Allocs(c.ctx, troupe.AllocFilter{})
	health, healthErr := c.node.Health(c.ctx)
	if err := cmp.Or(jobsErr, allocsErr, healthErr); err != nil {
		return err
	}
	var e exposition
	e.add("troupe_build_info", "The version of the agent.", samples{labels("version", c.options.Version): 1})
	e.addJobs(jobs)
	e.addAllocs(allocs)
	e.addHealth(health)
	e.add("troupe_http_streams", "Open streams and blocking queries.", single(len(c.streams)))
	e.add("troupe_panics_total", "Bugs that the agent has recovered from.", samples{labels("part", "actors"): health.Panics, labels("part", "http"): c.panics.Load()})
	e.addRuntime()
	c.begin(http.StatusOK, "text/plain; version=0.0.4; charset=utf-8")
	_, err := e.WriteTo(c.w)
	return err
}

func (e *exposition) addJobs(jobs []troupe.Job) {
	states, unplaced := zeros("state", messages.JobPending, messages.JobRunning, messages.JobDead), 0
	for _, job := range jobs {
		states[labels("state", string(job.State))]++
		unplaced += len(job.Unplaced)
	}
	e.add("troupe_jobs", "Jobs by state.", states)
	e.add("troupe_groups_unplaced", "Groups that do not fit this node.", single(unplaced))
}

func (e *exposition) addAllocs(allocs []troupe.Alloc) {
	states := zeros("state", messages.AllocPending, messages.AllocRunning, messages.AllocComplete, messages.AllocFailed)
	phases := zeros("phase", messages.TaskWaiting, messages.TaskPreparing, messages.TaskStarting, messages.TaskRunning,
		messages.TaskDraining, messages.TaskStopping, messages.TaskBackoff, messages.TaskDead)
	restarts, stale := samples{}, 0
	for _, a := range allocs {
		states[labels("state", string(a.State))]++
		job := cmp.Or(a.Job.Parent, a.Job.Key.ID) // Children would each make a new series.
		for _, task := range a.Tasks {
			phases[labels("phase", string(task.Phase))]++
			restarts[labels("namespace", a.Job.Key.Namespace, "job_id", job, "group", a.Group, "task", task.Task.Name)] += uint64(task.Restarts)
			if task.Stale != "" {
				stale++
			}
		}
	}
	e.add("troupe_allocations", "Allocations by state.", states)
	e.add("troupe_tasks", "Tasks by phase.", phases)
	e.add("troupe_tasks_stale", "Tasks whose templates may be out of date.", single(stale))
	e.add("troupe_task_restarts", "Restarts of the tasks in the allocations that are kept.", restarts)
}

func (e *exposition) addHealth(health troupe.Health) {
	trouble := zeros("part", "store", "journal", "consul", "vault")
	for part, why := range map[string]string{"store": health.Store, "journal": health.Journal, "consul": health.Consul, "vault": health.Vault} {
		if why != "" {
			trouble[labels("part", part)] = 1
		}
	}
	e.add("troupe_trouble", "1 while a part has trouble.", trouble)
	e.add("troupe_pending_writes", "What is still to be written to or removed from a server.",
		samples{labels("part", "consul"): uint64(health.ConsulPending), labels("part", "vault"): uint64(health.VaultPending)})
	e.add("troupe_steps_total", "Inputs that the actors have handled.", single(health.Steps))
	e.add("troupe_commits_total", "Writes to the store.", single(health.Commits))
	e.add("troupe_queued_inputs", "Inputs that wait for the actors.", single(health.Queued))
	e.add("troupe_effects", "Operations in flight.", single(health.Effects))
}

func (e *exposition) addRuntime() {
	memory := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/total:bytes"}, {Name: "/gc/heap/live:bytes"}}
	metrics.Read(memory)
	e.add("go_goroutines", "Goroutines of the agent.", single(runtime.NumGoroutine()))
	e.add("go_memstats_heap_alloc_bytes", "Bytes of objects on the agent's heap.", single(memory[0].Value.Uint64()))
	e.add("go_gc_heap_live_bytes", "Bytes of those that the last collection found in use.", single(memory[2].Value.Uint64()))
	e.add("go_memstats_sys_bytes", "Bytes that the agent has mapped.", single(memory[1].Value.Uint64()))
}
