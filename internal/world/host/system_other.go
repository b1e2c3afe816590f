//go:build !linux

package host

import (
	"errors"
	"io"

	"github.com/troupe/troupe/driver"
)

// Without abstract sockets, a claim holds within this node alone.
func reserve(int) (io.Closer, error) { return io.NopCloser(nil), nil }

func makeLoopbackNetns(string) error {
	return driver.Fatal(errors.New("network namespaces need Linux"))
}

func removeNetns(string) error { return nil }
