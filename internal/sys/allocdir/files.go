package allocdir

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// locate converts a path as a job writes it to one relative to the allocation's directory.
// It keeps "..", whose meaning depends on links.
func (t Task) locate(path string) (string, error) {
	if err := t.check(); err != nil {
		return "", err
	}
	if rest, ok := cutDir(t.alloc.Path(), path); ok {
		return rest, nil
	}
	if _, ok := cutDir(string(t.alloc.dir), path); ok {
		return "", ErrEscapes
	}
	parts := split(path)
	if len(parts) > 0 && parts[0] == shared {
		return strings.Join(parts, "/"), nil
	}
	return t.name + "/" + strings.Join(parts, "/"), nil
}

func (t Task) allow(parts []string) error {
	if len(parts) == 0 || parts[0] != t.name && parts[0] != shared {
		return ErrEscapes
	}
	return nil
}

func (t Task) find(path string) (dirEntry, error) { return t.walk(path, walk{}) }

func (t Task) walk(path string, w walk) (dirEntry, error) {
	located, err := t.locate(path)
	if err == nil && w.create != nil {
		_, err = t.Resolve(path) // before any directory is made
	}
	if err != nil {
		return dirEntry{}, err
	}
	w.alloc, w.allow = t.alloc, t.allow
	return w.to(located)
}

// Resolve returns the host path that a task's path stands for, as a name to show
// or compare. It looks at no file, so never open the result.
//
// Here and in the other methods, local/x and /local/x are in the task's own
// directory; alloc/x, /alloc/x and ../alloc/x are in the shared one; and a host
// path inside either stands for itself. Nothing else can be reached.
func (t Task) Resolve(path string) (string, error) {
	located, err := t.locate(path)
	if err == nil {
		located = filepath.Clean("./" + located)
		err = t.allow(split(located))
	}
	if err != nil {
		return "", pathError("resolve", path, err)
	}
	return filepath.Join(t.alloc.Path(), located), nil
}

// Stat describes a file, following links.
func (t Task) Stat(path string) (fs.FileInfo, error) {
	return withEntry("stat", path, t.find, dirEntry.stat)
}

// Open opens a regular file for reading.
func (t Task) Open(path string) (*os.File, error) {
	return withEntry("open", path, t.find, func(at dirEntry) (*os.File, error) {
		f, _, err := OpenRegular(at.dir, at.name, os.O_RDONLY)
		return f, err
	})
}

// ReadFile reads a regular file of at most limit bytes.
func (t Task) ReadFile(path string, limit int64) ([]byte, error) {
	f, err := t.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, limit+1))
	if int64(len(data)) > limit {
		return nil, pathError("read", path, fmt.Errorf("%w: the limit is %d bytes", ErrTooLarge, limit))
	}
	return data, pathError("read", path, err)
}

// Remove deletes a file, a link or an empty directory. A missing one is no error.
func (t Task) Remove(path string) error {
	at, err := t.walk(path, walk{keepLink: true})
	if err == nil {
		defer at.dir.Close()
		err = at.dir.Remove(at.name)
	}
	return pathError("remove", path, IgnoreNotExist(err))
}

// MakeDir opens a directory. It creates it and any missing parents for owner.
func (t Task) MakeDir(path string, owner Owner) (*os.Root, error) {
	find := func(path string) (dirEntry, error) { return t.walk(path, walk{create: &owner}) }
	return withEntry("mkdir", path, find, func(at dirEntry) (*os.Root, error) {
		return makeDir(at.dir, at.name, newDirMode(at.parts), owner, false)
	})
}
