package allocdir

import (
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

// walk says how to follow a path from the top of an allocation. It enters each
// directory in turn and reads links itself, so allow sees every step,
// whatever a task renames meanwhile.
type walk struct {
	alloc    Alloc
	allow    func(parts []string) error
	keepLink bool   // stop at a link in the last place
	create   *Owner // make missing directories, for this owner
}

// spot is where a walk ended: an entry of an open directory, which need not exist.
type spot struct {
	dir   *os.Root
	name  string   // "." for dir itself
	parts []string // from the top of the allocation
}

// to walks path. The caller closes the spot's directory.
func (w walk) to(path string) (spot, error) {
	top, err := w.alloc.open()
	if err != nil {
		return spot{}, err
	}
	c, parts := cursor{dir: top}, []string(nil)
	defer c.close()
	arrive := func(name string, parts []string) (spot, error) {
		at := spot{c.dir, name, parts}
		c.dir = nil
		return at, nil
	}

	for todo, links := split(path), 0; len(todo) > 0; {
		name := todo[0]
		todo = todo[1:]
		if name == ".." {
			if len(parts) == 0 {
				return spot{}, ErrEscapes
			}
			if err := c.up(); err != nil {
				return spot{}, err
			}
			parts = parts[:len(parts)-1]
			continue
		}
		next := append(parts, name) //nolint:gocritic // It takes the place of parts, or is dropped.
		if err := w.allow(next); err != nil {
			return spot{}, err
		}
		last := len(todo) == 0
		if last && w.keepLink {
			return arrive(name, next)
		}
		if target, err := c.dir.Readlink(name); err == nil {
			if links++; links > maxLinks {
				return spot{}, fmt.Errorf("%w: a loop of links", ErrFileType)
			}
			if strings.HasPrefix(target, "/") {
				var ok bool
				if target, ok = below(w.alloc.Path(), target); !ok {
					return spot{}, ErrEscapes
				}
				target = strings.Repeat("../", len(parts)) + target
			}
			todo = append(split(target), todo...)
			continue
		}
		if last {
			return arrive(name, next)
		}
		inner, err := enter(c.dir, name)
		if errors.Is(err, fs.ErrNotExist) && w.create != nil && len(parts) > 0 {
			inner, err = makeDir(c.dir, name, madeMode(next), *w.create)
		}
		if err == nil {
			err = c.down(inner)
		}
		if err != nil {
			return spot{}, err
		}
		parts = next
	}
	if err := w.allow(parts); err != nil {
		return spot{}, err
	}
	return arrive(".", parts)
}

// madeMode keeps a secrets/ private that has to be made again.
func madeMode(parts []string) fs.FileMode {
	if len(parts) == 2 && isSecret(parts) {
		return 0o700
	}
	return 0o755
}

func split(path string) []string {
	return slices.DeleteFunc(strings.Split(path, "/"), func(s string) bool { return s == "" || s == "." })
}

// below returns what follows dir in path.
func below(dir, path string) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(path, dir)
	return rest, ok && (rest == "" || rest[0] == '/')
}

// enter opens a directory that is an entry of dir, and not a link to one.
func enter(dir *os.Root, name string) (*os.Root, error) {
	seen, err := dir.Lstat(name)
	if err != nil {
		return nil, err
	}
	if !seen.IsDir() {
		return nil, fmt.Errorf("%w: %s is %s, not a directory", ErrFileType, name, kind(seen))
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

// makeDir enters a directory, which gets the mode and the owner if it is new.
func makeDir(dir *os.Root, name string, mode fs.FileMode, owner Owner) (*os.Root, error) {
	made := dir.Mkdir(name, 0o700)
	if made != nil && !errors.Is(made, fs.ErrExist) {
		return nil, made
	}
	inner, err := enter(dir, name)
	if err != nil || made != nil {
		return inner, err
	}
	if err := stampDir(inner, mode, owner); err != nil {
		inner.Close()
		return nil, err
	}
	return inner, nil
}

func stampDir(dir *os.Root, mode fs.FileMode, owner Owner) error {
	f, err := dir.Open(".")
	if err != nil {
		return err
	}
	defer f.Close()
	return stamp(f, mode, owner)
}

// stamp sets the owner first, because that clears the set-id bits.
func stamp(f *os.File, mode fs.FileMode, owner Owner) error {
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
	for range 8 { // An honest writer may rename a new version into place meanwhile.
		seen, err := dir.Lstat(name)
		if err != nil {
			return nil, nil, err
		}
		if !seen.Mode().IsRegular() {
			return nil, nil, fmt.Errorf("%w: it is %s, not a regular file", ErrFileType, kind(seen))
		}
		f, err := dir.OpenFile(name, flag|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
		if err != nil {
			return nil, nil, err
		}
		if opened, err := f.Stat(); err == nil && os.SameFile(seen, opened) && opened.Mode().IsRegular() {
			return f, opened, nil
		}
		f.Close()
	}
	return nil, nil, errSwapped
}

func kind(info fs.FileInfo) string {
	switch info.Mode().Type() {
	case 0:
		return "a file"
	case fs.ModeDir:
		return "a directory"
	case fs.ModeSymlink:
		return "a symbolic link"
	case fs.ModeNamedPipe:
		return "a named pipe"
	case fs.ModeSocket:
		return "a socket"
	default:
		return "a device"
	}
}
