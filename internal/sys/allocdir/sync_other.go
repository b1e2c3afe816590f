//go:build !linux

package allocdir

import (
	"os"

	"golang.org/x/sys/unix"
)

// SyncFilesystem flushes every file system, and then waits for dir's disk to store the writes.
func SyncFilesystem(dir *os.File) error {
	if err := unix.Sync(); err != nil {
		return err
	}
	return dir.Sync()
}
