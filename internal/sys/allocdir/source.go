package allocdir

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// OpenSource returns a handle on the source of a bind mount, and the path without links at
// which it was found. With create, a missing source is made as a directory.
//
// A mount of a single file does not follow a rename, so from now on [Task.WriteFile]
// changes such a file in place.
func (t Task) OpenSource(path string, create bool) (source *os.File, resolved string, err error) {
	var w walk
	if create {
		w.create = &self
	}
	at, err := t.walk(path, w)
	if err != nil {
		return nil, "", pathError("open", path, err)
	}
	defer at.dir.Close()
	if source, err = t.openSource(at, create); err != nil {
		return nil, "", pathError("open", path, err)
	}
	return source, filepath.Join(t.alloc.Path(), filepath.Join(at.parts...)), nil
}

func (t Task) openSource(at dirEntry, create bool) (*os.File, error) {
	switch info, err := at.stat(); {
	case errors.Is(err, fs.ErrNotExist) && create:
		dir, err := makeDir(at.dir, at.name, newDirMode(at.parts), self, false)
		if err != nil {
			return nil, err
		}
		dir.Close()
	case err == nil && info.Mode().IsRegular():
		if err := t.alloc.noteMounted(at); err != nil {
			return nil, err
		}
	}
	source, err := at.dir.OpenFile(at.name, handleOnly, 0)
	if err != nil {
		return nil, err
	}
	info, err := source.Stat()
	if err == nil && info.Mode()&(fs.ModeSymlink|fs.ModeDevice) != 0 {
		err = fmt.Errorf("%w: it is %s", ErrFileType, describeType(info))
	}
	if err != nil {
		source.Close()
		return nil, err
	}
	return source, nil
}

// mountedNote returns the path of the empty file which says that at is mounted by itself.
func (a Alloc) mountedNote(at dirEntry) string {
	sum := sha256.Sum256([]byte(strings.Join(at.parts, "/")))
	return filepath.Join(a.Path(), fmt.Sprintf("%smounted-%x", ReservedPrefix, sum[:12]))
}

// noteMounted returns once every write that has not seen the note has ended.
func (a Alloc) noteMounted(at dirEntry) error {
	if err := os.WriteFile(a.mountedNote(at), nil, 0o600); err != nil {
		return err
	}
	tasks, err := a.taskNames()
	for _, name := range tasks {
		writing.Lock(a.Task(name))()
	}
	return err
}

// overwriteMounted changes a file in place if it is mounted by itself. It reports false if the
// file is to be replaced as usual: that includes one that cannot be opened for writing, such as a
// program that runs, and one with a second name, which may be outside the allocation.
func (a Alloc) overwriteMounted(at dirEntry, data []byte, mode fs.FileMode, owner Owner) (bool, error) {
	if _, err := os.Lstat(a.mountedNote(at)); err != nil {
		return false, nil
	}
	f, info, err := OpenRegular(at.dir, at.name, os.O_WRONLY)
	if errors.Is(err, fs.ErrPermission) && at.dir.Chmod(at.name, mode|0o200) == nil {
		f, info, err = OpenRegular(at.dir, at.name, os.O_WRONLY)
	}
	if err != nil {
		return false, nil
	}
	defer f.Close()
	if info.Sys().(*syscall.Stat_t).Nlink != 1 || setOwnerAndMode(f, mode, owner) != nil {
		return false, nil
	}
	// The part that needs new space goes first, so that a full disk leaves the old text.
	kept := min(info.Size(), int64(len(data)))
	if _, err := f.WriteAt(data[kept:], kept); err != nil {
		return true, errors.Join(err, f.Truncate(info.Size()))
	}
	if _, err := f.WriteAt(data[:kept], 0); err != nil {
		return true, err
	}
	return true, errors.Join(f.Truncate(int64(len(data))), f.Sync())
}
