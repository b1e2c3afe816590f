//go:build !linux

package docker

import (
	"errors"
	"os"
)

// RunIfHelper returns at once: helper containers run on Linux alone.
func RunIfHelper() {}

func (pinSet) apply() error { return errors.ErrUnsupported }

func openWithoutLinks(string) (*os.File, error) { return nil, errors.ErrUnsupported }

// cgroups is empty, because only Linux has them.
type cgroups struct{}
