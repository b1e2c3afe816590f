package jobspec

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/text/suggest"
	"github.com/troupe/troupe/messages"
)

// groupCompiler converts one group, and knows what its parts may refer to.
type groupCompiler struct {
	at, jobAt  site
	job        *api.Job
	group      *api.TaskGroup
	writtenJob *api.Job
	written    *api.TaskGroup

	spec    messages.Group
	restart messages.RestartPolicy // for the tasks that have none
	ports   map[portKey]int        // index in spec.Network.Ports
}

func (g *groupCompiler) compile() messages.Group {
	at, group := g.at, g.group
	g.spec = messages.Group{
		Name:          safeName(at, "group", *group.Name),
		Count:         g.count(),
		Scaling:       g.scaling(),
		Meta:          compileMeta(at, group.Meta),
		Constraints:   compileConstraints(at, group.Constraints),
		Volumes:       compileVolumes(at.key("volume"), group.Volumes),
		Update:        g.update(),
		Reschedule:    g.reschedule(),
		ShutdownDelay: atLeast(at, "shutdown_delay", value(group.ShutdownDelay), 0),
		StickyDisk:    *group.EphemeralDisk.Sticky || *group.EphemeralDisk.Migrate,
		ConsulSocket:  group.Consul != nil || cmp.Or(group.Meta[consulSocketMeta], g.job.Meta[consulSocketMeta]) == "true",
	}
	if g.kind().Finite() && (g.written.Migrate != nil || g.writtenJob.Migrate != nil) {
		g.inherited("migrate", g.written.Migrate != nil).errorf("a %s job takes no migrate block; remove it", g.kind())
	}
	if limit := group.MaxRunDuration; limit != nil && !g.kind().Finite() {
		at.key("max_run_duration").errorf("max_run_duration is for batch and sysbatch jobs, and this is a %s job", g.kind())
	} else if limit != nil {
		g.spec.MaxRunDuration = between(at, "max_run_duration", *limit, 1, maxRunDuration)
	}
	g.restart = compileRestart(at.key("restart"), group.RestartPolicy)
	checkRestartTiming(at.key("restart"), g.restart)
	g.network()
	g.spec.Services = g.services(at, group.Services, nil)
	g.tasks()
	checkPreStop(at, "no task of the group has an", group.Meta, actionsOf(g.spec))
	return g.spec
}

// maxRunDuration keeps a deadline within what a time in nanoseconds holds.
const maxRunDuration = 100 * 365 * 24 * time.Hour

const consulSocketMeta = "consul_http_socket"

func (g *groupCompiler) kind() messages.JobType { return messages.JobType(*g.job.Type) }

func (g *groupCompiler) perNode() bool {
	return g.kind() == messages.SystemJob || g.kind() == messages.SysbatchJob
}

// inherited returns the site of a block that the group has itself, or else gets from the job.
func (g *groupCompiler) inherited(block string, own bool) site {
	if own {
		return g.at.key(block)
	}
	return g.jobAt.key(block)
}

func (g *groupCompiler) tasks() {
	names, leader := map[string]bool{}, ""
	for i, task := range g.group.Tasks {
		at := g.taskSite(i)
		if names[task.Name] {
			at.errorf("another task of the group has this name; rename one")
		}
		names[task.Name] = true
		if task.Leader && leader != "" {
			at.key("leader").errorf("a group has at most one leader, and that is task %q", leader)
		} else if task.Leader {
			leader = task.Name
		}
		spec := g.task(at, task)
		// A job that was read from an API has a version, and has been given every default.
		spec.Resources.StatedDefault = !spec.StatesMemory() && g.writtenJob.Version == nil && value(g.writtenResources(i)).MemoryMB != nil
		g.spec.Tasks = append(g.spec.Tasks, spec)
		g.spec.Constraints = append(g.spec.Constraints, compileConstraints(at, task.Constraints)...)
	}
	if !slices.ContainsFunc(g.spec.Tasks, func(t messages.Task) bool { return t.Hook == messages.Main }) {
		g.at.errorf("the group has no main task; add a task without a lifecycle block")
	}
}

// taskSite returns a task's site. That of an injected task is its service's sidecar_task block, or else the connect block.
func (g *groupCompiler) taskSite(i int) site {
	at := g.at.item("task", i)
	if i >= len(g.written.Tasks) {
		at = g.at.item("service", g.serviceOfProxy(i)).key("connect").key("sidecar_task")
	}
	return at.named("task", g.group.Tasks[i].Name)
}

// serviceOfProxy returns the index of the service for which a task was injected.
func (g *groupCompiler) serviceOfProxy(task int) int {
	return slices.IndexFunc(g.group.Services, func(s *api.Service) bool { return kindOf(roleOf(s)) == g.group.Tasks[task].Kind })
}

