package allocdir

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// treeWalk walks a directory tree, in linear time and with a few descriptors at any depth.
// It follows no link, and skips files that are deleted meanwhile.
type treeWalk struct {
	op string // for errors
	// visit is called for each entry of dir, and says whether to descend if it is a directory.
	visit func(dir *os.Root, entry fs.FileInfo) (descend bool, err error)
	// leave, if set, is called after the last entry of a directory that was descended into.
	leave func(dir *os.Root, name string) error
}

// walk starts at one entry of top. It continues after errors, and returns the first.
func (t treeWalk) walk(top *os.Root, name string) (first error) {
	start, err := top.OpenRoot(".")
	if err != nil {
		return err
	}
	c := cursor{dir: start}
	defer c.close()
	// The last name of each level is the one that is being worked on.
	levels := [][]string{{name}}
	done := func(err error) {
		if first == nil && IgnoreNotExist(err) != nil {
			first = pathError(t.op, abridged(top.Name(), levels), err)
		}
		names := &levels[len(levels)-1]
		*names = (*names)[:len(*names)-1]
	}
	for len(levels[0]) > 0 {
		if names := levels[len(levels)-1]; len(names) > 0 {
			inner, children, err := t.step(c.dir, names[len(names)-1])
			if inner == nil {
				done(err)
				continue
			}
			if err := c.down(inner); err != nil {
				return cmp.Or(first, pathError(t.op, abridged(top.Name(), levels), err))
			}
			levels = append(levels, children)
			continue
		}
		levels = levels[:len(levels)-1]
		if err := c.up(); err != nil {
			return cmp.Or(first, pathError(t.op, abridged(top.Name(), levels), err))
		}
		if names := levels[len(levels)-1]; t.leave != nil {
			done(t.leave(c.dir, names[len(names)-1]))
		} else {
			done(nil)
		}
	}
	return first
}

// walkIn starts at parent/name of an allocation.
func (t treeWalk) walkIn(a Alloc, parent, name string) error {
	dir, err := a.open(parent)
	if err != nil {
		return err
	}
	defer dir.Close()
	return t.walk(dir, name)
}

// step visits an entry. For a directory to descend into, it returns that directory and its names.
func (t treeWalk) step(dir *os.Root, name string) (inner *os.Root, names []string, err error) {
	info, err := dir.Lstat(name)
	if err != nil {
		return nil, nil, err
	}
	if descend, err := t.visit(dir, info); err != nil || !descend || !info.IsDir() {
		return nil, nil, err
	}
	if inner, err = openDir(dir, name); err != nil {
		return nil, nil, err
	}
	if names, err = ListNames(inner); err != nil {
		inner.Close()
		return nil, nil, err
	}
	return inner, names, nil
}

// abridged returns the walk's current path, without the middle of a long one.
func abridged(top string, levels [][]string) string {
	var parts []string
	for _, names := range levels {
		parts = append(parts, names[len(names)-1])
	}
	if len(parts) > 12 {
		parts = slices.Replace(parts, 8, len(parts)-3, "…")
	}
	return filepath.Join(top, filepath.Join(parts...))
}

// ListNames returns the names in a directory, each once, though the kernel may list one twice that is replaced meanwhile.
func ListNames(dir *os.Root) ([]string, error) {
	f, err := openSelf(dir)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := f.Readdirnames(0)
	slices.Sort(names)
	return slices.Compact(names), err
}

// IgnoreNotExist returns err, unless it says that a file does not exist.
func IgnoreNotExist(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
