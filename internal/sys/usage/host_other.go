//go:build !linux

package usage

import (
	"errors"
	"fmt"
)

func readHost(string) (Host, error) {
	return Host{}, fmt.Errorf("measuring the host needs Linux: %w", errors.ErrUnsupported)
}
