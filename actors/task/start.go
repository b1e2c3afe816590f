package task

import (
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/job/taskenv"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// startTries is how often a start is tried after a temporary error, such as a
// broken pull, before it counts against the restart policy.
const startTries = 6

// start saves a new run, and then starts it. The next agent therefore knows of
// every process that may exist.
func (t *task) start(c *loop.Context, scope taskenv.Scope) {
	r := &t.Record
	effect, err := t.startEffect(c, scope, t.Preparation.Envoy)
	if err != nil {
		t.fail(c, messages.EventSetupFailed, err.Error())
		return
	}
	t.startsWith(c, t.Templates.Files)
	r.Run++
	r.Boot, r.Seen, r.SeenToken, r.TokenUseBy = c.Node().BootID, t.Templates.Files, t.Preparation.Token, t.Token.UseBy
	r.Spec, r.Connect, r.PendingRestart = "", t.Preparation.Connect, nil
	r.Connect.Consul, r.StartScripts = scope.HasConsulEnv(), startScripts(scope.Task) != nil
	t.WrittenToken, r.SeenIdentities = "", t.Identities.Held
	t.enter(c, messages.TaskStarting)
	c.DoOnceSaved(startSlot, effect)
}

// startEffect describes the next run.
func (t *task) startEffect(c *loop.Context, scope taskenv.Scope, proxy envoy) (effect.StartTask, error) {
	spec, env := scope.Task, scope.Env()
	names := scope.Lookup(env)
	effect := effect.StartTask{
		Run:       t.runRef(c, t.Record.Run+1),
		Traits:    scope.Traits(),
		Placement: scope.Placement,
		Network:   scope.Network(),
		Config:    proxy.apply(spec.Config, env),
		Env: effect.Environment{
			Vars:        env,
			VaultToken:  spec.Vault != nil && spec.Vault.Env,
			ConsulToken: spec.Role.Kind != "",
			Identities:  spec.EnvIdentities(),
			Secrets:     spec.Secrets,
		},
		User:      spec.User,
		Resources: scope.Resources(),
		Logs:      spec.Logs,
	}
	for _, template := range spec.Templates {
		if template.Env {
			effect.Env.Files = append(effect.Env.Files, names.Text(template.Destination))
		}
	}
	for _, mount := range spec.Mounts {
		host, err := hostMount(scope, mount)
		if err != nil {
			return effect, err
		}
		host.Destination = names.Text(mount.Destination)
		effect.Mounts = append(effect.Mounts, host)
	}
	return effect, nil
}

func hostMount(scope taskenv.Scope, mount messages.VolumeMount) (effect.HostMount, error) {
	i := slices.IndexFunc(scope.Group.Volumes, func(v messages.Volume) bool { return v.Name == mount.Volume })
	if i < 0 {
		return effect.HostMount{}, fmt.Errorf("the group has no volume %q", mount.Volume)
	}
	volume := scope.Group.Volumes[i]
	host, ok := scope.Node.HostVolumes[volume.Source]
	if !ok {
		return effect.HostMount{}, fmt.Errorf("volume %q: this node has no host_volume %q", volume.Name, volume.Source)
	}
	return effect.HostMount{Source: host.Path, ReadOnly: host.ReadOnly || volume.ReadOnly || mount.ReadOnly}, nil
}

func (t *task) inspect(c *loop.Context) {
	if t.InspectRetry.Due(c, inspectSlot) {
		c.Do(inspectSlot, effect.InspectTask{Run: t.runRef(c, t.Record.Run)})
	}
}

func (t *task) onStarted(c *loop.Context, m effect.TaskStarted) {
	if slot, _ := c.Slot(); slot == inspectSlot {
		t.onInspected(c, m)
		return
	}
	if m.OK() {
		t.begin(c, m)
		return
	}
	// A start that failed may have left a process all the same. It is removed
	// before the next.
	t.Record.RunToRemove, t.Record.Stray = t.Record.Run, true
	how := "it did not start: " + m.Text
	if m.Kind == effect.Fatal {
		t.crashed(c, messages.Exit{}, 0, how)
		t.fail(c, messages.EventDriverFailed, m.Text)
		return
	}
	t.event(c, messages.EventDriverFailed, m.Text)
	faults := &t.StartFaults
	if m.Kind == effect.NodeTrouble { // it is waited out, however long it lasts
		faults = &t.NodeFaults
	}
	if *faults++; m.Temporary() && t.StartFaults < startTries {
		t.Record.ResumeAt = c.Now().Add(c.Delay(loop.DefaultBackoff, *faults))
		t.enter(c, messages.TaskBackoff)
		t.Waiting = "trying again: " + m.Text
		return
	}
	t.StartFaults = 0
	t.crashed(c, messages.Exit{}, 0, how)
	t.retry(c, []string{how})
}

func (t *task) onInspected(c *loop.Context, m effect.TaskStarted) {
	r := &t.Record
	if !m.OK() && m.Kind != effect.NotFound {
		t.Driver.Lost = m.Text
		t.InspectRetry.Fail(c, loop.DefaultBackoff)
		t.waitFor(c, messages.EventWaiting, "cannot tell whether it is running: "+m.Text)
		return
	}
	t.NeedsInspect, t.InspectRetry, t.Waiting = false, loop.Retry{}, ""
	switch {
	case r.Phase == messages.TaskStarting && m.OK():
		t.begin(c, m)
	case r.Phase == messages.TaskStarting:
		r.RunToRemove = r.Run
		t.enter(c, messages.TaskPreparing)
	case m.OK():
		t.event(c, messages.EventAdopted, fmt.Sprintf("found again as process %d", r.PID))
	default:
		t.onExited(c, effect.TaskExited{Exit: messages.Exit{Unknown: true}})
	}
}

func (t *task) begin(c *loop.Context, m effect.TaskStarted) {
	r := &t.Record
	r.PID, r.Address, r.Advertise, r.StartedAt, r.FinishedAt = m.PID, m.Address, m.Advertise, c.Now(), 0
	t.StartFaults, t.NodeFaults = 0, 0
	t.enter(c, messages.TaskRunning)
	for _, warning := range m.Warnings {
		t.event(c, messages.EventWarning, warning)
	}
	text := "started"
	if m.PID != 0 {
		text = fmt.Sprintf("started as process %d", m.PID)
	}
	t.emit(c, messages.Event{Type: messages.EventStarted, Text: text, Causes: r.Causes.NextStart})
	r.Causes.NextStart = nil
}

// removeRun lets the driver forget a run only once its end is on disk, so that no
// exit status is lost.
func (t *task) removeRun(c *loop.Context) {
	switch r := &t.Record; {
	case r.RunToRemove == 0:
	case t.Order.Over: // the allocation's release removes it
		r.RunToRemove = 0
		c.Cancel(removeSlot)
	case !t.RemoveRetry.Due(c, removeSlot):
	case r.Stray: // it has no exit status to lose
		c.DoEvenIfUnsaved(removeSlot, effect.RemoveRun{Run: t.runRef(c, r.RunToRemove)})
	default:
		c.DoOnceSaved(removeSlot, effect.RemoveRun{Run: t.runRef(c, r.RunToRemove)})
	}
}

func (t *task) onRemoved(c *loop.Context, fault effect.Fault) {
	if fault.OK() {
		t.Record.RunToRemove, t.Record.Stray, t.RemoveRetry, t.RemoveFault = 0, false, loop.Retry{}, ""
		return
	}
	t.RemoveRetry.Fail(c, loop.DefaultBackoff)
	t.RemoveFault = "cannot clean up after the last run: " + fault.Text
	t.waitFor(c, messages.EventWaiting, t.RemoveFault)
}
