package api

import (
	"cmp"
	"runtime"
	"runtime/metrics"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/messages"
)

// snapshot is a registry that holds the metrics of one request.
type snapshot struct{ *prometheus.Registry }

func (s snapshot) gauge(name, help string, labels ...string) *prometheus.GaugeVec {
	gauge := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	s.MustRegister(gauge)
	return gauge
}

func (s snapshot) counter(name, help string, labels ...string) *prometheus.CounterVec {
	counter := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	s.MustRegister(counter)
	return counter
}

// startAtZero creates a series for each state, so that an empty state is 0 and not absent.
func startAtZero[State ~string](gauge *prometheus.GaugeVec, states ...State) {
	for _, state := range states {
		gauge.WithLabelValues(string(state))
	}
}

// label makes a name valid as a label's value.
func label(name string) string { return strings.ToValidUTF8(name, "\uFFFD") }

// taskLabels returns the values of namespace, job_id, group and task.
func taskLabels(a troupe.Alloc, task troupe.Task) []string {
	job := cmp.Or(a.Job.Parent, a.Job.Key.ID) // Otherwise each child job would make a new series.
	return []string{label(a.Job.Key.Namespace), label(job), label(a.Group), label(task.Task.Name)}
}

func writeMetrics(c *call) error {
	if format := c.query.Get("format"); format != "" && format != "prometheus" {
		return badRequest("Troupe has metrics only in the format prometheus")
	}
	jobs, allocs := c.allJobs(), c.allocsOf(troupe.JobKey{})
	health, err := c.node.Health(c.ctx)
	if err := cmp.Or(c.err, err); err != nil {
		return err
	}
	s := snapshot{prometheus.NewRegistry()}
	s.gauge("troupe_build_info", "The version of the agent.", "version").WithLabelValues(label(c.options.Version)).Set(1)
	s.gauge("troupe_http_streams", "Open streams and blocking queries.").With(nil).Set(float64(len(c.streams)))
	panics := s.counter("troupe_panics_total", "Bugs that the agent has recovered from.", "part")
	panics.WithLabelValues("actors").Add(float64(health.Panics))
	panics.WithLabelValues("http").Add(float64(c.panics.Load()))
	s.addJobs(jobs)
	s.addRuns(jobs)
	s.addAllocs(allocs)
	s.addReplicas(jobs, allocs)
	s.addChecks(allocs)
	s.addHealth(health, c.node.Info())
	s.addRuntime()
	s.addUsage(c.ctx, c.node, allocs)
	promhttp.HandlerFor(s, promhttp.HandlerOpts{DisableCompression: true}).ServeHTTP(c.w, c.r)
	return nil
}

func (s snapshot) addJobs(jobs []troupe.Job) {
	states := s.gauge("troupe_jobs", "Jobs by state.", "state")
	unplaced := s.gauge("troupe_groups_unplaced", "Groups that do not fit this node.").With(nil)
	startAtZero(states, messages.JobPending, messages.JobRunning, messages.JobDead)
	for _, job := range jobs {
		states.WithLabelValues(string(job.State)).Inc()
		unplaced.Add(float64(len(job.Unplaced)))
	}
}

// addRuns gives a job its series from the start, so that an alert also fires for one that never succeeds.
func (s snapshot) addRuns(jobs []troupe.Job) {
	gauge := func(name, help string) *prometheus.GaugeVec { return s.gauge(name, help, "namespace", "job_id") }
	success := gauge("troupe_job_last_success_timestamp_seconds", "When a run of a periodic or parameterized job last succeeded, or 0.")
	failed := gauge("troupe_job_last_run_failed", "1 if a run has failed, and none has succeeded since.")
	created := gauge("troupe_job_created_timestamp_seconds", "When a periodic or parameterized job was first submitted.")
	for _, job := range jobs {
		// A job with both blocks has no runs that end. Each of its dispatches is a periodic job.
		if job.Stopped || (job.Job.Periodic != nil) == (job.Job.Parameterized != nil) {
			continue
		}
		labels := []string{label(job.Key.Namespace), label(job.Key.ID)}
		success.WithLabelValues(labels...).Set(job.LastSuccess.Sub(0).Seconds())
		created.WithLabelValues(labels...).Set(job.CreatedAt.Sub(0).Seconds())
		if series := failed.WithLabelValues(labels...); job.LastRunFailed() {
			series.Set(1)
		}
	}
}

