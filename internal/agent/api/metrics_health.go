package api

import (
	"cmp"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/messages"
)

// addReplicas covers the jobs that are meant to serve.
func (s snapshot) addReplicas(jobs []troupe.Job, allocs []troupe.Alloc) {
	labels := []string{"namespace", "job_id", "group"}
	desired := s.gauge("troupe_replicas_desired", "Replicas that a group should have.", labels...)
	running := s.gauge("troupe_replicas_running", "Replicas whose main tasks run.", labels...)
	healthy := s.gauge("troupe_replicas_healthy", "Running replicas whose checks pass now.", labels...)
	unknown := s.gauge("troupe_replicas_unknown", "Running replicas whose health is not known.", labels...)
	byJob := map[troupe.JobKey][]troupe.Alloc{}
	for _, a := range allocs {
		byJob[a.Job.Key] = append(byJob[a.Job.Key], a)
	}
	for _, job := range jobs {
		if job.Stopped || job.Job.Type.Finite() {
			continue
		}
		for _, g := range countGroups(job, byJob[job.Key]) {
			values := []string{label(job.Key.Namespace), label(job.Key.ID), label(g.Name)}
			desired.WithLabelValues(values...).Set(float64(g.Desired))
			running.WithLabelValues(values...).Set(float64(g.Running))
			healthy.WithLabelValues(values...).Set(float64(g.Healthy))
			unknown.WithLabelValues(values...).Set(float64(g.Unknown))
		}
	}
}

// addChecks leaves their output out, since each new text would be a new series.
func (s snapshot) addChecks(allocs []troupe.Alloc) {
	checks := s.gauge("troupe_checks", "A group's checks by name and status.", "namespace", "job_id", "group", "service", "check", "status")
	for _, a := range allocs {
		for _, check := range a.Checks() {
			for _, status := range []messages.CheckStatus{messages.Passing, messages.Warning, messages.Critical, ""} {
				series := checks.WithLabelValues(label(a.Job.Key.Namespace), label(cmp.Or(a.Job.Parent, a.Job.Key.ID)), label(a.Group),
					label(check.Service), label(check.Name), cmp.Or(string(status), "unknown"))
				if status == check.Status {
					series.Inc()
				}
			}
		}
	}
}
