package allocdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Release discards the secrets of every task, and keeps the other files for the agent alone.
func (a Alloc) Release() error {
	top, err := a.open()
	if err != nil {
		return IgnoreNotExist(err)
	}
	defer top.Close()
	_ = a.Restrict() // A disk that takes no writes must not keep the secrets from being discarded.
	tasks, err := a.taskNames()
	for _, task := range tasks {
		unmount(filepath.Join(a.Path(), task, secrets))
		if info, err := top.Lstat(task); err == nil {
			makeWritable(top, info)
		}
		// Do not fail the release for something that someone else has mounted there. Remove reports it.
		if left := removeTree.walkIn(a, task, secrets); !errors.Is(left, syscall.EBUSY) {
			err = errors.Join(err, IgnoreNotExist(left))
		}
	}
	return err
}

// Remove deletes the allocation's directory. A missing one is no error.
func (a Alloc) Remove() error {
	if err := a.Release(); err != nil {
		return err
	}
	return RemoveAll(a.Path())
}

// RemoveAll is os.RemoveAll for a tree that a task or a download has made. It handles any
// depth, and read-only directories such as those of Go's module cache. It deletes nothing
// from a file system that is mounted in the tree, and fails with EBUSY instead.
func RemoveAll(path string) error {
	parent, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return IgnoreNotExist(err)
	}
	defer parent.Close()
	return removeTree.walk(parent, filepath.Base(path))
}

var removeTree = treeWalk{
	op: "remove",
	visit: func(dir *os.Root, entry fs.FileInfo) (bool, error) {
		// The kernel says that a directory is a mount point before it says that it is not empty.
		err := dir.Remove(entry.Name())
		if !errors.Is(err, syscall.ENOTEMPTY) && !errors.Is(err, syscall.EEXIST) {
			return false, err
		}
		makeWritable(dir, entry)
		return true, nil
	},
	leave: (*os.Root).Remove,
}

// makeWritable makes a directory writable for its owner. If that fails, the removal reports the error.
func makeWritable(parent *os.Root, dir fs.FileInfo) {
	if self.UID != 0 && dir.Mode()&0o700 != 0o700 {
		_ = parent.Chmod(dir.Name(), dir.Mode()|0o700)
	}
}
