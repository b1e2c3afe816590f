package agent

import (
	"fmt"
	"os"

	"github.com/troupe/troupe/internal/sys/allocdir"
)

// TempDir makes a data directory for one run. Call remove after the node has closed.
func TempDir() (dir string, remove func() error, err error) {
	if dir, err = os.MkdirTemp("", "troupe-"); err == nil {
		// Tasks of other users must be able to reach their own directories.
		err = os.Chmod(dir, 0o711)
	}
	if err != nil {
		return "", nil, fmt.Errorf("cannot make a temporary data directory: %w; name one with --data-dir", err)
	}
	return dir, func() error {
		if err := allocdir.RemoveAll(dir); err != nil {
			return fmt.Errorf("cannot remove the temporary data directory: %w", err)
		}
		return nil
	}, nil
}
