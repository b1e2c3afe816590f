package jobspec

import (
	"cmp"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/text/suggest"
	"github.com/troupe/troupe/internal/world/drivers"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/messages"
)

func (g *groupCompiler) task(at site, task *api.Task) messages.Task {
	spec := messages.Task{
		Name:          safeName(at, "task", task.Name),
		Driver:        required(at, "driver", task.Driver),
		Config:        freeForm(at, task.Config),
		User:          task.User,
		Env:           variableNames(at, "env", task.Env),
		Meta:          compileMeta(at, task.Meta),
		Leader:        task.Leader,
		Role:          g.role(at, task),
		Resources:     compileResources(at.key("resources"), task.Resources),
		KillSignal:    compileSignal(at, "kill_signal", task.KillSignal),
		KillTimeout:   atLeast(at, "kill_timeout", *task.KillTimeout, 0),
		ShutdownDelay: atLeast(at, "shutdown_delay", task.ShutdownDelay, 0),
		Logs:          compileLogs(at.key("logs"), task.LogConfig),
		Services:      g.services(at, task.Services, task),
		Secrets:       compileSecrets(at, task),
		Templates:     compileTemplates(at, task),
		Artifacts:     compileArtifacts(at, task),
		Mounts:        g.mounts(at, task),
		Vault:         compileVault(at.key("vault"), task.Vault),
		Identities:    compileIdentities(at, task),
		Actions:       compileActions(at, task.Actions),
	}
	spec.ConsulLogin = g.taskLogins(at, task)
	if task.Name == "alloc" {
		at.errorf(`"alloc" is the name of the directory that a group's tasks share; rename the task`)
	}
	if spec.Restart = g.restart; task.RestartPolicy != g.group.RestartPolicy {
		spec.Restart = compileRestart(at.key("restart"), task.RestartPolicy)
		checkRestartTiming(at.key("restart").leniently(), spec.Restart)
	}
	if deadline := g.spec.Update.ProgressDeadline; g.kind() == messages.ServiceJob && g.spec.Update.MaxParallel > 0 && deadline > 0 && spec.KillTimeout > deadline {
		at.key("kill_timeout").errorf("kill_timeout (%v) must not be longer than the progress_deadline of the group's update block (%v)", spec.KillTimeout, deadline)
	}
	if task.Lifecycle != nil {
		spec.Hook = oneOf(at.key("lifecycle"), "hook", task.Lifecycle.Hook, messages.Prestart, messages.Poststart, messages.Poststop)
		spec.Sidecar = task.Lifecycle.Sidecar
	}
	if spec.Hook == messages.Poststop && spec.Sidecar {
		at.key("lifecycle").key("sidecar").warnf("sidecar is ignored: a poststop task runs once, after the others")
		spec.Sidecar = false
	}
	if file := value(task.DispatchPayload).File; file != "" {
		spec.PayloadFile = filepath.Clean(strings.TrimLeft(file, "/"))
		if !filepath.IsLocal(spec.PayloadFile) || spec.PayloadFile == "." {
			at.key("dispatch_payload").key("file").errorf("file must name a file below the task's local directory")
		}
	}
	spec.WaitFor, spec.PreStop = g.waitFor(&spec), g.preStop(at, &spec)
	g.checkDriver(at, spec)
	return spec
}

func compileActions(parent site, actions []*api.Action) (list []messages.Action) {
	names := map[string]bool{}
	for i, action := range actions {
		at := parent.item("action", i).named("action", action.Name)
		if action.Name == "" || len(action.Name) > maxActionName || strings.ContainsFunc(action.Name, func(r rune) bool { return !unicode.IsGraphic(r) || unicode.IsSpace(r) }) {
			at.errorf("an action's name must have 1 to %d bytes, and no space or control character", maxActionName)
		} else if names[action.Name] {
			at.errorf("another action of the task has this name; rename one")
		}
		names[action.Name] = true
		list = append(list, messages.Action{Name: action.Name, Command: required(at, "command", action.Command), Args: listOrNil(action.Args)})
	}
	return list
}

const maxActionName = 128

// role reads a task's kind, which Troupe sets for Connect tasks and a job may set for a proxy of its own.
func (g *groupCompiler) role(at site, task *api.Task) messages.Role {
	if task.Kind == "" {
		return messages.Role{}
	}
	i := slices.IndexFunc(g.group.Services, func(s *api.Service) bool { return kindOf(roleOf(s)) == task.Kind })
	if i < 0 || roleOf(g.group.Services[i]).Kind == "" {
		at.key("kind").errorf(`kind %q matches no Connect service of the group; it has the form "connect-proxy:SERVICE"`, task.Kind)
		return messages.Role{}
	}
	role := roleOf(g.group.Services[i])
	if role.Kind == messages.SidecarRole && task.Leader {
		at.key("leader").errorf("a sidecar proxy cannot be its group's leader")
	}
	return role
}

const (
	minMemoryMB = 10
	// maxAmount keeps a size in MiB from overflowing when it is converted to bytes.
	maxAmount = 1 << 30
)

