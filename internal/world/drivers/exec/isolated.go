// Package exec is the exec driver: a process with its own mounts, PIDs and
// IPC, a read-only view of the system folders, no privileges, and limits on CPU
// and memory. Its own directory is its root.
package exec

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/internal/world/drivers/process"
	"github.com/troupe/troupe/internal/world/keeper"
	"github.com/troupe/troupe/internal/world/keeper/sandbox"
)

// Config is the operator's consent. The zero value gives none.
type Config struct {
	AllowRoot           bool     // exec.allow_root
	AllowCaps           []string // exec.allow_caps: names such as "net_raw", or "all"
	AllowHostNamespaces bool     // exec.allow_host_namespaces
}

// Driver implements [driver.Driver].
type Driver struct {
	keeper.Runs
	config Config
}

// New returns a driver whose tasks are children of the given keeper.
func New(k *keeper.Client, config Config) *Driver {
	return &Driver{k.Runs(driverconfig.ExecDriver), config}
}

// Available returns the reason why this process cannot isolate tasks, or nil.
func Available() error {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		return errors.New("the exec driver cannot isolate tasks unless the agent runs as root on Linux; raw_exec runs them without isolation")
	}
	return nil
}

// Traits implements [driver.Driver].
func (*Driver) Traits() driver.Traits { return driver.Traits{Isolated: true} }

// Validate implements [driver.Driver].
func (d *Driver) Validate(raw json.RawMessage) error {
	config, err := driverconfig.DecodeExec(raw)
	if err != nil {
		return err
	}
	_, err = d.privileges(config, false)
	return err
}

// privileges returns the task's capabilities, if it has consent for all that it asks.
func (d *Driver) privileges(config driverconfig.Process, root bool) ([]int, error) {
	if root && !d.config.AllowRoot {
		return nil, errors.New("running as root needs the operator's consent: set exec.allow_root in the agent's config, or change the task's user")
	}
	if (config.PIDMode == "host" || config.IPCMode == "host") && !d.config.AllowHostNamespaces {
		return nil, errors.New(`pid_mode or ipc_mode "host" needs the operator's consent: set exec.allow_host_namespaces in the agent's config`)
	}
	return capabilities(root, config, d.config.AllowCaps)
}

// Start implements [driver.Driver].
func (d *Driver) Start(ctx context.Context, task *driver.Task) (driver.Handle, error) {
	p, err := d.describe(task)
	if err != nil {
		return driver.Handle{}, driver.Fatal(err)
	}
	return d.Spawn(ctx, task.ID, p)
}

// CheckNode implements [driver.Checker].
func (*Driver) CheckNode(context.Context) error { return Available() }

// CheckStart implements [driver.Checker].
func (d *Driver) CheckStart(ctx context.Context, task *driver.Task) error {
	p, err := d.describe(task)
	if err != nil {
		return driver.Fatal(err)
	}
	return d.CheckSpawn(ctx, task.ID, p)
}

func (d *Driver) describe(task *driver.Task) (p keeper.Process, err error) {
	config, err := driverconfig.DecodeExec(task.Config)
	if err = cmp.Or(err, Available()); err != nil {
		return p, err
	}
	if p, err = process.Describe(task, config, "/", cmp.Or(task.User, "nobody")); err != nil {
		return p, err
	}
	caps, err := d.privileges(config, p.User.UID == 0 || p.User.GID == 0)
	if err != nil {
		return p, err
	}
	p.Sandbox = &sandbox.Spec{
		Root: task.Dir, Hide: filepath.Dir(filepath.Dir(task.Dir)),
		Mounts:   []sandbox.Mount{{Source: task.SharedDir, Destination: "/alloc"}},
		Hostname: task.Network.Hostname, HostPID: config.PIDMode == "host", HostIPC: config.IPCMode == "host", Caps: caps,
		CPU: task.Resources.CPU, MemoryMB: task.Resources.MemoryMB, MemoryMaxMB: task.Resources.MemoryMaxMB,
	}
	for _, m := range task.Mounts {
		if m.Destination = filepath.Join("/", m.Destination); m.Destination == "/" {
			return p, fmt.Errorf("the volume at %s cannot be mounted over /; give it a destination", m.Source)
		}
		p.Sandbox.Mounts = append(p.Sandbox.Mounts, sandbox.Mount(m))
	}
	return p, nil
}
