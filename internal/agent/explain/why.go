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
	"github.com/troupe/troupe/messages/effect"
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

	awaited  []string // the services that it waits for
	ranAgain bool     // the task has had a run since Crash, which writes to the same log
	// problems are the details that make it Wrong. wrongAnyway says that something else does too.
	problems    []string
	wrongAnyway bool
}

// Why explains a job, and then each of its current allocations and their tasks.
func Why(job api.Job, now time.Time) []Finding { return WhyPart(job, api.Current(job.Allocs), "", now) }

// WhyPart is Why for some of a job's allocations and, unless it is empty, for the task of one name.
func WhyPart(job api.Job, allocs []api.Alloc, task string, now time.Time) []Finding {
	findings := []Finding{explainJob(job, now)}
	byID := make(map[troupe.AllocID]*api.Alloc, len(job.Allocs))
	for i := range job.Allocs {
		byID[job.Allocs[i].ID] = &job.Allocs[i]
	}
	for _, a := range allocs {
		first := len(findings)
		if finding := explainAlloc(job, a, byID[a.Previous], now); len(finding.Details) > 0 {
			findings = append(findings, finding)
		}
		for _, t := range a.Tasks {
			if task == "" || task == t.Task.Name {
				findings = append(findings, explainTask(job, a, t, now))
			}
		}
		for i := first; a.Canary && i < len(findings); i++ {
			findings[i].Subject += " (canary)"
		}
	}
	// What a stopped job has left behind is nothing to mend.
	for i := range findings {
		f := &findings[i]
		f.wrongAnyway = f.Wrong || i == 0
		f.Wrong = (f.Wrong || len(f.problems) > 0) && (!job.Stopped || job.State != messages.JobDead)
		findings[0].Wrong = findings[0].Wrong || f.Wrong
	}
	return findings
}

// Troubles lists what is wrong on a node: with its own parts, and then with each job. The jobs have their Allocs.
func Troubles(health troupe.Health, jobs []api.Job, now time.Time) []Finding {
	var findings []Finding
	for _, trouble := range NodeTroubles(health) {
		findings = append(findings, Finding{Subject: "the node", State: "has trouble with " + trouble.Part, Wrong: true, Details: []string{trouble.Why}})
	}
	own := len(findings)
	for _, f := range jobTroubles(jobs, now) {
		// The node's trouble is said once, and not again for each task that it reaches.
		said := func(problem string) bool {
			return slices.ContainsFunc(findings[:own], func(node Finding) bool { return strings.HasSuffix(problem, node.Details[0]) })
		}
		if f.wrongAnyway || len(slices.DeleteFunc(f.problems, said)) > 0 {
			findings = append(findings, f)
		}
	}
	return findings
}

// NodeTrouble is why a part of the node does not work.
type NodeTrouble struct{ Part, Why string }

// NodeTroubles lists the parts of a node that have trouble.
func NodeTroubles(health troupe.Health) []NodeTrouble {
	all := []NodeTrouble{
		{"the store", health.Store}, {"the journal", health.Journal}, {"the stored events", health.Events}, {"the clock", health.Clock}, {"Consul", health.Consul}, {"Vault", health.Vault},
		{"Nomad's servers", health.Cluster},
	}
	for _, name := range slices.Sorted(maps.Keys(health.Drivers)) {
		all = append(all, NodeTrouble{"the " + name + " driver", health.Drivers[name]})
	}
	return slices.DeleteFunc(all, func(t NodeTrouble) bool { return t.Why == "" })
}

// Label names an allocation or, if task is not empty, one of its tasks.
func Label(a api.Alloc, task string) string {
	return timeline.Label(a.Placement.Job, a.Group, a.Index, task)
}

