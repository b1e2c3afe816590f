//go:build !linux

package docker

import "errors"

// RunIfHelper returns at once: helper containers run on Linux alone.
func RunIfHelper() {}

func (pinSet) apply() error { return errors.ErrUnsupported }