func compileResources(at site, r *api.Resources) messages.Resources {
	spec := messages.Resources{
		CPU:      *r.CPU,
		Cores:    between(at, "cores", *r.Cores, 0, maxAmount),
		MemoryMB: between(at, "memory", *r.MemoryMB, minMemoryMB, maxAmount),
	}
	if spec.Cores <= 0 {
		between(at, "cpu", spec.CPU, 1, maxAmount)
	} else if spec.CPU != 0 {
		at.key("cores").errorf("set cpu or cores, not both")
	}
	switch limit := value(r.MemoryMaxMB); limit {
	case 0:
	case -1: // no limit but the machine's
		spec.MemoryMaxMB = maxAmount
	default:
		spec.MemoryMaxMB = between(at, "memory_max", limit, spec.MemoryMB, maxAmount)
	}
	spec.SecretsMB = between(at, "secrets", value(r.SecretsMB), 0, max(spec.MemoryMB, 0))
	return spec
}

func compileLogs(at site, logs *api.LogConfig) messages.Logs {
	return messages.Logs{
		MaxFiles:      between(at, "max_files", *logs.MaxFiles, 1, maxAmount),
		MaxFileSizeMB: between(at, "max_file_size", *logs.MaxFileSizeMB, 1, maxAmount),
		Disabled:      *logs.Disabled || logs.Enabled != nil && !*logs.Enabled,
	}
}

func (g *groupCompiler) mounts(parent site, task *api.Task) []messages.VolumeMount {
	var list []messages.VolumeMount
	for i, mount := range task.VolumeMounts {
		at := parent.item("volume_mount", i)
		spec := messages.VolumeMount{
			Volume:      required(at, "volume", value(mount.Volume)),
			Destination: required(at, "destination", value(mount.Destination)),
			ReadOnly:    *mount.ReadOnly,
		}
		if spec.Volume != "" && g.group.Volumes[spec.Volume] == nil {
			at.key("volume").errorf("the group has no volume %q%s", spec.Volume, hint(spec.Volume, g.spec.Volumes, func(v messages.Volume) string { return v.Name }))
		}
		list = append(list, spec)
	}
	return list
}

func compileVault(at site, vault *api.Vault) *messages.Vault {
	if vault == nil {
		return nil
	}
	spec := &messages.Vault{
		Policies:    listOrNil(vault.Policies),
		Role:        vault.Role,
		Namespace:   *vault.Namespace,
		Env:         *vault.Env,
		DisableFile: *vault.DisableFile,
		ChangeMode:  oneOf(at, "change_mode", *vault.ChangeMode, messages.ChangeNoop, messages.ChangeRestart, messages.ChangeSignal),
		AllowExpiry: *vault.AllowTokenExpiration,
	}
	if signal := compileSignal(at, "change_signal", *vault.ChangeSignal); spec.ChangeMode == messages.ChangeSignal {
		spec.Signal = messages.Signal(required(at, "change_signal", string(signal)))
	}
	// Vault itself ignores case and spaces in the name of a policy.
	if slices.ContainsFunc(spec.Policies, func(p string) bool { return strings.EqualFold(strings.TrimSpace(p), "root") }) {
		at.key("policies").errorf("a task cannot have the root policy")
	}
	return spec
}

// checkDriver checks a task against its driver, without asking whether this machine can run that.
func (g *groupCompiler) checkDriver(at site, task messages.Task) {
	config := json.RawMessage(cmp.Or(task.Config, "{}"))
	if validate, ok := at.c.options.Drivers[task.Driver]; ok {
		if validate == nil {
			return
		}
		if err := validate(config); err != nil {
			at.key("config").errorf("config: %v", err)
		}
		return
	}
	builtin, ok := drivers.Lookup(task.Driver)
	if !ok {
		if known := append(drivers.Names(), sortedKeys(at.c.options.Drivers)...); task.Driver != "" {
			at.key("driver").errorf("the driver %q is not supported; there are %s%s", task.Driver, strings.Join(known, ", "), suggest.Hint(task.Driver, known))
		}
		return
	}
	report := builtin.Check(driverconfig.Task{Name: task.Name, User: task.User, Config: config})
	for _, finding := range report.Findings {
		if task.Config == "" { // Nomad accepts such a job, and fails the task when it runs.
			at.warnf("the task cannot start without a config block: %s", finding.Message)
		} else {
			at.report(at.key("config").key(finding.Key).loc.Line(), finding.Warning, "config: "+finding.Message)
		}
	}
	for _, need := range report.Needs {
		if key, inConfig := strings.CutPrefix(need.Key, "config."); inConfig {
			at.key("config").key(key).needsConsent(need.Consent, "config: "+need.Warning())
		} else if !need.Default {
			at.key(key).needsConsent(need.Consent, need.Warning())
		}
	}
	if builtin.NoVolumes != nil && len(task.Mounts) > 0 {
		at.key("volume_mount").errorf("%v", builtin.NoVolumes)
	}
	g.mapContainerPorts(at.key("config"), task.Name, report.Ports)
	if builtin.Traits.Image {
		checkImageUser(at, task)
	}
}
