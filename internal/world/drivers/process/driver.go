// Package process is shared by the drivers that start their tasks through the keeper.
package process

import (
	"context"
	"encoding/json"
	"maps"
	"path"
	"strings"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/internal/world/keeper"
)

// Config is the part of the config block that they share.
type Config struct {
	Command string
	Args    []string
	WorkDir string
}

// Keys adds the keys of c to a driver's own.
func (c *Config) Keys(own driverconfig.Keys) driverconfig.Keys {
	maps.Copy(own, driverconfig.Keys{"command": &c.Command, "args": &c.Args, "work_dir": &c.WorkDir})
	return own
}

// Decode reads a config block into keys, which come from c.Keys, and checks the values of c.
// A driver that supplies the command itself has deleted that key.
func (c *Config) Decode(raw []byte, keys driverconfig.Keys) driverconfig.Report {
	r := driverconfig.Decode(raw, keys)
	if keys["command"] != nil {
		r.Require("command", c.Command)
	}
	if c.WorkDir != "" && !path.IsAbs(c.WorkDir) && !strings.HasPrefix(c.WorkDir, "${") {
		r.Errorf("work_dir", `work_dir must be an absolute path, such as "${NOMAD_TASK_DIR}"`)
	}
	return r
}

// Driver has the keeper start its tasks.
type Driver struct {
	keeper.Runs
	descriptor driverconfig.Descriptor
	available  func() error
	describe   func(*driver.Task) (keeper.Process, error)
}

// NewDriver returns a driver that has the keeper start the processes which describe returns.
// An error of available is why the driver starts no task on this node.
func NewDriver(k *keeper.Client, d driverconfig.Descriptor, available func() error, describe func(*driver.Task) (keeper.Process, error)) *Driver {
	return &Driver{k.Runs(d.Name), d, available, func(task *driver.Task) (keeper.Process, error) {
		if err := available(); err != nil {
			return keeper.Process{}, err
		}
		return describe(task)
	}}
}

// UsesKeeper reports whether a driver's runs are processes of the keeper.
func UsesKeeper(d driver.Driver) bool {
	_, ok := d.(interface{ usesKeeper() })
	return ok
}

func (d *Driver) usesKeeper() {}

// Traits implements [driver.Driver].
func (d *Driver) Traits() driver.Traits { return d.descriptor.Traits }

// Unavailable says why the driver can start no task on this node, or returns nil.
func (d *Driver) Unavailable() error { return d.available() }

// Validate implements [driver.Driver].
func (d *Driver) Validate(config json.RawMessage) error {
	return d.descriptor.Check(driverconfig.Task{Config: config}).Err()
}

// Start implements [driver.Driver].
func (d *Driver) Start(ctx context.Context, task *driver.Task) (driver.Handle, error) {
	p, err := d.describe(task)
	if err != nil {
		return driver.Handle{}, driver.Fatal(err)
	}
	return d.Spawn(ctx, task.ID, p)
}

// CheckNode leaves it to the node to check the keeper, which every driver needs.
func (d *Driver) CheckNode(context.Context) error {
	if err := d.available(); err != nil {
		return driver.Fatal(err)
	}
	return nil
}

// CheckStart implements [driver.Checker].
func (d *Driver) CheckStart(ctx context.Context, task *driver.Task) error {
	p, err := d.describe(task)
	if err != nil {
		return driver.Fatal(err)
	}
	return d.CheckSpawn(ctx, task.ID, p)
}
