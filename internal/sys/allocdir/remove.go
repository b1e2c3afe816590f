package allocdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Release discards the secrets of every task, and keeps the other files.
func (a Alloc) Release() error {
	top, err := a.open()
	if err != nil {
		return unlessMissing(err)
	}
	defer top.Close()
	tasks, err := taskNames(top)
	for _, task := range tasks {
		unmount(filepath.Join(a.Path(), task, secrets))
		err = errors.Join(err, removeSecrets(top, task))
	}
	return err
}

func removeSecrets(top *os.Root, task string) error {
	if info, err := top.Lstat(task); err == nil {
		unlock(top, info)
	}
	dir, err := enter(top, task)
	if err != nil {
		return unlessMissing(err)
	}
	defer dir.Close()
	// What somebody else has mounted there is not an allocation's to wait for. Remove does.
	if err := removal.walk(dir, secrets); !errors.Is(err, syscall.EBUSY) {
		return err
	}
	return nil
}

// Remove deletes the allocation's directory. A missing one is no error.
func (a Alloc) Remove() error {
	if err := a.Release(); err != nil {
		return err
	}
	return RemoveAll(a.Path())
}

// RemoveAll is os.RemoveAll for a tree that a task or a download has made. It gets past
// any depth and past read-only directories, such as Go's module cache has. It deletes
// nothing of a file system that is mounted in the tree, and fails with EBUSY.
func RemoveAll(path string) error {
	parent, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return unlessMissing(err)
	}
	defer parent.Close()
	return removal.walk(parent, filepath.Base(path))
}

var removal = tree{
	op: "remove",
	visit: func(dir *os.Root, entry fs.FileInfo) (bool, error) {
		// The kernel says that a directory is a mount point before it says that it is not empty.
		err := dir.Remove(entry.Name())
		if !errors.Is(err, syscall.ENOTEMPTY) && !errors.Is(err, syscall.EEXIST) {
			return false, err
		}
		unlock(dir, entry)
		return true, nil
	},
	leave: (*os.Root).Remove,
}

// unlock lets the owner of a directory empty it. What follows reports what is still in the way.
func unlock(parent *os.Root, dir fs.FileInfo) {
	if self.UID != 0 && dir.Mode()&0o700 != 0o700 {
		_ = parent.Chmod(dir.Name(), dir.Mode()|0o700)
	}
}
