package run

import (
	"slices"
	"strconv"
	"time"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
)

// Commands from operators and schedulers at bad moments count as faults.

// send sends a command, and adds it to the timeline. The servers of a joined node get those that are theirs to decide.
func (r *run) send(cmd command.Command) {
	switch cmd.(type) {
	case command.Restart, command.SendSignal, command.Revert, command.Dispatch, command.RetryFailed, command.Scale, command.FailDeployment:
		// The run relies on none of these, so some come from a sender who may be refused.
		if r.sent++; r.sent%3 == 0 {
			cmd = codec.WithOrigin(cmd, command.Origin{By: "ci", Confined: r.sent%2 == 0})
		}
	}
	if r.options.Record != nil { // describing it takes time
		r.node.Note("%s", timeline.Describe(cmd))
	}
	switch cmd.(type) {
	case command.Restart, command.SendSignal, command.Shutdown:
	default:
		if r.servers != nil {
			r.servers.command(cmd)
			return
		}
	}
	r.node.Send(cmd)
}

// submit runs a job in the way that the seed has chosen for it.
func (r *run) submit(job *messages.Job) {
	if r.placer == nil || job.Periodic != nil || job.Parameterized != nil {
		r.send(command.Submit{Job: job})
	} else {
		r.placer.place(job)
	}
}

// anyAlloc prefers an allocation that has not finished.
func (r *run) anyAlloc(d rng) (view.Alloc, command.ForJob, bool) {
	allocs := r.node.View.Allocs(messages.JobKey{}, "")
	if !d.oneIn(8) {
		allocs = slices.DeleteFunc(allocs, func(a view.Alloc) bool { return a.Status.State.Final() })
	}
	a := pick(d, allocs...)
	if a.Status.Job == nil {
		return a, command.ForJob{}, false
	}
	return a, command.ForJob{Job: a.Status.Job.Key}, true
}

func (r *run) anyTask(d rng) messages.TaskRef {
	a, _, _ := r.anyAlloc(d)
	return pick(d, a.Tasks...).Task
}

type edit struct {
	what  string
	apply func(d rng, g *messages.Group, mark string)
}

// decidedEdits can be made in place only to an allocation that is Decided.
var decidedEdits = []edit{
	{"the logs", func(_ rng, g *messages.Group, _ string) { g.Tasks[0].Logs.MaxFiles++ }},
	{"the leader", func(_ rng, g *messages.Group, _ string) {
		g.Tasks[0].Leader = !slices.ContainsFunc(g.Tasks, func(t messages.Task) bool { return t.Leader })
	}},
	{"a lifecycle", func(d rng, g *messages.Group, _ string) {
		if task := g.Task("extra0"); task != nil {
			chooseHook(d, task)
		}
	}},
}

// edits are the changes to a job. The first few can be made in place.
var edits = []edit{
	{"nothing", func(rng, *messages.Group, string) {}},
	{"the count", func(d rng, g *messages.Group, _ string) { g.Count = pick(d, 0, 1, 2, 3) }},
	{"the restart policy", func(_ rng, g *messages.Group, _ string) { g.Tasks[0].Restart.Attempts++ }},
	{"a template's text", func(_ rng, g *messages.Group, mark string) {
		if templates := g.Tasks[0].Templates; len(templates) > 0 && templates[0].Data != "" {
			templates[0].Data += "\n#" + mark
		}
	}},
	{"the services", func(d rng, g *messages.Group, mark string) {
		for _, services := range []*[]messages.Service{&g.Services, &g.Tasks[0].Services} {
			switch {
			case len(*services) == 0:
			case (*services)[0].Connect == nil && d.oneIn(3):
				*services = (*services)[1:]
			default:
				(*services)[0].Tags = []string{mark}
			}
		}
	}},
	{"the disk", func(_ rng, g *messages.Group, _ string) { g.StickyDisk = !g.StickyDisk }},
	{"the mesh", changeConnect},
	{"the Consul socket", func(_ rng, g *messages.Group, _ string) { g.ConsulSocket = g.Network.Bridge }},
	{"the environment and the count", func(d rng, g *messages.Group, mark string) {
		setVersion(d, g, mark)
		g.Count = pick(d, 1, 2, 3)
	}},
	{"the memory", func(d rng, g *messages.Group, mark string) {
		setVersion(d, g, mark)
		g.Tasks[0].Resources.MemoryMB = pick(d, 32, 96, 160)
	}},
	{"the environment", setVersion}, {"the environment", setVersion}, {"the environment", setVersion},
}

