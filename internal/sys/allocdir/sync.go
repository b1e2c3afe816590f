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
func SyncRoot(dir *os.Root) error { return syncAndClose(openSelf(dir)) }

// SyncedRename durably renames a file within one directory.
func SyncedRename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(to))
}

// WritePrivate atomically and durably replaces a file in one of the node's own directories
// with one that only this user can read.
func WritePrivate(path string, data []byte) error {
	temp := path + ".new"
	_ = os.Remove(temp) // left by an earlier crash
	defer os.Remove(temp)
	file, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return SyncedRename(temp, path)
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
