//go:build !linux

package allocdir

import (
	"os"
	"path/filepath"
)

// reopen opens "." or ".." of a directory.
func reopen(dir *os.Root, dots string) (*os.Root, error) {
	return os.OpenRoot(filepath.Join(dir.Name(), dots) + "/.")
}
