package troupe

import (
	"fmt"
	"path"
	"strings"

	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

// consentWarning marks jobspec's warnings of what only a node can decide.
const consentWarning = "needs the operator's consent"

// judge adds to a valid job's problems all that the config forbids, so that a job is
// refused when it is submitted and not when it starts. It judges texts as they are
// written; the drivers and the renderer judge them again once references are resolved.
func (c *Config) judge(job *messages.Job, problems jobspec.Problems) jobspec.Problems {
	j := judgement{config: c}
	for _, problem := range problems {
		if problem.Warning && strings.Contains(problem.Message, consentWarning) {
			j.asked = append(j.asked, problem)
		} else {
			j.problems = append(j.problems, problem)
		}
	}
	for i := range job.Groups {
		group := &job.Groups[i]
		where := fmt.Sprintf("job %q, group %q", job.Key.ID, group.Name)
		j.where = where
		j.group(group)
		for i := range group.Tasks {
			j.where = fmt.Sprintf("%s, task %q", where, group.Tasks[i].Name)
			j.task(&group.Tasks[i])
		}
	}
	return j.problems
}

type judgement struct {
	config   *Config
	where    string
	asked    jobspec.Problems // jobspec's warnings, which know their lines
	problems jobspec.Problems
}

func (j *judgement) refuse(format string, args ...any) *jobspec.Problem {
	j.problems = append(j.problems, jobspec.Problem{Where: j.where, Message: fmt.Sprintf(format, args...)})
	return &j.problems[len(j.problems)-1]
}

// consent refuses what the job asks for unless it is given.
func (j *judgement) consent(given bool, what, effect, key string) {
	if given {
		return
	}
	refusal := j.refuse("%s is not allowed on this node, as %s; to allow it, set %s in the node's config", what, effect, key)
	for _, asked := range j.asked {
		if strings.HasPrefix(asked.Where, j.where) && strings.Contains(asked.Message, what+" ") {
			refusal.File, refusal.Line = asked.File, asked.Line
			break
		}
	}
}

func (j *judgement) group(group *messages.Group) {
	for _, volume := range group.Volumes {
		switch host, ok := j.config.HostVolumes[volume.Source]; {
		case !ok:
			j.refuse("volume %q needs the host volume %q, and this node has %s; add a host_volume to the node's config", volume.Name, volume.Source, listed(j.config.HostVolumes))
		case host.ReadOnly && !volume.ReadOnly:
			j.refuse("volume %q would write to %q, which host_volume in the node's config makes read-only; set read_only = true in the job", volume.Name, volume.Source)
		}
	}
	for _, port := range group.Network.Ports {
		name := port.HostNetwork
		if _, ok := j.config.HostNetworks[name]; !ok && name != "" && name != "default" && !strings.Contains(name, "${") {
			j.refuse("port %q needs the host network %q, and this node has %s; add a host_network to the node's config", port.Label, name, listed(j.config.HostNetworks))
		}
	}
}

func listed[V any](m map[string]V) string {
	if len(m) == 0 {
		return "none"
	}
	return fmt.Sprintf("only %q", sortedKeys(m))
}

func (j *judgement) task(task *messages.Task) {
	c := j.config
	if task.Vault != nil && c.Vault.Address == "" {
		j.refuse("the task has a vault block, and this node has no Vault; set vault.address in the node's config")
	}
	for _, template := range task.Templates {
		if path.IsAbs(template.Source) {
			j.consent(c.Templates.AllowHostSource, "reading "+template.Source, "the file is the host's", "template.allow_host_source")
		}
	}
	if c.Drivers[task.Driver] != nil {
		return // it has validated its own config
	}
	// The job is valid, so its configs decode.
	switch task.Driver {
	case driverconfig.RawExecDriver:
		j.consent(!c.DisableRawExec, "the raw_exec driver", "it does not isolate its tasks", "raw_exec.enabled")
	case driverconfig.ExecDriver:
		config, _ := driverconfig.DecodeExec([]byte(task.Config))
		j.exec(task.User, config)
	case driverconfig.DockerDriver:
		config, _ := driverconfig.DecodeDocker([]byte(task.Config))
		j.docker(task.Name, config)
	}
}

func (j *judgement) exec(user string, config driverconfig.Process) {
	allow := j.config.Exec
	if user, _, _ = strings.Cut(user, ":"); user == "root" || user == "0" {
		j.consent(allow.AllowRoot, "running an exec task as root", "root owns the host's files", "exec.allow_root")
	}
	for _, p := range config.Privileges() {
		if p.Key == "cap_add" {
			j.consent(len(config.RefusedCaps(allow.AllowCaps)) == 0, p.Key, p.Effect, "exec.allow_caps")
		} else {
			j.consent(allow.AllowHostNamespaces, p.Key, p.Effect, "exec.allow_host_namespaces")
		}
	}
}

func (j *judgement) docker(task string, config driverconfig.Docker) {
	allow := j.config.Docker
	for _, p := range config.Privileges(task) {
		switch p.Key {
		case "cap_add":
			j.consent(len(config.RefusedCaps(allow.AllowCaps)) == 0, p.Key, p.Effect, "docker.allow_caps")
		case "pid_mode", "ipc_mode", "network_mode":
			j.consent(allow.AllowHostNamespaces, p.Key, p.Effect, "docker.allow_host_namespaces")
		case "devices":
			j.consent(allow.AllowDevices, p.Key, p.Effect, "docker.allow_devices")
		case "volumes", "mount":
			j.consent(allow.AllowHostMounts, p.Key, p.Effect, "docker.allow_host_mounts")
		default:
			j.consent(allow.AllowPrivileged, p.Key, p.Effect, "docker.allow_privileged")
		}
	}
}
