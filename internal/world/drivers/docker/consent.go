package docker

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/text/lazy"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/internal/world/drivers/oom"
)

// Descriptor describes the driver.
var Descriptor = driverconfig.Descriptor{
	Name:   "docker",
	Traits: driver.Traits{Isolated: true, Image: true, StopSignal: syscall.SIGTERM, EnvoyImage: true, LimitsMemory: true},
	Keys:   func() driverconfig.Keys { return new(taskConfig).keys() },
	Check: func(task driverconfig.Task) driverconfig.Report {
		c, report := decode(task.Config)
		oom.CheckScore(&report, c.OOMScore)
		if c.CPUPeriod != 0 && c.CPUPeriod != c.cpuPeriod() {
			report.Errorf("cpu_cfs_period", "cpu_cfs_period is %d, but must be from %d to %d microseconds", c.CPUPeriod, minCPUPeriod, maxCPUPeriod)
		}
		report.Needs = append(needs(c), bindNeeds(task.Name, c)...)
		report.Ports = driverconfig.Ports{Publish: c.Ports, Map: c.PortMap, NetworkMode: c.NetworkMode, Reachable: c.getsPorts}
		return report
	},
}

const (
	allowPrivileged    = "docker.allow_privileged"
	allowHostMounts    = "docker.allow_host_mounts"
	allowNamespaces    = "docker.allow_host_namespaces"
	allowVolumes       = "docker.allow_volumes"
	allowVolumeDrivers = "docker.allow_volume_drivers"
	allowLogDrivers    = "docker.allow_log_drivers"
)

// defaultCaps are those that every container may have, so naming one adds nothing.
// Docker's own list also has NET_RAW, which lets a container spoof its neighbours.
var defaultCaps = strings.Fields(`
	audit_write chown dac_override fowner fsetid kill mknod net_bind_service setfcap setgid setpcap setuid sys_chroot`)

func capabilities(names []string) []string {
	var list []string
	for _, name := range names {
		list = append(list, strings.ToUpper(driverconfig.CapName(name)))
	}
	return list
}

// needs lists what a config needs consent for, apart from the sources of its mounts.
// The engine refuses a reference that is still left in cap_add at the start.
func needs(c taskConfig) []driverconfig.Need {
	var list []driverconfig.Need
	add := func(asked bool, key, consent, reason string) {
		if asked {
			list = append(list, driverconfig.ConfigNeed(key, consent, reason))
		}
	}
	add(c.Privileged, "privileged", allowPrivileged, "it gives the container all the powers of root")
	list = append(list, driverconfig.IsolationNeeds("docker", driverconfig.CapsBeyond(c.CapAdd, defaultCaps), c.PIDMode, c.IPCMode)...)
	add(len(c.Devices) > 0, "devices", "docker.allow_devices", "it opens devices of the host")
	unconfined := slices.ContainsFunc(c.SecurityOpt, func(option string) bool { return !strings.HasPrefix(option, "no-new-privileges") })
	add(unconfined, "security_opt", allowPrivileged, "it can lift the container's confinement")
	// That would reach what another allocation serves on its loopback, past Connect's intentions.
	add(c.joinsContainer(), "network_mode", allowNamespaces, "it enters the network of another container")
	for _, mode := range [][2]string{{"network_mode", c.NetworkMode}, {"pid_mode", c.PIDMode}, {"ipc_mode", c.IPCMode}} {
		add(strings.HasPrefix(mode[1], "ns:"), mode[0], allowNamespaces, "with Podman it enters any namespace of the host")
	}
	for _, m := range c.Mounts {
		add(len(m.VolumeOptions) > 0, "mount", allowHostMounts, "the driver_config options of the volume at "+m.Target+" can name any path of the host")
	}
	// Even runc needs it: the operator may have made a stricter runtime the engine's default.
	if c.Runtime != "" && !driverconfig.Unresolved(c.Runtime) {
		need := driverconfig.ConfigNeed("runtime", "docker.allow_runtimes", fmt.Sprintf("the runtime %q decides how the container is confined, and which devices it gets", c.Runtime))
		need.Name = c.Runtime
		list = append(list, need)
	}
	return append(list, pluginNeeds(c)...)
}

// plainLogDrivers write to the engine's own files, the system's log or an address of the network.
var plainLogDrivers = []string{"local", jsonLog, "none", "journald", "syslog", "fluentd", "gelf", "splunk"}

