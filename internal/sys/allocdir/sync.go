package allocdir

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
)

// SyncDir makes a directory's entries durable.
func SyncDir(path string) error { return syncAndClose(os.Open(path)) }

// SyncRoot is [SyncDir] for a directory that is held open.
func SyncRoot(dir *os.Root) error { return syncAndClose(dir.Open(".")) }

// SyncedRename durably renames a file within one directory.
func SyncedRename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(to))
}

// syncAndClose ignores the error of a file system that does not support syncing a directory.
func syncAndClose(dir *os.File, err error) error {
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := dir.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}
