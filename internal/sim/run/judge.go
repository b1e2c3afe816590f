package run

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/internal/job/waits"
	"github.com/troupe/troupe/internal/sim/model"
	"github.com/troupe/troupe/internal/sim/trial"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

// Scenario is what happens to given jobs, besides faults. See sim.Scenario.
type Scenario struct {
	Then       []*messages.Job
	Data       map[model.Datum]string
	BadKey     model.Datum
	BadVersion bool
	// Templates executes templates, which the model only reads. It may be nil.
	Templates *trial.Engine
}

// Verdict is how given jobs fared.
type Verdict struct {
	Groups   []GroupVerdict
	Problems []Problem
	Notes    []string
	// BadKeyUnread says that no template reads the scenario's BadKey.
	BadKeyUnread bool
}

// versionVariable is put into a task's environment to have its replicas replaced.
const versionVariable, badVersion = "TROUPE_SIM_VERSION", "bad"

// judge takes given jobs through their scenario.
type judge struct {
	*run
	Scenario
	verdict Verdict
	tried   map[triedTemplate]effect.Fault
	read    map[model.Datum]bool // those of the scenario that some template has read
	faulty  bool                 // faults have begun, so a failure is no longer the job's own
}

type triedTemplate struct {
	task              messages.TaskRef
	destination, text string
}

// rehearses reports whether the scenario changes the jobs. No fault then does.
func (s *Scenario) rehearses() bool { return len(s.Then) > 0 || s.BadVersion || s.BadKey.Name != "" }

// judgeJobs has the given jobs become healthy, and then plays the scenario and the faults. It returns their number too.
func (r *run) judgeJobs() (*Verdict, int) {
	j := &judge{run: r, Scenario: r.options.Scenario, tried: map[triedTemplate]effect.Fault{}, read: map[model.Datum]bool{}}
	r.jobs, j.Then = j.fitted(r.jobs), j.fitted(j.Then)
	upgrades := j.upgrades()
	r.tally = newTally(r.node, slices.Concat(r.jobs, upgrades))
	j.prepare(slices.Concat(r.jobs, upgrades))
	j.awaitHealthy(j.submitAll(r.jobs), false)

	var submitted []submission
	if r.healed = len(j.verdict.Problems) > 0; !r.healed {
		r.node.Note("the jobs are healthy")
		submitted = j.submitAll(upgrades)
	}
	faults := r.planFaults(func(*messages.Job) {})
	if !r.healed {
		j.faulty = r.kept > 0
		j.play(submitted)
	}
	j.conclude()
	return &j.verdict, faults
}

func (j *judge) play(upgrades []submission) {
	r, end := j.run, j.node.Elapsed()+j.faultPeriod+j.faultPeriod/4
	if !j.faulty && !j.BadVersion {
		j.awaitHealthy(upgrades, true)
	}
	if len(upgrades) == 0 {
		j.spoilKey()
	}
	j.operate(end-r.node.Elapsed(), func() bool { return false })
	r.heal()
	if len(upgrades) > 0 {
		j.operate(j.patience(), r.tally.calm)
		j.spoilKey()
	}
	if j.read[j.BadKey] {
		j.operate(j.patience(), func() bool { return false })
		r.node.Set(j.BadKey, cmp.Or(model.Harmless(j.Data[j.BadKey]), "corrected"))
	}
	j.operate(j.patience(), r.tally.calm)
}

func (j *judge) spoilKey() {
	if j.noteReads(); j.read[j.BadKey] {
		j.node.Set(j.BadKey, model.Crashing)
	} else {
		j.verdict.BadKeyUnread = j.BadKey.Name != "" && !j.faulty && len(j.verdict.Problems) == 0
	}
}

func (j *judge) noteReads() {
	for _, d := range append(slices.Collect(maps.Keys(j.Data)), j.BadKey) {
		j.read[d] = j.read[d] || j.node.World.Reads(d)
	}
}

// fitted returns the jobs without the constraints that only the real machine could answer.
func (j *judge) fitted(jobs []*messages.Job) (fitted []*messages.Job) {
	if j.options.Node != nil {
		return jobs
	}
	for _, job := range jobs {
		unknown := func(c messages.Constraint) bool {
			if equality(c) || strings.HasPrefix(c.Operator, "distinct_") || !strings.Contains(c.Left+c.Right, "${") {
				return false
			}
			j.note("The machine is taken to meet the constraint %s of %s.", strings.TrimSpace(c.Left+" "+c.Operator+" "+c.Right), job.Key)
			return true
		}
		job = codec.Clone(job)
		job.Constraints = slices.DeleteFunc(job.Constraints, unknown)
		for i := range job.Groups {
			job.Groups[i].Constraints = slices.DeleteFunc(job.Groups[i].Constraints, unknown)
		}
		fitted = append(fitted, job)
	}
	return fitted
}