// hostLogOption matches NAME=VALUE of their options that name a file or a socket, which the engine would open as root.
var hostLogOption = lazy.Regexp(`(?i)^(path|syslog-tls-(ca-cert|cert|key)|splunk-capath)=|^[^=]*-address=\s*unix`)

// pluginNeeds lists the log and volume drivers that act with the engine's rights. A name that is a reference is checked at the start.
func pluginNeeds(c taskConfig) []driverconfig.Need {
	var list []driverconfig.Need
	add := func(name, key, consent, reason string) {
		if !driverconfig.Unresolved(name) && !slices.ContainsFunc(list, func(n driverconfig.Need) bool { return n.Consent == consent && n.Name == name }) {
			need := driverconfig.ConfigNeed(key, consent, fmt.Sprintf(reason, name))
			need.Name = name
			list = append(list, need)
		}
	}
	volumeDriver := func(name, key string) {
		if name != "" && name != "local" {
			add(name, key, allowVolumeDrivers, "the volume driver %q can reach storage that is not the job's")
		}
	}
	volumeDriver(c.VolumeDriver, "volume_driver")
	for _, m := range c.Mounts {
		volumeDriver(m.VolumeDriver, "mount")
	}
	if c.Logging != nil {
		name := cmp.Or(c.Logging.Type, jsonLog)
		if !slices.Contains(plainLogDrivers, name) {
			add(name, "logging", allowLogDrivers, "the log driver %q can use the host's files and credentials")
		}
		for key, value := range c.Logging.Config {
			if systemLog := value == "unix:///dev/log" || value == "unixgram:///dev/log"; hostLogOption().MatchString(key+"="+value) && (key != "syslog-address" || !systemLog) {
				add(name, "logging", allowLogDrivers, "an option of the log driver %q names a file or a socket of the host")
			}
		}
	}
	return list
}

// bindNeeds goes by the text of each source, which is all there is on submission. At the start, checkBinds takes its place.
func bindNeeds(task string, c taskConfig) []driverconfig.Need {
	var list []driverconfig.Need
	add := func(key, source string) {
		if owner := foreignOwner(task, source); owner != "" {
			list = append(list, driverconfig.ConfigNeed(key, allowHostMounts, "it mounts "+source+" of "+owner))
		}
	}
	for _, volume := range c.Volumes {
		source, _, _ := strings.Cut(volume, ":")
		add("volumes", source)
	}
	for _, m := range c.Mounts {
		if m.Type == "bind" {
			add("mount", m.Source)
		}
	}
	return list
}

// foreignOwner says whose files a source names, unless they are the task's own or in
// the shared alloc/. A relative source starts at the task's directory.
func foreignOwner(task, source string) string {
	const alloc = "/\x00/" // a name that no source can spell
	below, inside := strings.CutPrefix(path.Join(alloc, task, source)+"/", alloc)
	switch top, _, _ := strings.Cut(below, "/"); {
	case path.IsAbs(source) || !inside:
		return "the host"
	case top == task || top == "alloc" || driverconfig.Unresolved(top):
		return ""
	default:
		return "the allocation's other tasks"
	}
}

// checkBinds follows the links in each source, which tasks may have made. It only spares the
// work of a start that would be refused: they can change until pinSources has opened them.
func (c Config) checkBinds(task *driver.Task, spec *containerSpec) error {
	var errs []error
	for _, m := range spec.mounts {
		if m.Type != "bind" || m.granted {
			continue
		}
		err := allocdir.ErrEscapes
		if inAllocation(task, m.Source) {
			_, err = allocdir.TaskAt(task.Dir).Stat(m.Source)
		}
		if errors.Is(err, allocdir.ErrEscapes) {
			errs = append(errs, c.sourceError(m, err))
		}
	}
	return errors.Join(errs...)
}

// sourceError explains why a source could not be opened as the task's own. It returns nil if it is the
// host's, and the node allows that. The rest of the allocation counts as the host's: it holds other
// tasks' secrets and programs, and the directories that the agent trusts.
func (c Config) sourceError(m taskMount, err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission) && !m.standard && c.Consents.Flags[allowHostMounts]: // The engine can go where the agent cannot.
	case !errors.Is(err, allocdir.ErrEscapes):
		return fmt.Errorf("mount %s at %s: %w", m.written, m.Target, err)
	case m.standard:
		return fmt.Errorf("the task's %s has been replaced by a link that leads out of its directory; stop the allocation to get a new one", m.written)
	}
	return c.Consents.Check(driverconfig.Need{Consent: allowHostMounts, What: "mounting " + m.written, Reason: "it is outside the task's directory and alloc/, or a link leads there"})
}
