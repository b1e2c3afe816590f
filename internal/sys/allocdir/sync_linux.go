package allocdir

import (
	"os"

	"golang.org/x/sys/unix"
)

// SyncFilesystem flushes the file system that holds dir. It reports the writes that
// have failed there since dir was opened.
func SyncFilesystem(dir *os.File) error {
	return os.NewSyscallError("syncfs", unix.Syncfs(int(dir.Fd())))
}
