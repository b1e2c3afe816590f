package allocdir

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// CheckWritable tests that this process can write a file in one of the node's own
// directories or, if that does not exist yet, in its nearest existing parent.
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

func tryWrite(dir *os.Root) error {
	name := ReservedPrefix + rand.Text()
	f, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		_ = dir.Remove(name)
		_, err = f.Write(make([]byte, 4096)) // more than fits in an inode
		err = errors.Join(err, f.Close())
	}
	return pathError("write in", filepath.Clean(dir.Name()), err)
}

// Check is a dry run of Prepare, and tests that a file can be written in the task's
// directory. It changes nothing. A missing directory is no error, as Prepare creates it.
func (t Task) Check() error {
	top, err := t.alloc.open()
	if err != nil {
		return err
	}
	defer top.Close()
	dir, err := openDir(top, t.name)
	if errors.Is(err, fs.ErrNotExist) {
		return tryWrite(top)
	} else if err != nil {
		return pathError("open", t.Path(), err)
	}
	defer dir.Close()
	if err := tryChmod(dir); err != nil {
		return err
	}
	for _, name := range []string{"local", "tmp", secrets} {
		leaf, err := openDir(dir, name)
		if err == nil {
			err = errors.Join(tryChmod(leaf), leaf.Close())
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) && (name == secrets || !errors.Is(err, ErrFileType)) {
			return pathError("prepare", filepath.Join(t.Path(), name), err)
		}
	}
	if err := tryWrite(dir); !errors.Is(err, fs.ErrPermission) { // Prepare fixes the mode.
		return err
	}
	return nil
}

// AccessibleBy reports whether the task's directory exists, and owner can enter it and
// its local/, tmp/ and secrets/.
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

// tryChmod sets a directory's mode to its current value, which fails wherever setOwnerAndMode would.
func tryChmod(dir *os.Root) error {
	info, err := dir.Stat(".")
	if err == nil {
		err = dir.Chmod(".", info.Mode())
	}
	return pathError("prepare", filepath.Clean(dir.Name()), err)
}

// CheckLogs tests that a file can be written in alloc/logs.
func (a Alloc) CheckLogs() error {
	dir, err := a.OpenLogs()
	if err != nil {
		return err
	}
	defer dir.Close()
	return tryWrite(dir)
}
