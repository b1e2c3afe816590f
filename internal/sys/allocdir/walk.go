package allocdir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
)

const maxLinks = 32

var errSwapped = errors.New("the file was replaced while it was being opened")

// walk resolves a path relative to an allocation's directory. It enters each
// directory in turn and reads links itself, so allow sees every step,
// whatever a task renames meanwhile.
type walk struct {
	alloc    Alloc
	allow    func(parts []string) error
	keepLink bool   // do not follow a link in the last path element
	create   *Owner // make missing directories, for this owner
}

// dirEntry is the result of a walk: an entry of an open directory. The entry need not exist.
type dirEntry struct {
	dir   *os.Root
	name  string   // "." for dir itself
	parts []string // from the top of the allocation
}

func (at dirEntry) stat() (fs.FileInfo, error) { return at.dir.Lstat(at.name) }

// withEntry resolves path with find, and calls use on the result. An error names op and path.
func withEntry[T any](op, path string, find func(string) (dirEntry, error), use func(dirEntry) (T, error)) (result T, err error) {
	at, err := find(path)
	if err == nil {
		defer at.dir.Close()
		result, err = use(at)
	}
	return result, pathError(op, path, err)
}

// to resolves path. The caller closes the result's directory.
func (w walk) to(path string) (dirEntry, error) {
	top, err := w.alloc.open()
	if err != nil {
		return dirEntry{}, err
	}
	c, parts := cursor{dir: top}, []string(nil)
	defer c.close()
	arrive := func(name string, parts []string) (dirEntry, error) {
		at := dirEntry{c.dir, name, parts}
		c.dir = nil
		return at, nil
	}

	for todo, links := split(path), 0; len(todo) > 0; {
		name := todo[0]
		todo = todo[1:]
		if name == ".." {
			if len(parts) == 0 {
				return dirEntry{}, ErrEscapes
			}
			if err := c.up(); err != nil {
				return dirEntry{}, err
			}
			parts = parts[:len(parts)-1]
			continue
		}
		next := append(parts, name) //nolint:gocritic // It takes the place of parts, or is dropped.
		if err := w.allow(next); err != nil {
			return dirEntry{}, err
		}
		last := len(todo) == 0
		if last && w.keepLink {
			return arrive(name, next)
		}
		if target, err := c.dir.Readlink(name); err == nil {
			if links++; links > maxLinks {
				return dirEntry{}, fmt.Errorf("%w: a loop of links", ErrFileType)
			}
			if strings.HasPrefix(target, "/") {
				var ok bool
				if target, ok = cutDir(w.alloc.Path(), target); !ok {
					return dirEntry{}, ErrEscapes
				}
				target = strings.Repeat("../", len(parts)) + target
			}
			todo = append(split(target), todo...)
			continue
		}
		if last {
			return arrive(name, next)
		}
		inner, err := openDir(c.dir, name)
		if errors.Is(err, fs.ErrNotExist) && w.create != nil && len(parts) > 0 {
			inner, err = makeDir(c.dir, name, newDirMode(next), *w.create, false)
		}
		if err == nil {
			err = c.down(inner)
		}
		if err != nil {
			return dirEntry{}, err
		}
		parts = next
	}
	if err := w.allow(parts); err != nil {
		return dirEntry{}, err
	}
	return arrive(".", parts)
}

// newDirMode is the mode of a directory that a walk creates. A recreated secrets/ stays private.
func newDirMode(parts []string) fs.FileMode {
	if len(parts) == 2 && isSecret(parts) {
		return 0o700
	}
	return 0o755
}

func split(path string) []string {
	return slices.DeleteFunc(strings.Split(path, "/"), func(s string) bool { return s == "" || s == "." })
}

// cutDir returns what follows dir in path.
func cutDir(dir, path string) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(path, dir)
	return rest, ok && (rest == "" || rest[0] == '/')
}

// openDir opens a directory that is an entry of dir, and not a link to one.
func openDir(dir *os.Root, name string) (*os.Root, error) {
	seen, err := dir.Lstat(name)
	if err != nil {
		return nil, err
	}
	if !seen.IsDir() {
		return nil, fmt.Errorf("%w: %s is %s, not a directory", ErrFileType, name, describeType(seen))
	}
	inner, err := dir.OpenRoot(name + "/.") // The dot keeps a FIFO that is swapped in from being opened.
	if err != nil {
		return nil, err
	}
	if opened, err := inner.Stat("."); err != nil || !os.SameFile(seen, opened) {
		inner.Close()
		return nil, errors.Join(errSwapped, err)
	}
	return inner, nil
}

// openSelf opens a directory as a file. Without O_NONBLOCK, package os would
// set that flag and clear it again, in four more system calls.
func openSelf(dir *os.Root) (*os.File, error) {
	return dir.OpenFile(".", os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

// makeDir opens a directory, and creates it if it is missing. A new one gets the mode
// and the owner, and with reset so does an existing one.
func makeDir(dir *os.Root, name string, mode fs.FileMode, owner Owner, reset bool) (*os.Root, error) {
	made := dir.Mkdir(name, 0o700)
	if made != nil && !errors.Is(made, fs.ErrExist) {
		return nil, made
	}
	inner, err := openDir(dir, name)
	if err != nil || made != nil && !reset {
		return inner, err
	}
	f, err := openSelf(inner)
	if err == nil {
		defer f.Close()
		err = setOwnerAndMode(f, mode, owner)
	}
	if err != nil {
		inner.Close()
		return nil, err
	}
	return inner, nil
}

// setOwnerAndMode sets the owner first, because that clears the set-id bits.
func setOwnerAndMode(f *os.File, mode fs.FileMode, owner Owner) error {
	if owner.UID != self.UID || owner.GID != self.GID {
		if err := f.Chown(owner.UID, owner.GID); err != nil {
			return err
		}
	}
	return f.Chmod(mode)
}

// OpenRegular opens an existing entry of dir. It refuses a link and every other
// kind of file but a regular one, and never blocks.
func OpenRegular(dir *os.Root, name string, flag int) (*os.File, fs.FileInfo, error) {
	return openEntry(dir, name, flag, false)
}

// openEntry is OpenRegular that, with orDir, also accepts a directory.
func openEntry(dir *os.Root, name string, flag int, orDir bool) (*os.File, fs.FileInfo, error) {
	for range 8 { // A harmless writer may rename a new version into place meanwhile.
		seen, err := dir.Lstat(name)
		if err != nil {
			return nil, nil, err
		}
		if !seen.Mode().IsRegular() && (!orDir || !seen.IsDir()) {
			return nil, nil, fmt.Errorf("%w: it is %s, not a regular file", ErrFileType, describeType(seen))
		}
		f, err := dir.OpenFile(name, flag|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
		if err != nil {
			return nil, nil, err
		}
		if opened, err := f.Stat(); err == nil && os.SameFile(seen, opened) && opened.Mode().Type() == seen.Mode().Type() {
			return f, opened, nil
		}
		f.Close()
	}
	return nil, nil, errSwapped
}

var typeNames = map[fs.FileMode]string{
	0:                "a file",
	fs.ModeDir:       "a directory",
	fs.ModeSymlink:   "a symbolic link",
	fs.ModeNamedPipe: "a named pipe",
	fs.ModeSocket:    "a socket",
}

func describeType(info fs.FileInfo) string { return cmp.Or(typeNames[info.Mode().Type()], "a device") }
