package troupe

import (
	"fmt"
	"path"
	"strings"

	"github.com/troupe/troupe/internal/sys/linklocal"
	"github.com/troupe/troupe/internal/world/drivers"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/jobspec"
	"github.com/troupe/troupe/messages"
)

// consents lists what the config allows tasks to do.
func (c *Config) consents() driverconfig.Consents {
	return driverconfig.Consents{
		Flags: map[string]bool{
			"template.allow_host_source":   c.Templates.AllowHostSource,
			linklocal.Consent:              c.AllowLinkLocal,
			"raw_exec.enabled":             !c.DisableRawExec && (!c.Cluster.joined() || c.Cluster.EnableRawExec),
			"exec.allow_root":              c.Exec.AllowRoot,
			"exec.allow_host_namespaces":   c.Exec.AllowHostNamespaces,
			"docker.allow_privileged":      c.Docker.AllowPrivileged,
			"docker.allow_devices":         c.Docker.AllowDevices,
			"docker.allow_host_mounts":     c.Docker.AllowHostMounts,
			"docker.allow_host_namespaces": c.Docker.AllowHostNamespaces,
		},
		Caps: map[string][]string{"exec.allow_caps": c.Exec.AllowCaps, "docker.allow_caps": c.Docker.AllowCaps},
		Names: map[string][]string{
			"exec.allow_groups":           c.Exec.AllowGroups,
			"docker.allow_volumes":        c.Docker.AllowVolumes,
			"docker.allow_volume_drivers": c.Docker.AllowVolumeDrivers,
			"docker.allow_log_drivers":    c.Docker.AllowLogDrivers,
			"docker.allow_runtimes":       c.Docker.AllowRuntimes,
		},
	}
}

// checkJob adds to a valid job's problems all that the config forbids or the node lacks, so that a
// job is refused when it is submitted and not when it starts. It checks values as they are
// written; the drivers and the renderer check them again once references are resolved.
func (c *Config) checkJob(node Info, job *messages.Job, problems jobspec.Problems) jobspec.Problems {
	j := jobCheck{config: c, node: node, consents: c.consents()}
	for _, problem := range problems {
		if problem.Warning = problem.Warning && !problem.Refused; problem.Consent != "" {
			j.warnings = append(j.warnings, problem)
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

type jobCheck struct {
	config   *Config
	node     Info
	consents driverconfig.Consents
	where    string
	warnings jobspec.Problems // jobspec's about consents, which have line numbers
	problems jobspec.Problems
}

func (j *jobCheck) refuse(format string, args ...any) *jobspec.Problem {
	j.problems = append(j.problems, jobspec.Problem{Where: j.where, Message: fmt.Sprintf(format, args...)})
	return &j.problems[len(j.problems)-1]
}

// require refuses a need that the config does not allow, at the line of jobspec's warning about it.
func (j *jobCheck) require(need driverconfig.Need) {
	if j.consents.Allows(need) {
		return
	}
	refusal := j.refuse("%v", need.Refusal())
	for _, warning := range j.warnings {
		if warning.Consent == need.Consent && strings.HasPrefix(warning.Where, j.where) && strings.Contains(warning.Message, need.What+" ") {
			refusal.File, refusal.Line = warning.File, warning.Line
			break
		}
	}
}

func (j *jobCheck) group(group *messages.Group) {
	for _, volume := range group.Volumes {
		switch host, ok := j.node.HostVolumes[volume.Source]; {
		case !ok:
			j.refuse("volume %q needs the host volume %q, and this node has %s; add a host_volume to the node's config", volume.Name, volume.Source, listed(j.node.HostVolumes))
		case host.ReadOnly && !volume.ReadOnly:
			j.refuse("volume %q would write to %q, which host_volume in the node's config makes read-only; set read_only = true in the job", volume.Name, volume.Source)
		}
	}
	for _, service := range group.Services {
		j.reach(service.CheckedAddress())
	}
	for _, port := range group.Network.Ports {
		name := port.HostNetwork
		if _, ok := j.node.HostNetworks[name]; !ok && name != "" && name != "default" && !strings.Contains(name, "${") {
			j.refuse("port %q needs the host network %q, and this node has %s; add a host_network to the node's config", port.Label, name, listed(j.node.HostNetworks))
		}
	}
}

// reach refuses a link-local host. One that is known only later is refused when it is used.
func (j *jobCheck) reach(host string) {
	if linklocal.Is(host) {
		j.require(driverconfig.Need{Consent: linklocal.Consent, What: "reaching " + host, Reason: "it may hand out the machine's credentials"})
	}
}

func listed[V any](m map[string]V) string {
	if len(m) == 0 {
		return "none"
	}
	return fmt.Sprintf("only %q", sortedKeys(m))
}

func (j *jobCheck) task(task *messages.Task) {
	c := j.config
	if task.Vault != nil && c.Vault.Address == "" {
		j.refuse("the task has a vault block, and this node has no Vault; set vault.address in the node's config")
	}
	if v := c.Vault; task.Vault != nil && len(task.Vault.Policies) > 0 && v.Address != "" && v.Token == "" && v.TokenFunc == nil {
		j.problems = append(j.problems, jobspec.Problem{Where: j.where, Warning: true,
			Message: "the vault block's policies are ignored: the node has no Vault token, so the task logs in, and gets those of its role"})
	}
	for _, template := range task.Templates {
		if path.IsAbs(template.Source) {
			j.require(driverconfig.Need{Consent: "template.allow_host_source", What: "reading " + template.Source, Reason: "the file is the host's"})
		}
	}
	for _, service := range task.Services {
		j.reach(service.CheckedAddress())
	}
	for _, artifact := range task.Artifacts {
		j.reach(linklocal.InURL(artifact.Source))
	}
	// An embedder's driver has validated its own config.
	if builtin, ok := drivers.Lookup(task.Driver); ok && c.Drivers[task.Driver] == nil {
		for _, need := range builtin.Check(driverconfig.Task{Name: task.Name, User: task.User, Config: []byte(task.Config)}).Needs {
			j.require(need)
		}
	}
}