func setVersion(_ rng, g *messages.Group, mark string) {
	g.Tasks[0].Env = map[string]string{"VERSION": mark}
}

func (r *run) update(d rng) {
	i := d.IntN(len(r.jobs))
	job := codec.Clone(r.jobs[i])
	edit, group := pick(d, edits...), &job.Groups[d.IntN(len(job.Groups))]
	if r.decided && d.oneIn(3) {
		edit = pick(d, decidedEdits...)
	}
	edit.apply(d, group, "v"+strconv.Itoa(d.IntN(1000)))
	if job.Type == messages.SystemJob || job.Type == messages.SysbatchJob {
		group.Count = 1
	}
	if len(job.Groups) > 1 && d.oneIn(4) {
		job.Groups = job.Groups[:1]
	}
	if edit.what != "nothing" || len(job.Groups) != len(r.jobs[i].Groups) {
		r.jobs[i] = withSpecID(job)
	}
	r.node.Note("job %s is submitted again, with a change to %s", job.Key, edit.what)
	if d.oneIn(10) {
		r.send(command.Submit{Job: r.jobs[i], IfVersion: new(d.IntN(3) - 1)})
		return
	}
	r.submit(r.jobs[i])
}

func (r *run) scale(d rng) { r.scaleJob(d, pick(d, r.jobs...).Key) }

// scaleJob scales a job as it is now. The command may arrive after another has changed that.
func (r *run) scaleJob(d rng, key messages.JobKey) {
	job, _ := r.node.View.Job(key)
	spec := job.Status.Job
	if spec == nil {
		return
	}
	group, count := pick(d, spec.Groups...).Name, pick(d, 0, 1, 2, 3)
	if spec.Type == messages.SystemJob || spec.Type == messages.SysbatchJob {
		count = min(count, 1)
	}
	cmd := command.Scale{ForJob: command.ForJob{Job: spec.Key}, Event: messages.ScalingEvent{Group: group}}
	if !d.oneIn(8) {
		cmd.Event.Count, cmd.From, cmd.To = &count, spec.Spec, withSpecID(spec.WithCount("", group, count)).Spec
	}
	if d.oneIn(3) {
		pick(d, r.update, r.updateBadly, r.stopJob)(d)
	}
	r.send(cmd)
}

// scaleAfterFailure scales a job of which only some replicas may have the current version.
func (r *run) scaleAfterFailure(d rng) {
	i := d.IntN(len(r.jobs))
	job := codec.Clone(r.jobs[i])
	setVersion(d, &job.Groups[0], "v"+strconv.Itoa(d.IntN(1000)))
	r.jobs[i] = withSpecID(job)
	r.submit(job)
	failAt := d.upTo(r.faultPeriod / 100)
	r.later(failAt, func() { r.send(command.FailDeployment{ForJob: command.ForJob{Job: job.Key}}) })
	r.later(failAt+d.upTo(r.faultPeriod/40), func() { r.scaleJob(d, job.Key) })
}

// updateBadly submits a version whose tasks are unhealthy, or end, for a while.
func (r *run) updateBadly(d rng) {
	how := pick(d, misbehaviours...)
	r.node.Note("each task that starts from now on %s", how.what)
	r.node.BehaveNext(messages.TaskRef{}, how.change)
	r.update(d)
	r.later(r.faultDuration(d), func() { r.node.ResetBehaviour(messages.TaskRef{}) })
}

// promoteThenFail updates a job, promotes its canaries, and then fails the deployment.
func (r *run) promoteThenFail(d rng) {
	r.update(d)
	target, promoteAt := command.ForJob{Job: r.jobs[0].Key}, r.faultPeriod/8+d.upTo(r.faultPeriod/8)
	r.later(promoteAt, func() { r.send(command.Promote{ForJob: target}) })
	r.later(promoteAt+d.upTo(r.faultPeriod/40), func() { r.send(command.FailDeployment{ForJob: target}) })
}

func stopOptions(d rng) messages.StopOptions {
	return messages.StopOptions{NoDelay: d.oneIn(6), Force: d.oneIn(8)}
}

func (r *run) stopJob(d rng) {
	i := d.IntN(len(r.jobs))
	stop := command.StopJob{ForJob: command.ForJob{Job: r.jobs[i].Key}, StopOptions: stopOptions(d), Purge: d.oneIn(3)}
	if r.placer != nil {
		stop.Generation = r.placer.nextGeneration()
	}
	r.send(stop)
	if !d.oneIn(4) {
		r.later(d.millis(1, 50, 1500), func() { r.submit(r.jobs[i]) })
	}
}

