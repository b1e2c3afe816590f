//go:build !linux

package artifact

import (
	"os"

	"golang.org/x/sys/unix"
)

// syncFilesystem flushes every file system, and then waits for dir's disk to store the writes.
func syncFilesystem(dir *os.File) error {
	if err := unix.Sync(); err != nil {
		return err
	}
	return dir.Sync()
}