func explainAlloc(job api.Job, a api.Alloc, previous *api.Alloc, now time.Time) Finding {
	f := Finding{Subject: Label(a, ""), State: "is " + string(a.State), Job: job.Key, Alloc: a.ID}
	switch {
	case a.State.Final():
		f.State = map[messages.AllocState]string{messages.AllocComplete: "ended ", messages.AllocFailed: "failed "}[a.State] + Ago(a.FinishedAt, now)
		f.Wrong = a.Current() && (a.State == messages.AllocFailed || a.TimedOut || Serves(job))
		if !slices.ContainsFunc(a.Tasks, func(t troupe.Task) bool { return t.Failed }) { // or that task says it
			f.add("", a.Reason)
		}
	case !a.Running():
		f.State = "is not running"
	case a.HealthNow == messages.Unhealthy:
		f.State = "is running, but not healthy"
	case a.HealthNow == "":
		f.State = "is running, and its health is not known"
	}
	f.problem("", a.Waiting)
	if !a.State.Final() {
		f.add("it is ending: ", cmp.Or(a.Reason, a.Stop))
	}
	f.problem("its services cannot be updated: ", a.Services.Trouble)
	for _, text := range inMaintenance(a) {
		f.problem("", text)
	}
	for _, check := range a.Checks {
		if check.Failing() {
			f.problem("", Check(check))
		}
	}
	if a.HealthNow == "" && a.Services.Trouble == "" {
		f.addUnreadChecks(a, now)
	}
	if a.Health == messages.Unhealthy && !a.State.Final() {
		f.add("", strings.TrimSuffix("its rollout has found it unhealthy: "+a.WhyUnhealthy, ": "))
	}
	explained := slices.ContainsFunc(a.Tasks, func(t troupe.Task) bool { return t.Crash != nil })
	if previous != nil && !explained && (previous.State == messages.AllocFailed || previous.Version == a.Version) {
		f.add(fmt.Sprintf("it replaced %s %s: ", previous.ID.Short(), Ago(a.CreatedAt, now)), previous.Reason)
	}
	f.add("it was replaced by ", a.Next.Short())
	return f
}

// inMaintenance has a sentence for each of an allocation's services that is in Consul's maintenance mode.
func inMaintenance(a api.Alloc) (texts []string) {
	for _, endpoint := range a.Services.Endpoints {
		if slices.Contains(a.Services.Maintenance, endpoint.ID) {
			texts = append(texts, "service "+endpoint.Service.Name+" gets no traffic, since Consul has it or its node in maintenance mode")
		}
	}
	return texts
}

// Check describes a check with the start of its output, in one line.
func Check(c troupe.Check) string {
	return messages.DescribeCheck(c.Name, c.Service, c.Status, timeline.Shorten(strings.Join(strings.Fields(c.Output), " "), effect.MaxCheckOutput))
}

// addUnreadChecks names the checks without a result. That is wrong only once they have long been due.
func (f *Finding) addUnreadChecks(a api.Alloc, now time.Time) {
	const slack = 30 * time.Second
	for _, endpoint := range a.Services.Endpoints {
		for _, probe := range endpoint.Probes {
			if check := probe.Check; a.Services.Checks[probe.ID] == "" {
				f.add("", messages.NameCheck(check.Name, endpoint.Service.Name)+" has no result yet")
				due := time.Duration(max(check.SuccessBeforePassing, 1))*(check.Interval+check.Timeout) + slack
				f.Wrong = f.Wrong || now.Sub(a.ModifiedAt.Std()) > due
			}
		}
	}
}

// problem is add for a detail that makes the finding wrong.
func (f *Finding) problem(lead, detail string) {
	f.add(lead, detail)
	if detail != "" {
		f.problems = append(f.problems, detail)
	}
}

func (f *Finding) add(lead, detail string) {
	if detail != "" {
		f.Details = append(f.Details, lead+detail)
	}
}

