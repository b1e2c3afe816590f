package run

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/troupe/troupe/messages"
)

// Problem is sim.Problem.
type Problem struct {
	Job     messages.JobKey
	Upgrade bool
	Outcome string
	Causes  []string
}

// noteTrouble keeps what is wrong with a replica, which its status loses once it is stopped.
func (r *replica) noteTrouble() {
	var crash, waiting string
	for _, t := range r.Tasks {
		if t.Crash != nil && len(t.Crash.Causes) > 0 && t.Crash.Task == t.Task {
			crash = cmp.Or(crash, fmt.Sprintf("task %q: %s", t.Task.Name, t.Crash.Causes[len(t.Crash.Causes)-1].Text))
		}
		if t.Waiting != "" && (waiting == "" || t.Phase != messages.TaskWaiting) {
			waiting = fmt.Sprintf("task %q: %s", t.Task.Name, t.Waiting)
		}
	}
	if r.Status.State == messages.AllocFailed {
		r.trouble = cmp.Or(r.Status.Reason, crash)
	} else {
		r.trouble = cmp.Or(crash, r.Status.Waiting, waiting, r.Services.Trouble)
	}
}

// causes says why a version of a job has not become healthy: what its replicas and its status tell, and which settings lead to that.
func (t *tally) causes(job *messages.Job, status *messages.JobStatus) (causes []string) {
	for _, group := range job.Groups {
		var found []string
		if why := status.Unplaced[group.Name]; why != "" {
			found = append(found, "it cannot be placed: "+why)
		}
		late := false
		for _, id := range slices.Sorted(maps.Keys(t.replicas)) {
			r := t.replicas[id]
			if s := &r.Status; s.Group == group.Name && (s.Spec == job.Spec || s.Job.Key != job.Key && s.Job.Key.DescendsFrom(job.Key)) && s.Health != messages.Healthy {
				found, late = append(found, r.trouble), late || r.trouble == "" && s.Deployment != ""
			}
		}
		slices.Sort(found)
		if found = slices.Compact(found); late {
			found = append(found, slowChecks(&group)...)
		}
		for _, port := range group.Network.Ports {
			if slices.ContainsFunc(found, func(text string) bool { return strings.Contains(text, fmt.Sprintf("port %d ", port.Static)) }) {
				found = append(found, t.portRivals(job, &group, port))
			}
		}
		for _, text := range found {
			if text != "" {
				causes = append(causes, fmt.Sprintf("group %q: %s", group.Name, text))
			}
		}
	}
	if len(causes) == 0 {
		return status.Notes
	}
	return causes
}

// portRivals says who else needs a static port.
func (t *tally) portRivals(job *messages.Job, group *messages.Group, port messages.Port) string {
	var rivals []string
	if count := wantedCount(job, group); count > 1 {
		rivals = append(rivals, fmt.Sprintf("count = %d", count))
	}
	if group.Update.Canary > 0 {
		rivals = append(rivals, fmt.Sprintf("canary = %d", group.Update.Canary))
	}
	for _, r := range t.replicas {
		s := &r.Status
		other := s.Job.Key != job.Key || s.Group != group.Name
		if other && slices.ContainsFunc(s.Job.Group(s.Group).Network.Ports, func(p messages.Port) bool { return p.Static == port.Static }) {
			rivals = append(rivals, fmt.Sprintf("group %q of job %s, which has that port too", s.Group, s.Job.Key))
		}
	}
	if slices.Sort(rivals); len(rivals) == 0 {
		return ""
	}
	return fmt.Sprintf("port %q has static = %d, which only one replica on a node can hold; that rules out %s", port.Label, port.Static, strings.Join(slices.Compact(rivals), " and "))
}

// slowChecks names the checks whose first run can come too late for a deployment.
func slowChecks(group *messages.Group) (found []string) {
	services, update := slices.Clone(group.Services), group.Update
	for _, task := range group.Tasks {
		services = append(services, task.Services...)
	}
	for _, service := range services {
		for _, check := range service.Checks {
			if service.Provider != messages.BuiltinProvider && check.Type != messages.ScriptCheck && check.Interval+update.MinHealthyTime >= update.HealthyDeadline*9/10 {
				found = append(found, fmt.Sprintf("a check of service %q has interval = %s, and Consul may wait that long before its first run; with min_healthy_time = %s, that leaves too little of healthy_deadline = %s",
					service.Name, check.Interval, update.MinHealthyTime, update.HealthyDeadline))
			}
		}
	}
	return found
}
