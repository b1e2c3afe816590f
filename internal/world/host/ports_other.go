//go:build !linux

package host

import "os"

// Without abstract sockets, a claim holds within this node alone.
func reserve(int) (*os.File, error) { return nil, nil }
