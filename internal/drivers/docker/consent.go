package docker

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/allocdir"
	"github.com/troupe/troupe/internal/driverconfig"
)

// Consent is what the operator allows containers beyond their confinement. The
// zero value allows nothing.
type Consent struct {
	AllowPrivileged     bool     // privileged, and security_opt
	AllowCaps           []string // what cap_add may name, or "all"
	AllowDevices        bool
	AllowHostMounts     bool
	AllowHostNamespaces bool // pid_mode and ipc_mode
}

// usualCaps are those that every container has, so naming one adds nothing.
// Docker's own list also has NET_RAW, which lets a container spoof its neighbours.
var usualCaps = []string{
	"AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD",
	"NET_BIND_SERVICE", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT",
}

func capabilities(names []string) []string {
	var list []string
	for _, name := range names {
		list = append(list, strings.TrimPrefix(strings.ToUpper(name), "CAP_"))
	}
	return list
}

func needs(key, format string, args ...any) error {
	return fmt.Errorf("%s needs the operator's consent: set docker.%s in the node's config", fmt.Sprintf(format, args...), key)
}

// Check names all that a task's config asks for without consent. It judges by
// the text; Start judges again, with references and links resolved.
func (c Consent) Check(config json.RawMessage) error {
	d, err := driverconfig.DecodeDocker(config)
	if err != nil {
		return err
	}
	errs := []error{c.checkPowers(d)}
	task := &driver.Task{Dir: "/\x00/task"} // in an allocation that no path of the host is in
	for _, m := range mounts(task, d) {
		if m.Type == "bind" && !c.AllowHostMounts && !within(filepath.Dir(task.Dir), m.Source) {
			errs = append(errs, needs("allow_host_mounts", "mounting %s", m.written))
		}
	}
	return errors.Join(errs...)
}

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
	allowed := slices.Concat(usualCaps, capabilities(c.AllowCaps))
	for _, name := range capabilities(d.CapAdd) {
		// A reference is judged once it is resolved. The engine refuses one that is left.
		require(slices.Contains(allowed, name) || slices.Contains(allowed, "ALL") || strings.Contains(name, "${"), "allow_caps", "cap_add %q", strings.ToLower(name))
	}
	require(c.AllowDevices || len(d.Devices) == 0, "allow_devices", "a devices block")
	shares := func(mode string) bool { return mode == "host" || strings.HasPrefix(mode, "container:") }
	require(c.AllowHostNamespaces || !shares(d.PIDMode), "allow_host_namespaces", "pid_mode = %q", d.PIDMode)
	require(c.AllowHostNamespaces || !shares(d.IPCMode), "allow_host_namespaces", "ipc_mode = %q", d.IPCMode)
	for _, m := range d.Mounts {
		// The local volume driver mounts any path or device that its options name.
		require(c.AllowHostMounts || len(m.VolumeOptions) == 0, "allow_host_mounts", "driver_config options for the volume at %s", m.Target)
	}
	return errors.Join(errs...)
}

// checkBinds follows the links in each source, which tasks may have made.
func (c Consent) checkBinds(task *driver.Task, spec *containerSpec) error {
	alloc, err := filepath.EvalSymlinks(filepath.Dir(task.Dir))
	if err != nil {
		return err
	}
	var errs []error
	for _, m := range spec.mounts {
		if m.Type != "bind" || m.granted || c.AllowHostMounts && !m.standard {
			continue
		}
		if real, err := realPath(m.Source); err != nil || !within(alloc, real) {
			errs = append(errs, needs("allow_host_mounts", "mounting %s, which is outside the allocation,", m.written))
		}
	}
	return errors.Join(errs...)
}

// realPath resolves the links of a path whose last parts need not exist.
func realPath(path string) (string, error) {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return filepath.EvalSymlinks(path)
	}
	parent, err := realPath(filepath.Dir(path))
	return filepath.Join(parent, filepath.Base(path)), err
}

// within leaves out dir itself and the staging directories: a task that could write
// there could replace the directories that the agent trusts.
func within(dir, path string) bool {
	return strings.HasPrefix(path, dir+"/") && !strings.HasPrefix(path, dir+"/"+allocdir.StagingPrefix)
}
