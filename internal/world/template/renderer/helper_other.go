//go:build !linux

package renderer

import "os"

func executable() (string, error) { return os.Executable() }

// setLimits does nothing here: only the watchdog enforces the limits.
func setLimits() {}
