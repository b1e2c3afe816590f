package allocdir

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// CheckWritable returns what keeps this process from writing a file in one of the
// node's own directories or, if that has yet to be made, in the nearest above it.
func CheckWritable(path string) error {
	dir, err := os.OpenRoot(path)
	if parent := filepath.Dir(path); errors.Is(err, fs.ErrNotExist) && parent != path {
		return CheckWritable(parent)
	} else if err != nil {
		return err
	}
	defer dir.Close()
	return tryWrite(dir)
}

// tryWrite leaves nothing behind.
func tryWrite(dir *os.Root) error {
	name := ReservedPrefix + rand.Text()
	f, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		_ = dir.Remove(name)
		_, err = f.Write(make([]byte, 4096)) // more than fits in an inode
		err = errors.Join(err, f.Close())
	}
	return failure("write in", filepath.Clean(dir.Name()), err)
}

// Check returns what would keep Prepare from working, or the task's directory from
// taking a file. It changes nothing. What is missing is no error, as Prepare makes it.
func (t Task) Check() error {
	top, err := t.alloc.open()
	if err != nil {
		return err
	}
	defer top.Close()
	dir, err := enter(top, t.name)
	if errors.Is(err, fs.ErrNotExist) {
		return tryWrite(top)
	} else if err != nil {
		return failure("open", t.Path(), err)
	}
	defer dir.Close()
	if err := restamp(dir); err != nil {
		return err
	}
	for _, name := range []string{"local", "tmp", secrets} {
		leaf, err := enter(dir, name)
		if err == nil {
			err = errors.Join(restamp(leaf), leaf.Close())
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) && (name == secrets || !errors.Is(err, ErrFileType)) {
			return failure("prepare", filepath.Join(t.Path(), name), err)
		}
	}
	if err := tryWrite(dir); !errors.Is(err, fs.ErrPermission) { // Prepare puts the mode right.
		return err
	}
	return nil
}

// AccessibleBy reports whether the task's directory exists, and its user can enter all that
// Prepare would let it.
func (t Task) AccessibleBy(owner Owner) bool {
	for _, name := range []string{".", "local", "tmp", secrets} {
		info, err := os.Lstat(filepath.Join(t.Path(), name))
		if err != nil && name == "." {
			return false
		}
		if err == nil && info.IsDir() && !owner.Foreign && (ownerOfDir(info).UID != owner.UID || info.Mode()&0o100 == 0) {
			return false
		}
	}
	return true
}

// restamp gives a directory the mode that it has, which fails where stampDir would.
func restamp(dir *os.Root) error {
	info, err := dir.Stat(".")
	if err == nil {
		err = dir.Chmod(".", info.Mode())
	}
	return failure("prepare", filepath.Clean(dir.Name()), err)
}

// CheckLogs returns what keeps alloc/logs from taking a file.
func (a Alloc) CheckLogs() error {
	dir, err := a.OpenLogs()
	if err != nil {
		return err
	}
	defer dir.Close()
	return tryWrite(dir)
}
