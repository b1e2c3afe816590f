//go:build !linux

package sandbox

import (
	"errors"
	"os"
)

// OpenTerminal fails, because only Linux has sandboxes.
func OpenTerminal(int) (master, tty *os.File, err error) { return nil, nil, errors.ErrUnsupported }
