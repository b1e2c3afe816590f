//go:build !linux

package host

import (
	"io"
)

// Without abstract sockets, a claim holds within this node alone.
func reserve(int) (io.Closer, error) { return io.NopCloser(nil), nil }
