package artifact

import (
	"os"

	"golang.org/x/sys/unix"
)

// syncFilesystem flushes the file system that holds dir. It reports the writes that
// have failed there since dir was opened.
func syncFilesystem(dir *os.File) error {
	return os.NewSyscallError("syncfs", unix.Syncfs(int(dir.Fd())))
}