func (s snapshot) addAllocs(allocs []troupe.Alloc) {
	states := s.gauge("troupe_allocations", "Allocations by state.", "state")
	phases := s.gauge("troupe_tasks", "Tasks by phase.", "phase")
	stale := s.gauge("troupe_tasks_stale", "Tasks whose templates may be out of date.").With(nil)
	restarts := s.gauge("troupe_task_restarts", "Restarts of the tasks in the allocations that are kept.", "namespace", "job_id", "group", "task")
	startAtZero(states, messages.AllocPending, messages.AllocRunning, messages.AllocComplete, messages.AllocFailed)
	startAtZero(phases, messages.TaskWaiting, messages.TaskPreparing, messages.TaskStarting, messages.TaskRunning,
		messages.TaskDraining, messages.TaskStopping, messages.TaskBackoff, messages.TaskDead)
	for _, a := range allocs {
		states.WithLabelValues(string(a.State)).Inc()
		for _, task := range a.Tasks {
			phases.WithLabelValues(string(task.Phase)).Inc()
			restarts.WithLabelValues(taskLabels(a, task)...).Add(float64(task.Restarts))
			if task.Stale != "" {
				stale.Inc()
			}
		}
	}
}

func (s snapshot) addHealth(health troupe.Health, info troupe.Info) {
	trouble := s.gauge("troupe_trouble", "1 while a part has trouble.", "part")
	parts := map[string]string{"store": health.Store, "journal": health.Journal, "events": health.Events, "consul": health.Consul, "vault": health.Vault, "cluster": health.Cluster}
	for name := range info.Drivers {
		parts["driver."+label(name)] = ""
	}
	for name, why := range health.Drivers {
		parts["driver."+label(name)] = why
	}
	for part, why := range parts {
		if series := trouble.WithLabelValues(part); why != "" {
			series.Set(1)
		}
	}
	pending := s.gauge("troupe_pending_writes", "What is still to be written to or removed from a server.", "part")
	pending.WithLabelValues("consul").Set(float64(health.ConsulPending))
	pending.WithLabelValues("vault").Set(float64(health.VaultPending))
	pending.WithLabelValues("cluster").Set(float64(health.ClusterPending))
	s.counter("troupe_steps_total", "Inputs that the actors have handled.").With(nil).Add(float64(health.Steps))
	s.counter("troupe_commits_total", "Writes to the store.").With(nil).Add(float64(health.Commits))
	s.gauge("troupe_queued_inputs", "Inputs that wait for the actors.").With(nil).Set(float64(health.Queued))
	s.gauge("troupe_effects", "Operations in flight.").With(nil).Set(float64(health.Effects))
}

func (s snapshot) addRuntime() {
	memory := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/total:bytes"}}
	metrics.Read(memory)
	s.gauge("go_goroutines", "Goroutines of the agent.").With(nil).Set(float64(runtime.NumGoroutine()))
	s.gauge("go_memstats_heap_alloc_bytes", "Bytes of objects on the agent's heap.").With(nil).Set(float64(memory[0].Value.Uint64()))
	s.gauge("go_gc_heap_live_bytes", "Bytes of those that the last collection found in use.").With(nil).Set(float64(memory[1].Value.Uint64()))
	s.gauge("go_memstats_sys_bytes", "Bytes that the agent has mapped.").With(nil).Set(float64(memory[2].Value.Uint64()))
}