// writtenResources returns a task's resources block without defaults, or nil.
func (g *groupCompiler) writtenResources(task int) *api.Resources {
	if task < len(g.written.Tasks) {
		return g.written.Tasks[task].Resources
	}
	return value(g.written.Services[g.serviceOfProxy(task)].Connect.SidecarTask).Resources
}

// taskName checks a reference to a task of the group. If the reference is not needed, a wrong one is dropped with a
// warning, because Nomad runs such a job.
func (g *groupCompiler) taskName(at site, name string, needed bool) string {
	if name == "" || slices.ContainsFunc(g.group.Tasks, func(t *api.Task) bool { return t.Name == name }) {
		return name
	}
	if !needed {
		at = at.leniently()
	}
	at.key("task").errorf("the group has no task %q%s", name, hint(name, g.group.Tasks, func(t *api.Task) string { return t.Name }))
	return ""
}

// hint suggests the name of one of a group's parts. It looks at the first few only, so that a huge job stays cheap.
func hint[T any](given string, parts []T, name func(T) string) string {
	names := make([]string, min(len(parts), 32))
	for i := range names {
		names[i] = name(parts[i])
	}
	return suggest.Hint(given, names)
}

func compileVolumes(parent site, volumes map[string]*api.VolumeRequest) []messages.Volume {
	var list []messages.Volume
	for _, name := range sortedKeys(volumes) {
		at, volume := parent.key(name).named("volume", name), volumes[name]
		if volume.Type == "csi" {
			at.key("type").errorf(`CSI volumes are not supported; use type = "host" with a host volume from the agent's config`)
		} else {
			oneOf(at, "type", volume.Type, "host", "")
		}
		oneOf(at, "attachment_mode", volume.AttachmentMode, "file-system", "")
		mode := oneOf(at, "access_mode", volume.AccessMode, "", "single-node-reader-only", "single-node-writer", "single-node-single-writer",
			"single-node-multi-writer", "multi-node-reader-only", "multi-node-single-writer", "multi-node-multi-writer")
		if strings.HasSuffix(mode, "reader-only") && !volume.ReadOnly {
			at.key("access_mode").errorf("access_mode %q needs read_only = true", mode)
		}
		list = append(list, messages.Volume{
			Name: name, Source: required(at, "source", volume.Source), ReadOnly: volume.ReadOnly, SingleWriter: strings.HasSuffix(mode, "single-writer"),
		})
	}
	return list
}

func (g *groupCompiler) update() messages.Update {
	at, u := g.inherited("update", g.written.Update != nil), g.group.Update
	explicit := g.written.Update != nil || g.writtenJob.Update != nil
	switch {
	case g.kind().Finite() && explicit && u != nil && *u.MaxParallel != 0:
		at.errorf("a %s job takes no update block; remove it", g.kind())
	case g.kind().Finite():
		g.ignoreRollout(fmt.Sprintf("a %s job has no rollout, so a new version replaces the old at once, whatever its health", g.kind()))
	case u == nil || *u.MaxParallel == 0:
		g.ignoreRollout("max_parallel = 0 turns rollouts off")
	case g.perNode() && *u.Canary > 0:
		at.key("canary").warnf("update.canary is ignored: a system job's canaries are a share of the nodes, and there is only one node")
	}
	if g.kind().Finite() || u == nil {
		return messages.Update{}
	}
	spec := messages.Update{
		MaxParallel:      atLeast(at, "max_parallel", *u.MaxParallel, 0),
		Health:           oneOf(at, "health_check", *u.HealthCheck, messages.HealthByChecks, messages.HealthByTasks, messages.HealthByHand),
		MinHealthyTime:   atLeast(at, "min_healthy_time", *u.MinHealthyTime, 0),
		HealthyDeadline:  *u.HealthyDeadline,
		ProgressDeadline: atLeast(at, "progress_deadline", *u.ProgressDeadline, 0),
		Canary:           between(at, "canary", *u.Canary, 0, maxCount),
		AutoRevert:       *u.AutoRevert,
		AutoPromote:      *u.AutoPromote,
		Explicit:         explicit,
	}
	if spec.AutoPromote && spec.Canary == 0 {
		at.key("auto_promote").errorf("auto_promote needs a canary count above 0")
	}
	if spec.MinHealthyTime >= spec.HealthyDeadline {
		at.key("min_healthy_time").errorf("min_healthy_time (%v) must be less than healthy_deadline (%v)", spec.MinHealthyTime, spec.HealthyDeadline)
	}
	if spec.ProgressDeadline > 0 && spec.HealthyDeadline >= spec.ProgressDeadline {
		at.key("healthy_deadline").errorf("healthy_deadline (%v) must be less than progress_deadline (%v)", spec.HealthyDeadline, spec.ProgressDeadline)
	}
	return spec
}

