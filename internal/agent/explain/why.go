package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/api"
	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/messages"
)

// Finding explains the state of a job, an allocation or a task.
type Finding struct {
	// Subject and State make a sentence, such as "web[0]/server" "is running".
	Subject, State string
	// Wrong says that it is something to mend.
	Wrong bool `json:",omitempty"`
	// Job, Alloc and Task say what it is about, as far as they apply.
	Job     troupe.JobKey  `json:",omitzero"`
	Alloc   troupe.AllocID `json:",omitempty"`
	Task    string         `json:",omitempty"`
	Details []string       `json:",omitempty"`
	// Crash is the run whose end explains it. [AddStderr] gives Stderr the last lines of that run.
	Crash  *messages.Crash `json:",omitempty"`
	Stderr []string        `json:",omitempty"`
	// Restart is the chain that led to the last restart, from the first cause on.
	Restart     []string  `json:",omitempty"`
	RestartedAt time.Time `json:",omitzero"`
}

// Why explains a job, and then each of its current allocations and their tasks.
func Why(job api.Job, now time.Time) []Finding { return WhyPart(job, api.Current(job.Allocs), "", now) }

// WhyPart is Why for some of a job's allocations and, unless it is empty, for the task of one name.
func WhyPart(job api.Job, allocs []api.Alloc, task string, now time.Time) []Finding {
	findings := []Finding{{Subject: job.Key.String(), State: "is " + JobState(job), Job: job.Key, Details: JobNotes(job)}}
	for _, a := range allocs {
		if finding := explainAlloc(job, a, now); len(finding.Details) > 0 {
			findings = append(findings, finding)
		}
		for _, t := range a.Tasks {
			if task == "" || task == t.Task.Name {
				findings = append(findings, explainTask(a, t, now))
			}
		}
	}
	return findings
}

// Troubles lists what is wrong on a node: with its own parts, and then with each job. The jobs have their Allocs.
func Troubles(health troupe.Health, jobs []api.Job, now time.Time) (findings []Finding) {
	for _, job := range jobs {
		findings = append(findings, slices.DeleteFunc(Why(job, now), func(f Finding) bool { return !f.Wrong })...)
	}
	return findings
}

// JobState is a job's state in one word.
func JobState(job api.Job) string {
	switch {
	case job.Stopped && job.State == messages.JobDead:
		return "stopped"
	case job.Stopped:
		return "stopping"
	case job.Failed:
		return "failed"
	case job.State == messages.JobDead && job.Type.Finite():
		return "complete"
	default:
		return string(job.State)
	}
}

// JobNotes says what a job lacks or waits for.
func JobNotes(job api.Job) (notes []string) {
	for _, group := range slices.Sorted(maps.Keys(job.Unplaced)) {
		notes = append(notes, fmt.Sprintf("group %q does not fit this node: %s", group, job.Unplaced[group]))
	}
	notes = append(notes, job.Notes...)
	for i, d := range job.Deployments {
		// After a rollback, the failure that explains the present version is the one before it.
		current := d.Version == job.Versions[0].Number
		if current && d.State == messages.DeploymentRunning && len(job.Notes) == 0 {
			notes = append(notes, fmt.Sprintf("version %d is rolling out: %s", d.Version, progress(d)))
		} else if i < 2 && d.State == messages.DeploymentFailed && (current || strings.Contains(d.Description, "rolling back")) {
			if !current && job.Deployments[0].State == messages.DeploymentSuccessful {
				d.Description = strings.Replace(d.Description, "rolling back", "rolled back", 1)
			}
			notes = append(notes, fmt.Sprintf("the rollout of version %d failed: %s", d.Version, d.Description))
		}
	}
	if job.NextLaunch != 0 {
		notes = append(notes, "its next launch is at "+job.NextLaunch.Std().Format(time.DateTime+" MST"))
	}
	if job.Parameterized && job.Parent == "" && !job.Stopped {
		notes = append(notes, "it runs once for each `runtime dispatch`")
	}
	return notes
}