// upgrades returns the next versions. A bad one, or one that would change nothing, gets a variable that makes it replace replicas.
func (j *judge) upgrades() (jobs []*messages.Job) {
	then := j.Then
	if len(then) == 0 && j.BadVersion {
		then = j.jobs
	}
	for _, job := range then {
		old := j.jobs[slices.IndexFunc(j.jobs, func(old *messages.Job) bool { return old.Key == job.Key })]
		if same := old.Spec == job.Spec; same || j.BadVersion {
			job = codec.Clone(job)
			changed := func(g messages.Group) bool { return old.Group(g.Name) == nil || !codec.Equal(*old.Group(g.Name), g) }
			all, mark := !slices.ContainsFunc(job.Groups, changed), badVersion
			if !j.BadVersion {
				mark = "next"
				j.note("The next version of %s is the same as the first, so the upgrade changes only a variable, which replaces every replica.", job.Key)
			}
			for _, group := range job.Groups {
				if task := &group.Tasks[0]; all || changed(group) {
					env := map[string]string{versionVariable: mark}
					maps.Copy(env, task.Env)
					task.Env = env
				}
			}
			job = withSpecID(job)
		}
		jobs = append(jobs, job)
	}
	return jobs
}

// prepare starts the agent in a world that has what the jobs need.
func (j *judge) prepare(jobs []*messages.Job) {
	n := j.node
	n.World.Consul.LateChecks, n.World.Execute = true, j.tryTemplate
	n.Decide = func(e effect.StartTask, b *model.Behaviour) {
		if a, ok := n.View.Alloc(e.Run.Task.Alloc); ok && a.Status.Job != nil {
			group := a.Status.Job.Group(a.Status.Group)
			if task := group.Task(e.Run.Task.Name); task != nil && task.Hook == messages.Main && group.Tasks[0].Env[versionVariable] == badVersion {
				b.ExitAfter, b.ExitCode, b.Unhealthy = model.CrashTime, 2, true
			}
		}
	}
	n.Start()
	for _, d := range sortedData(j.Data) {
		n.Set(d, model.Harmless(j.Data[d]))
	}
	for _, name := range waits.Services(jobs...) {
		if service := (model.Datum{Kind: "service", Name: name}); offered(jobs, name) {
			n.Set(service, "")
		} else {
			n.Set(service, "192.0.2.9:80")
			j.note("No given job has the service %q, so it is taken to be healthy elsewhere.", name)
		}
	}
}

func sortedData(data map[model.Datum]string) []model.Datum {
	return slices.SortedFunc(maps.Keys(data), func(a, b model.Datum) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name)) })
}

func (j *judge) tryTemplate(e *effect.Render, t messages.Template) effect.Fault {
	key := triedTemplate{e.Task, t.Destination, t.Data}
	fault, tried := j.tried[key]
	if tried || j.faulty || j.Templates == nil {
		return fault
	}
	result := j.Templates.Try(&j.node.World.Node, e, t)
	if result.Failure != "" {
		fault = effect.Faultf(effect.Fatal, "template %s: %s", t.Destination, result.Failure)
	} else if result.Doubt != "" {
		j.note("The template %s of %s.%s/%s is taken to work: %s.", t.Destination, e.Job.Family(), e.Group, e.Task.Name, result.Doubt)
	}
	j.tried[key] = fault
	return fault
}

func (j *judge) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(j.verdict.Notes, text) {
		j.verdict.Notes = append(j.verdict.Notes, text)
	}
}

// submission is a version of a job that is to become healthy.
type submission struct {
	*messages.Job
	version int
	refusal string
	runs    messages.JobKey // the job itself, or the child that it has launched
}

func (j *judge) submitAll(jobs []*messages.Job) (all []submission) {
	call := func(cmd command.Command) string {
		j.node.Note("%s", timeline.Describe(cmd))
		defer j.tally.sample()
		return j.node.Call(cmd).Fault.Text
	}
	for _, job := range jobs {
		j.jobs[slices.IndexFunc(j.jobs, func(old *messages.Job) bool { return old.Key == job.Key })] = job
		s := submission{Job: job, refusal: call(command.Submit{Job: job}), runs: job.Key}
		if status, _ := j.node.View.Job(job.Key); len(status.Status.Versions) > 0 {
			s.version = status.Status.Versions[0].Number
		}
		// A dispatch of a job that is both launches a periodic child, which needs another.
		for launcher := job; s.refusal == "" && launcher != nil && (launcher.Periodic != nil || launcher.Parameterized != nil); {
			before := j.node.View.Jobs()
			s.refusal, launcher = call(validDispatch(launcher, "1")), nil
			for _, child := range j.node.View.Jobs() {
				if key := child.Status.Key; key.DescendsFrom(s.runs) && !slices.ContainsFunc(before, func(old view.Job) bool { return old.Status.Key == key }) {
					s.runs, launcher = key, child.Status.Job
				}
			}
		}
		all = append(all, s)
	}
	return all
}