// ignoreRollout warns of the update keys in the file that only a rollout uses.
func (g *groupCompiler) ignoreRollout(reason string) {
	warn := func(at site, u api.UpdateStrategy) {
		n := ignoreWarning{reason: reason}
		note := func(key string, asked bool) {
			if asked {
				n.keys = append(n.keys, ignoredKey{"update." + key, at.key("update").key(key).loc.Line()})
			}
		}
		note("health_check", value(u.HealthCheck) != "")
		note("min_healthy_time", value(u.MinHealthyTime) != 0)
		note("healthy_deadline", value(u.HealthyDeadline) != 0)
		note("progress_deadline", value(u.ProgressDeadline) != 0)
		note("canary", value(u.Canary) != 0)
		note("auto_revert", value(u.AutoRevert))
		note("auto_promote", value(u.AutoPromote))
		if len(n.keys) > 0 {
			n.report(at)
		}
	}
	warn(g.at, value(g.written.Update))
	// If a group turns rollouts off for itself, the job's block may still apply to the other groups.
	if g.kind().Finite() || value(g.written.Update).MaxParallel == nil || len(g.job.TaskGroups) == 1 {
		warn(g.jobAt, value(g.writtenJob.Update))
	}
}

// enablesReschedule is false for a block that only turns rescheduling off.
func enablesReschedule(r api.ReschedulePolicy) bool {
	return value(r.Attempts) != 0 || value(r.Unlimited) || value(r.Interval) != 0 ||
		value(r.Delay) != 0 || value(r.MaxDelay) != 0 || value(r.DelayFunction) != ""
}

// Lower bounds that keep a failing task from restarting in a tight loop.
const (
	minRescheduleDelay    = time.Second
	minRescheduleInterval = 15 * time.Second
	minRestartInterval    = 5 * time.Second
)

func (g *groupCompiler) reschedule() messages.Reschedule {
	at, r := g.inherited("reschedule", g.written.ReschedulePolicy != nil), g.group.ReschedulePolicy
	if g.perNode() && (enablesReschedule(value(g.written.ReschedulePolicy)) || enablesReschedule(value(g.writtenJob.Reschedule))) {
		at.warnf("reschedule is ignored: the allocations of a %s job are never replaced", g.kind())
	}
	if r == nil || atLeast(at, "attempts", *r.Attempts, 0) <= 0 && !*r.Unlimited || g.perNode() {
		return messages.Reschedule{}
	}
	spec := messages.Reschedule{
		Attempts:  *r.Attempts,
		Interval:  *r.Interval,
		Delay:     atLeast(at, "delay", *r.Delay, minRescheduleDelay),
		Growth:    oneOf(at, "delay_function", *r.DelayFunction, messages.Constant, messages.Exponential, messages.Fibonacci),
		MaxDelay:  *r.MaxDelay,
		Unlimited: *r.Unlimited,
	}
	if spec.Growth != messages.Constant {
		atLeast(at, "max_delay", spec.MaxDelay, spec.Delay)
	}
	if !spec.Unlimited {
		atLeast(at, "interval", spec.Interval, minRescheduleInterval)
		if spec.Delay > 0 && spec.Interval > 0 && time.Duration(spec.Attempts-1) > spec.Interval/spec.Delay {
			at.key("attempts").errorf("%d attempts, %v apart, do not fit in an interval of %v", spec.Attempts, spec.Delay, spec.Interval)
		}
	} else if spec.Attempts > 0 {
		at.key("attempts").errorf("attempts has no meaning while unlimited is true; set unlimited = false, or remove attempts")
	}
	return spec
}

func compileRestart(at site, r *api.RestartPolicy) messages.RestartPolicy {
	return messages.RestartPolicy{
		Attempts:        atLeast(at, "attempts", *r.Attempts, 0),
		Interval:        atLeast(at, "interval", *r.Interval, 0),
		Delay:           atLeast(at, "delay", *r.Delay, 0),
		Mode:            oneOf(at, "mode", *r.Mode, messages.ModeFail, messages.ModeDelay),
		RenderTemplates: *r.RenderTemplates,
	}
}

func checkRestartTiming(at site, spec messages.RestartPolicy) {
	if spec.Interval >= 0 {
		atLeast(at, "interval", spec.Interval, minRestartInterval)
	}
	if spec.Attempts == 0 && spec.Mode == messages.ModeDelay {
		at.key("mode").errorf(`mode "delay" with no attempts is ambiguous; use mode "fail", or allow an attempt`)
	}
	if spec.Delay > 0 && time.Duration(spec.Attempts) > spec.Interval/spec.Delay {
		at.key("attempts").errorf("%d attempts, %v apart, do not fit in an interval of %v", spec.Attempts, spec.Delay, spec.Interval)
	}
}
