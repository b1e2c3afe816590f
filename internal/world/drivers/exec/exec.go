// Package exec is the exec driver: a process with its own mounts, PIDs and
// IPC, a read-only view of the system folders, no privileges, a seccomp filter, and
// limits on CPU and memory. Its own directory is its root.
package exec

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/internal/world/drivers/process"
	"github.com/troupe/troupe/internal/world/keeper"
	"github.com/troupe/troupe/internal/world/keeper/sandbox"
)

// Descriptor describes the driver.
var Descriptor = driverconfig.Descriptor{
	Name:   name,
	Traits: driver.Traits{Isolated: true, DefaultUser: defaultUser, QuickStart: true, LimitsMemory: true},
	Keys:   func() driverconfig.Keys { return new(Config).Keys() },
	Check: func(task driverconfig.Task) driverconfig.Report {
		var config Config
		report := config.Decode(task.Config, config.Keys())
		report.Needs = config.Needs(task.User)
		return report
	},
}

const (
	name        = "exec"
	defaultUser = "nobody"
)

// Config is a task's config block. Another driver can build on it.
type Config struct {
	process.Config
	PIDMode, IPCMode string // "private" (or empty) or "host"
	CapAdd, CapDrop  []string
}

// Keys says where each key goes.
func (c *Config) Keys() driverconfig.Keys {
	return c.Config.Keys(driverconfig.Keys{"pid_mode": &c.PIDMode, "ipc_mode": &c.IPCMode, "cap_add": &c.CapAdd, "cap_drop": &c.CapDrop})
}

// Decode reads a config block into keys, which come from c.Keys, and checks the values of c.
func (c *Config) Decode(raw []byte, keys driverconfig.Keys) driverconfig.Report {
	r := c.Config.Decode(raw, keys)
	r.OneOf("pid_mode", "pid_mode", c.PIDMode, "private", "host")
	r.OneOf("ipc_mode", "ipc_mode", c.IPCMode, "private", "host")
	return r
}

var rootNeed = driverconfig.Need{Consent: "exec.allow_root", Key: "user", What: "running an exec task as root", Reason: "root owns the host's files"}

// Needs lists what a task needs consent for, going by its user as that is written.
func (c *Config) Needs(taskUser string) []driverconfig.Need {
	user, group, _ := strings.Cut(taskUser, ":")
	root := user == "root" || user == "0" || group == "root" || group == "0"
	if !root && slices.Contains(privilegedGroups, group) {
		return append(c.needs(root), groupNeed(group))
	}
	return c.needs(root)
}

// needs lists what a task needs consent for. That is every capability that it adds, since
// its user gets what is named, and uses it on the host's own network and files.
func (c *Config) needs(root bool) (needs []driverconfig.Need) {
	if root {
		needs = append(needs, rootNeed)
	}
	return append(needs, driverconfig.IsolationNeeds(name, driverconfig.CapsBeyond(c.CapAdd, nil), c.PIDMode, c.IPCMode)...)
}

// New returns a driver whose tasks are children of the given keeper.
func New(k *keeper.Client, consents driverconfig.Consents) driver.Driver {
	return process.NewDriver(k, Descriptor, Available, func(task *driver.Task) (keeper.Process, error) {
		var config Config
		if err := config.Decode(task.Config, config.Keys()).Err(); err != nil {
			return keeper.Process{}, err
		}
		return Describe(task, config, consents)
	})
}

// Available returns the reason why this process cannot isolate tasks, or nil.
func Available() error {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		return errors.New("the exec driver cannot isolate tasks unless the agent runs as root on Linux; raw_exec runs them without isolation")
	}
	return nil
}

// Describe says how to start a task in a sandbox, if the consents allow it.
func Describe(task *driver.Task, config Config, consents driverconfig.Consents) (p keeper.Process, err error) {
	if p, err = process.Describe(task, config.Config, "/", cmp.Or(task.User, defaultUser)); err != nil {
		return p, err
	}
	root := p.User.UID == 0 || p.User.GID == 0
	var defaults []string
	if root {
		defaults = rootCaps
	} else if process.NeedsBindCap(task) {
		defaults = []string{capabilityNames[process.BindCap]}
	}
	caps, err := capabilities(defaults, config.CapAdd, config.CapDrop)
	if err = cmp.Or(err, consents.Check(config.needs(root)...)); err == nil && !root {
		err = limitGroups(p.User, consents, task.Progress)
	}
	if err != nil {
		return p, err
	}
	alloc, err := filepath.EvalSymlinks(filepath.Dir(task.SharedDir)) // A link above it is the operator's, such as one to another disk.
	if err != nil {
		return p, err
	}
	p.Sandbox = &sandbox.Spec{
		Root: task.Dir, Hide: filepath.Dir(filepath.Dir(task.Dir)),
		Mounts:   []driver.Mount{{Source: filepath.Join(alloc, filepath.Base(task.SharedDir)), Destination: "/alloc"}},
		Hostname: task.Network.Hostname, HostPID: config.PIDMode == "host", HostIPC: config.IPCMode == "host", Caps: caps,
		CPU: task.Resources.CPU, MemoryMB: task.Resources.MemoryMB, MemoryMaxMB: task.Resources.MemoryMaxMB,
	}
	for _, m := range task.Mounts {
		if m.Destination = filepath.Join("/", m.Destination); m.Destination == "/" {
			return p, fmt.Errorf("the volume at %s cannot be mounted over /; give it a destination", m.Source)
		}
		p.Sandbox.Mounts = append(p.Sandbox.Mounts, m)
	}
	return p, nil
}
