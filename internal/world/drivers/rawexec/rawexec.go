// Package rawexec is the raw_exec driver: a process of the host, with no isolation.
package rawexec

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/world/drivers/driverconfig"
	"github.com/troupe/troupe/internal/world/drivers/process"
	"github.com/troupe/troupe/internal/world/keeper"
)

// Driver implements [driver.Driver].
type Driver struct{ keeper.Runs }

// New returns a driver whose tasks are children of the given keeper.
func New(k *keeper.Client) *Driver { return &Driver{k.Runs(driverconfig.RawExecDriver)} }

// Traits implements [driver.Driver].
func (*Driver) Traits() driver.Traits { return driver.Traits{} }

// Validate implements [driver.Driver].
func (*Driver) Validate(config json.RawMessage) error {
	_, err := driverconfig.DecodeRawExec(config)
	return err
}

// Start implements [driver.Driver].
func (d *Driver) Start(ctx context.Context, task *driver.Task) (driver.Handle, error) {
	p, err := describe(task)
	if err != nil {
		return driver.Handle{}, driver.Fatal(err)
	}
	return d.Spawn(ctx, task.ID, p)
}

// CheckNode implements [driver.Checker]. The keeper, which every driver needs, is the node's to check.
func (*Driver) CheckNode(context.Context) error { return nil }

// CheckStart implements [driver.Checker].
func (d *Driver) CheckStart(ctx context.Context, task *driver.Task) error {
	p, err := describe(task)
	if err != nil {
		return driver.Fatal(err)
	}
	return d.CheckSpawn(ctx, task.ID, p)
}

func describe(task *driver.Task) (p keeper.Process, err error) {
	config, err := driverconfig.DecodeRawExec(task.Config)
	if err != nil {
		return p, err
	}
	if len(task.Mounts) > 0 {
		return p, errors.New("raw_exec cannot mount volumes; use the host's path, or the exec driver")
	}
	return process.Describe(task, config, task.Dir, task.User)
}