func (r *run) stopAlloc(d rng) {
	if a, job, ok := r.anyAlloc(d); ok {
		r.send(command.StopAlloc{ForJob: job, StopOptions: stopOptions(d), Alloc: a.Status.ID, Purge: r.placer != nil && d.oneIn(2)})
	}
}

func (r *run) restart(d rng) {
	if a, job, ok := r.anyAlloc(d); ok {
		command := command.Restart{ForJob: job, Alloc: a.Status.ID, Task: pick(d, a.Tasks...).Task.Name}
		if d.oneIn(2) {
			command.Task, command.All = "", d.oneIn(2)
		}
		r.send(command)
	}
}

// restartJob does what `runtime restart JOB` does.
func (r *run) restartJob(d rng) {
	_, job, ok := r.anyAlloc(d)
	task := pick(d, "", "main")
	for _, a := range r.node.View.Allocs(job.Job, "") {
		if ok && a.Status.Stop == "" && a.Status.Next == "" {
			r.send(command.Restart{ForJob: job, Alloc: a.Status.ID, Task: task, InTurn: true})
		}
	}
}

func (r *run) signal(d rng) {
	if a, job, ok := r.anyAlloc(d); ok {
		r.send(command.SendSignal{ForJob: job, Alloc: a.Status.ID, Task: pick(d, "", pick(d, a.Tasks...).Task.Name), Signal: "SIGWINCH"})
	}
}

// operateDeployment does one of the things that an operator can do to a rollout.
func (r *run) operateDeployment(d rng) {
	if a, job, ok := r.anyAlloc(d); ok {
		ids := []messages.AllocID{a.Status.ID}
		r.send(pick[command.Command](d,
			command.Promote{ForJob: job, Groups: pick(d, nil, []string{a.Status.Group})},
			command.FailDeployment{ForJob: job},
			command.RetryFailed{ForJob: job},
			command.Revert{ForJob: job, Version: d.IntN(3)},
			command.SetHealth{ForJob: job, Healthy: ids},
			command.SetHealth{ForJob: job, Unhealthy: ids},
		))
	}
}

// validDispatch gives each required meta key a value.
func validDispatch(job *messages.Job, value string) command.Dispatch {
	command := command.Dispatch{ForJob: command.ForJob{Job: job.Key}, Meta: map[string]string{}}
	if p := job.Parameterized; p != nil {
		for _, key := range p.MetaRequired {
			command.Meta[key] = value
		}
		if p.Payload != messages.PayloadForbidden {
			command.Payload = "${secret.00}"
		}
	}
	return command
}

// dispatch dispatches a job, mostly with valid arguments.
func (r *run) dispatch(d rng, job *messages.Job) {
	command := validDispatch(job, "x")
	if d.oneIn(8) {
		command.Meta, command.Payload = pick(d, nil, map[string]string{"odd": "x"}), pick[messages.Secret](d, "", "${secret.01}")
	}
	r.send(command)
}

// unblockDeployments sets the health and promotes the canaries that deployments wait for, as an operator would.
func (r *run) unblockDeployments() {
	for _, job := range r.node.View.Jobs() {
		s := job.Status
		if len(s.Deployments) == 0 || s.Deployments[0].State != messages.DeploymentRunning {
			continue
		}
		target := command.ForJob{Job: s.Key}
		for _, a := range r.node.View.Allocs(s.Key, "") {
			group := a.Status.Job.Group(a.Status.Group)
			if group.Update.Health == messages.HealthByHand && a.Status.Health == "" && a.Status.State == messages.AllocRunning && a.Status.Deployment == s.Deployments[0].ID {
				r.send(command.SetHealth{ForJob: target, Healthy: []messages.AllocID{a.Status.ID}})
			}
		}
		if slices.ContainsFunc(s.Deployments[0].Groups, func(g messages.GroupRollout) bool { return g.Canaries > 0 && !g.Promoted && g.Healthy >= g.Canaries }) {
			r.send(command.Promote{ForJob: target})
		}
	}
}

// later schedules a call, unless the faults have ended by then.
func (r *run) later(d time.Duration, call func()) {
	r.node.World.After(d, func() {
		if !r.healed {
			call()
		}
	})
}