// progress counts a deployment's healthy allocations.
func progress(d messages.Deployment) string {
	healthy, desired := 0, 0
	for _, g := range d.Groups {
		healthy, desired = healthy+g.Healthy, desired+g.Desired
	}
	return fmt.Sprintf("%d of %d healthy", healthy, desired)
}

// Label names an allocation or, if task is not empty, one of its tasks.
func Label(a api.Alloc, task string) string {
	return timeline.Label(a.Placement.Job, a.Group, a.Index, task)
}

func explainAlloc(job api.Job, a api.Alloc, now time.Time) Finding {
	f := Finding{Subject: Label(a, ""), State: "is " + string(a.State), Job: job.Key, Alloc: a.ID, Wrong: a.HealthNow != messages.Healthy}
	f.add("", a.Waiting)
	if a.State.Final() {
		f.State = map[messages.AllocState]string{messages.AllocComplete: "ended ", messages.AllocFailed: "failed "}[a.State] + Ago(a.FinishedAt, now)
		f.add("", a.Reason)
	} else {
		f.add("it is ending: ", cmp.Or(a.Reason, a.Stop))
	}
	f.add("its services are not registered: ", a.Services.Trouble)
	if a.Health == messages.Unhealthy {
		f.add("", "its rollout has found it unhealthy")
	}
	for _, endpoint := range a.Services.Endpoints {
		for _, probe := range endpoint.Probes {
			if status := a.Services.Checks[probe.ID]; status != "" && status != messages.Passing {
				f.add("", fmt.Sprintf("check %q of service %s is %s", probe.Check.Name, endpoint.Service.Name, status))
			}
		}
	}
	if i := slices.IndexFunc(job.Allocs, func(other api.Alloc) bool { return other.ID == a.Previous }); i >= 0 {
		previous := job.Allocs[i]
		f.add(fmt.Sprintf("it replaced %s %s: ", previous.ID.Short(), Ago(a.CreatedAt, now)), previous.Reason)
	}
	f.add("it was replaced by ", a.Next.Short())
	return f
}

func (f *Finding) add(lead, detail string) {
	if detail != "" {
		f.Details = append(f.Details, lead+detail)
	}
}

func explainTask(a api.Alloc, task troupe.Task, now time.Time) Finding {
	f := Finding{Subject: Label(a, task.Task.Name), Job: a.Placement.Job, Alloc: a.ID, Task: task.Task.Name, Crash: task.Crash, Restart: task.RestartChain, RestartedAt: task.RestartedAt.Std()}
	switch task.Phase {
	case messages.TaskRunning:
		f.State = "is running, and started " + Ago(task.StartedAt, now)
	case messages.TaskStarting:
		f.State = "is starting"
	case messages.TaskDraining, messages.TaskStopping:
		f.State = "is stopping"
		f.add("", lastEventText(task))
	case messages.TaskBackoff:
		f.State = "is waiting to restart"
	case messages.TaskDead:
		if f.State = "has finished"; task.Failed {
			f.State = "has failed"
		}
		f.add("", lastEventText(task))
	default:
		if f.State = "is waiting to start"; task.Waiting == "" && a.Waiting == "" {
			f.add("", lastEventText(task))
		}
	}
	f.add("", task.Waiting)
	if held := task.Held; held.Text != "" {
		f.add("", fmt.Sprintf("%s, for %s more", held.Text, max(held.Until.Std().Sub(now), 0).Round(time.Second)))
	}
	f.add("its files may be out of date: ", task.Stale)
	if task.Phase == messages.TaskRunning {
		f.add("", lastChange(task, now))
		if task.StartedAt < a.MovedAt && a.Placement.Address == "" {
			f.add("", "it started before its ports moved to another address; if it listens on the old one alone, restart it")
		}
	}
	return f
}

func lastEventText(task troupe.Task) string {
	if len(task.Events) == 0 {
		return ""
	}
	return task.Events[len(task.Events)-1].Text
}

// lastChange is the latest signal or script that the present run has had.
func lastChange(task troupe.Task, now time.Time) string {
	for _, e := range slices.Backward(task.Events) {
		if e.At >= task.StartedAt && (e.Type == messages.EventSignaling || e.Type == messages.EventScript) {
			return Ago(e.At, now) + ", " + e.Text
		}
	}
	return ""
}
