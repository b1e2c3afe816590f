//go:build !linux

package artifact

import (
	"os"

	"golang.org/x/sys/unix"
)

// syncFilesystem hands every file system's writes to its disk, and has dir's disk store them.
func syncFilesystem(dir *os.File) error {
	if err := unix.Sync(); err != nil {
		return err
	}
	return dir.Sync()
}