func explainTask(job api.Job, a api.Alloc, task troupe.Task, now time.Time) Finding {
	f := Finding{Subject: Label(a, task.Task.Name), Job: a.Placement.Job, Alloc: a.ID, Task: task.Task.Name, Crash: task.Crash, Restart: task.RestartChain, RestartedAt: task.RestartedAt.Std()}
	f.ranAgain = task.Crash != nil && task.Crash.Task == task.Task && task.Run > task.Crash.Run
	switch task.Phase {
	case messages.TaskRunning:
		f.State = "is running, and started " + Ago(task.StartedAt, now)
	case messages.TaskStarting:
		f.State = "is starting"
	case messages.TaskDraining, messages.TaskStopping:
		f.State = "is stopping"
		f.add("", lastEventText(task))
	case messages.TaskBackoff:
		f.State, f.Wrong = "is waiting to restart, and starts "+NextStart(task, now), true
	case messages.TaskDead:
		if f.State = "has finished"; task.Failed {
			f.State, f.Wrong = "has failed", a.Current()
		} else if task.Exit == nil || !task.Exit.Success() {
			f.State = "has been stopped"
		}
		f.add("", lastEventText(task))
	default:
		if f.State = "is waiting to start"; task.Waiting == "" && a.Waiting == "" {
			f.add("", lastEventText(task))
		}
	}
	if task.Unknown != "" {
		f.State = "may or may not be running"
		f.problem("", task.Unknown)
	}
	// A task waits in good order for its allocation, and a running one for the replicas ahead of it.
	f.awaited = awaitedIn(job, task.Waiting)
	if task.Phase == messages.TaskWaiting && !f.AwaitsServices() || task.Phase == messages.TaskRunning && len(job.Recovering) > 0 {
		f.add("", task.Waiting)
	} else {
		f.problem("", task.Waiting)
	}
	if held := task.Held; held.Text != "" {
		f.add("", fmt.Sprintf("%s, for %s more", held.Text, max(held.Until.Std().Sub(now), 0).Round(time.Second)))
	}
	f.problem("its files may be out of date: ", task.Stale)
	if task.Phase == messages.TaskRunning {
		f.add("", lastChange(task, now))
		f.addRecovery(a, task, now)
		if task.OOMAt != 0 {
			f.add("", "one of its processes was killed for lack of memory "+Ago(task.OOMAt, now))
			f.Wrong = f.Wrong || now.Sub(task.OOMAt.Std()) < recently
		}
		if task.StartedAt < a.MovedAt && a.Placement.Address == "" {
			f.add("", "it started before its ports moved to another address; if it listens on the old one alone, restart it")
		}
	}
	return f
}

// addRecovery is for a running task. It is to blame if it has crashed lately, or if its checks fail since a change.
func (f *Finding) addRecovery(a api.Alloc, task troupe.Task, now time.Time) {
	lately := func(at messages.Time) bool { return now.Sub(at.Std()) < recently }
	if crash := task.Crash; crash != nil {
		f.add("", "it last failed "+Ago(crash.At, now))
		if crash.ChangeSince.Text != "" {
			f.add("", "after that, "+crash.ChangeSince.Text+", and it runs with the changed file")
		}
		mayRecur := crash.Task == task.Task && crash.ChangeSince.Text == ""
		f.Wrong = f.Wrong || lately(crash.At) && (mayRecur || a.HealthNow == messages.Unhealthy)
	}
	changed := slices.ContainsFunc(task.Templates, func(t messages.TemplateStatus) bool { return t.Cause != "" })
	f.Wrong = f.Wrong || changed && (lastChange(task, now) != "" || len(f.Restart) > 0) && slices.ContainsFunc(a.Checks, troupe.Check.Failing)
}

// recently is how long a crash or an OOM kill still counts as what is wrong with a task that runs.
const recently = 5 * time.Minute

// NextStart says when a task in backoff starts next.
func NextStart(task troupe.Task, now time.Time) string {
	return fmt.Sprintf("in %s", max(task.NextStart.Std().Sub(now), 0).Round(time.Second))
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