// awaitHealthy waits until each submission is healthy, has completed, or is a problem.
func (j *judge) awaitHealthy(pending []submission, upgrade bool) {
	report := func(s submission, outcome string) {
		job, _ := j.node.View.Job(s.runs)
		j.verdict.Problems = append(j.verdict.Problems, Problem{s.Key, upgrade, outcome, j.tally.causes(s.Job, &job.Status)})
	}
	start := j.node.Elapsed()
	j.operate(j.patience(), func() bool {
		pending = slices.DeleteFunc(pending, func(s submission) bool {
			healthy, failure := j.progress(s)
			if failure != "" {
				report(s, failure)
			}
			return healthy || failure != ""
		})
		return len(pending) == 0
	})
	for _, s := range pending {
		if !j.failed() {
			report(s, fmt.Sprintf("it still waits after %s", (j.node.Elapsed()-start).Round(time.Second)))
		}
	}
	j.noteReads()
}

func (j *judge) progress(s submission) (healthy bool, failure string) {
	job, _ := j.node.View.Job(s.runs)
	status := &job.Status
	if s.refusal != "" {
		return false, "it is refused: " + s.refusal
	}
	deploying := false
	for _, d := range status.Deployments {
		if d.Version == s.version && d.State == messages.DeploymentFailed {
			return false, "its deployment fails: " + d.Description
		}
		deploying = deploying || d.State == messages.DeploymentRunning
	}
	if deploying || status.Job == nil {
		return false, ""
	}
	ready := map[string]int{}
	for _, r := range j.tally.replicas {
		switch a := &r.Status; {
		case a.Job.Key != s.runs || a.Spec != status.Job.Spec:
		case a.State == messages.AllocFailed:
			return false, "a replica fails"
		case r.healthy:
			ready[a.Group]++
		}
	}
	if s.Type.Finite() {
		return status.State == messages.JobDead && len(status.Unplaced) == 0, ""
	}
	return !slices.ContainsFunc(s.Groups, func(g messages.Group) bool { return ready[g.Name] < wantedCount(s.Job, &g) }), ""
}

// patience is longer than any of the jobs' own deadlines.
func (j *judge) patience() (longest time.Duration) {
	for _, job := range j.jobs {
		for _, group := range job.Groups {
			longest = max(longest, group.Update.ProgressDeadline, group.Update.HealthyDeadline)
		}
	}
	return time.Minute + min(cmp.Or(longest, 10*time.Minute), j.convergeTimeout)
}

// operate lets time pass until done holds, and does what deployments need of an operator.
// It gives up after limit, which after the faults begins anew whenever a deployment gets further.
func (j *judge) operate(limit time.Duration, done func() bool) {
	const turn = time.Second
	end, steps, progress := j.node.Elapsed()+limit, j.node.Steps, j.tally.deployed()
	for j.node.Elapsed() < end && j.node.Steps-steps < j.maxSteps {
		if j.node.RunUntil(min(turn, end-j.node.Elapsed()), func() bool { return j.watch() || done() }) {
			return
		}
		if j.node.Up() && (j.healed || !j.faulty || j.rehearses()) {
			j.unblockDeployments()
		}
		if now := j.tally.deployed(); now > progress && (j.healed || !j.faulty) {
			end, progress = j.node.Elapsed()+limit, now
		}
	}
}

// conclude takes the verdict, and takes back what would keep the node from converging.
func (j *judge) conclude() {
	j.tally.sample()
	for _, g := range j.tally.groups {
		j.verdict.Groups = append(j.verdict.Groups, g.GroupVerdict)
	}
	for _, d := range sortedData(j.Data) {
		if !j.read[d] && len(j.verdict.Problems) == 0 {
			j.note("No template was seen to read %s %s.", d.Kind, d.Name)
		}
	}
	slices.SortFunc(j.verdict.Notes, strings.Compare)
	j.tally, j.node.Decide, j.faulty = nil, nil, true
	j.node.Note("the verdict on the jobs is taken; what follows tests only Troupe")
}
