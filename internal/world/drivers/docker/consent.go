package docker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
)

// Descriptor describes the driver.
var Descriptor = driverconfig.Descriptor{
	Name:   "docker",
	Traits: driver.Traits{Isolated: true, Image: true, StopSignal: syscall.SIGTERM, EnvoyImage: true, LimitsMemory: true},
	Keys:   func() driverconfig.Keys { return new(taskConfig).keys() },
	Check: func(task driverconfig.Task) driverconfig.Report {
		c, report := decode(task.Config)
		report.Needs = append(needs(c), bindNeeds(task.Name, c)...)
		report.Ports = driverconfig.Ports{Publish: c.Ports, Map: c.PortMap, NetworkMode: c.NetworkMode, Reachable: c.getsPorts}
		return report
	},
}

const (
	allowPrivileged = "docker.allow_privileged"
	allowHostMounts = "docker.allow_host_mounts"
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
	add(c.joinsContainer(), "network_mode", "docker.allow_host_namespaces", "it enters the network of another container")
	for _, m := range c.Mounts {
		add(len(m.VolumeOptions) > 0, "mount", allowHostMounts, "the driver_config options of the volume at "+m.Target+" can name any path of the host")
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

// checkBinds follows the links in each source, which tasks may have made. The rest of
// the allocation counts as the host's: it holds other tasks' secrets and programs, and
// the directories that the agent trusts.
func (c Config) checkBinds(task *driver.Task, spec *containerSpec) error {
	alloc, err := filepath.EvalSymlinks(filepath.Dir(task.Dir))
	if err != nil {
		return err
	}
	own, shared := filepath.Join(alloc, filepath.Base(task.Dir)), filepath.Join(alloc, filepath.Base(task.SharedDir))
	var errs []error
	for _, m := range spec.mounts {
		if m.Type != "bind" || m.granted {
			continue
		}
		switch real, err := realPath(m.Source); {
		case err == nil && (within(own, real) || within(shared, real)):
		case m.standard:
			errs = append(errs, fmt.Errorf("the task's %s has been replaced by a link that leads out of its directory; stop the allocation to get a new one", m.written))
		default:
			errs = append(errs, c.Consents.Check(driverconfig.Need{
				Consent: allowHostMounts, What: "mounting " + m.written, Reason: "it is outside the task's directory and alloc/",
			}))
		}
	}
	return errors.Join(errs...)
}

// checkVolumes looks at the named volumes that exist already. The engine keeps the
// options that one was made with, so its name alone can mount a path of the host.
func (d *Driver) checkVolumes(ctx context.Context, spec *containerSpec) error {
	for _, m := range spec.mounts {
		need := driverconfig.Need{Consent: allowHostMounts, What: "the volume " + m.Source, Reason: "it stands for a path or a device of the host"}
		if m.Type != "volume" || m.Source == "" || d.config.Consents.Allows(need) {
			continue
		}
		var volume struct{ Options map[string]string }
		err := d.engine.call(ctx, http.MethodGet, "/volumes/"+url.PathEscape(m.Source), nil, &volume)
		if err != nil && !hasStatus(err, http.StatusNotFound) {
			return err
		}
		if volume.Options["device"] != "" {
			return driver.Fatal(need.Refusal())
		}
	}
	return nil
}

// realPath resolves the links of a path whose last parts need not exist.
func realPath(path string) (string, error) {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return filepath.EvalSymlinks(path)
	}
	parent, err := realPath(filepath.Dir(path))
	return filepath.Join(parent, filepath.Base(path)), err
}

func within(dir, path string) bool { return strings.HasPrefix(path+"/", dir+"/") }
