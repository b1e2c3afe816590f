//go:build !linux

package renderer

import "os"

func executable() (string, error) { return os.Executable() }

// confine does nothing here: the guard alone holds the limits.
func confine() {}
