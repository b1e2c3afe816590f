//go:build !linux

package keeper

import (
	"errors"
	"net"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/messages"
)

// RunIfHelper returns at once, because only Linux has a keeper.
func RunIfHelper() {}

func launch(string) (net.Conn, error) {
	return nil, driver.Fatal(errors.New("running tasks needs Linux"))
}

// RecordedAllocs returns nothing, because only Linux has a keeper.
func RecordedAllocs(string) ([]messages.AllocID, error) { return nil, nil }

// HeldTasks returns nothing, because only Linux has a keeper.
func (*Client) HeldTasks() ([]HeldTask, error) { return nil, nil }

// RunningEnvs returns nothing, because only Linux has a keeper.
func (*Client) RunningEnvs() (map[driver.ID]Env, error) { return nil, nil }

// trails is empty, because only Linux has runs to measure.
type trails struct{}

// oomWatcher is empty, because only Linux has cgroups.
type oomWatcher struct{}
