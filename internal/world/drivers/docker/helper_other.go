//go:build !linux

package docker

import (
	"errors"
	"os"

	"github.com/troupe/troupe/driver"
)

// RunIfHelper returns at once: helper containers run on Linux alone.
func RunIfHelper() {}

func (pinSet) apply() error { return errors.ErrUnsupported }

func openWithoutLinks(string) (*os.File, error) { return nil, errors.ErrUnsupported }

// The engine is in a virtual machine, whose processes cannot be seen.
func (*Driver) noteProcess(driver.ID, containerInfo) {}

func (*Driver) processEnded(driver.ID) bool { return false }

// cgroups is empty, because only Linux has them.
type cgroups struct{}
