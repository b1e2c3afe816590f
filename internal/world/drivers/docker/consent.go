package docker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
)

// Consent is what the operator allows containers beyond their confinement. The
// zero value allows nothing.
type Consent struct {
	AllowPrivileged     bool     // privileged, and security_opt
	AllowCaps           []string // what cap_add may name, or "all"
	AllowDevices        bool
	AllowHostMounts     bool
	AllowHostNamespaces bool // pid_mode, ipc_mode, and a network_mode that names a container
}

func capabilities(names []string) []string {
	var list []string
	for _, name := range names {
		list = append(list, strings.ToUpper(driverconfig.CapName(name)))
	}
	return list
}

func needs(key, format string, args ...any) error {
	return fmt.Errorf("%s needs the operator's consent: set docker.%s in the node's config", fmt.Sprintf(format, args...), key)
}

// checkPowers names all that a config asks for without consent, apart from the sources of its mounts.
func (c Consent) checkPowers(d driverconfig.Docker) error {
	var errs []error
	require := func(allowed bool, key, format string, args ...any) {
		if !allowed {
			errs = append(errs, needs(key, format, args...))
		}
	}
	require(c.AllowPrivileged || !d.Privileged, "allow_privileged", "privileged = true")
	for _, option := range d.SecurityOpt {
		require(c.AllowPrivileged || strings.HasPrefix(option, "no-new-privileges"), "allow_privileged", "security_opt %q", option)
	}
	for _, name := range d.RefusedCaps(c.AllowCaps) { // The engine refuses a reference that is left.
		errs = append(errs, needs("allow_caps", "cap_add %q", name))
	}
	require(c.AllowDevices || len(d.Devices) == 0, "allow_devices", "a devices block")
	shares := func(mode string) bool { return mode == "host" || strings.HasPrefix(mode, "container:") }
	require(c.AllowHostNamespaces || !shares(d.PIDMode), "allow_host_namespaces", "pid_mode = %q", d.PIDMode)
	require(c.AllowHostNamespaces || !shares(d.IPCMode), "allow_host_namespaces", "ipc_mode = %q", d.IPCMode)
	// That would reach what another allocation serves on its loopback, past Connect's intentions.
	require(c.AllowHostNamespaces || !d.JoinsContainer(), "allow_host_namespaces", "network_mode = %q", d.NetworkMode)
	for _, m := range d.Mounts {
		// The local volume driver mounts any path or device that its options name.
		require(c.AllowHostMounts || len(m.VolumeOptions) == 0, "allow_host_mounts", "driver_config options for the volume at %s", m.Target)
	}
	return errors.Join(errs...)
}

// checkBinds follows the links in each source, which tasks may have made. The rest of
// the allocation counts as the host's: it holds other tasks' secrets and programs, and
// the directories that the agent trusts.
func (c Consent) checkBinds(task *driver.Task, spec *containerSpec) error {
	alloc, err := filepath.EvalSymlinks(filepath.Dir(task.Dir))
	if err != nil {
		return err
	}
	own, shared := filepath.Join(alloc, filepath.Base(task.Dir)), filepath.Join(alloc, filepath.Base(task.SharedDir))
	var errs []error
	for _, m := range spec.mounts {
		if m.Type != "bind" || m.granted || c.AllowHostMounts && !m.standard {
			continue
		}
		switch real, err := realPath(m.Source); {
		case err == nil && (within(own, real) || within(shared, real)):
		case m.standard:
			errs = append(errs, fmt.Errorf("the task's %s has been replaced by a link that leads out of its directory; stop the allocation to get a new one", m.written))
		default:
			errs = append(errs, needs("allow_host_mounts", "mounting %s, which is outside the task's directory and alloc/,", m.written))
		}
	}
	return errors.Join(errs...)
}

// checkVolumes looks at the named volumes that exist already. The engine keeps the
// options that one was made with, so its name alone can mount a path of the host.
func (d *Driver) checkVolumes(ctx context.Context, spec *containerSpec) error {
	for _, m := range spec.mounts {
		if m.Type != "volume" || m.Source == "" || d.config.AllowHostMounts {
			continue
		}
		var volume struct{ Options map[string]string }
		err := d.engine.call(ctx, http.MethodGet, "/volumes/"+url.PathEscape(m.Source), nil, &volume)
		if err != nil && !hasStatus(err, http.StatusNotFound) {
			return err
		}
		if volume.Options["device"] != "" {
			return driver.Fatal(needs("allow_host_mounts", "the volume %s, which stands for a path or a device of the host,", m.Source))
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
