package allocdir

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
)

var hidden = []string{secrets, "private"}

// isSecret reports whether parts is at or below a task's secrets/ or private/.
func isSecret(parts []string) bool {
	return len(parts) >= 2 && parts[0] != shared &&
		slices.ContainsFunc(hidden, func(name string) bool { return strings.EqualFold(name, parts[1]) })
}

func (a Alloc) browse(path string) (spot, error) {
	return walk{alloc: a, allow: func(parts []string) error {
		if isSecret(parts) {
			return ErrSecret
		}
		return nil
	}}.to(path)
}

// Stat describes a file for someone who browses the allocation. Here and in List
// and Open, paths start at the allocation's top, links are followed inside it,
// and what is in any task's secrets/ or private/ gives ErrSecret.
func (a Alloc) Stat(path string) (fs.FileInfo, error) {
	at, err := a.browse(path)
	if err != nil {
		return nil, failure("stat", path, err)
	}
	defer at.dir.Close()
	info, err := at.dir.Lstat(at.name)
	return info, failure("stat", path, err)
}

// List describes the entries of a directory, sorted by name.
func (a Alloc) List(path string) ([]fs.FileInfo, error) {
	at, err := a.browse(path)
	if err != nil {
		return nil, failure("list", path, err)
	}
	defer at.dir.Close()
	dir, err := enter(at.dir, at.name)
	if err != nil {
		return nil, failure("list", path, err)
	}
	defer dir.Close()
	infos, err := entries(dir)
	if len(at.parts) == 0 {
		infos = slices.DeleteFunc(infos, func(info fs.FileInfo) bool { return strings.HasPrefix(info.Name(), ReservedPrefix) })
	}
	return infos, failure("list", path, err)
}

// Open opens a regular file for reading.
func (a Alloc) Open(path string) (*os.File, error) {
	at, err := a.browse(path)
	if err != nil {
		return nil, failure("open", path, err)
	}
	defer at.dir.Close()
	f, err := a.OpenPublic(at.dir, at.name)
	return f, failure("open", path, err)
}

// OpenPublic opens a regular file in one of the allocation's directories for
// reading, unless it is a hard link to a secret.
func (a Alloc) OpenPublic(dir *os.Root, name string) (*os.File, error) {
	f, info, err := OpenRegular(dir, name, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	if info.Sys().(*syscall.Stat_t).Nlink > 1 {
		if err := a.refuseSecret(info); err != nil {
			f.Close()
			return nil, err
		}
	}
	return f, nil
}

// refuseSecret looks for another name of file among the secrets. A search that
// fails refuses too.
func (a Alloc) refuseSecret(file fs.FileInfo) error {
	top, err := a.open()
	if err != nil {
		return err
	}
	defer top.Close()
	tasks, err := taskNames(top)
	if err != nil {
		return err
	}
	search := tree{op: "search", visit: func(_ *os.Root, entry fs.FileInfo) (bool, error) {
		if os.SameFile(entry, file) {
			return false, ErrSecret
		}
		return true, nil
	}}
	for _, task := range tasks {
		dir, err := enter(top, task)
		if err != nil {
			return err
		}
		for _, name := range hidden {
			err = cmp.Or(err, search.walk(dir, name))
		}
		if dir.Close(); err != nil {
			return cmp.Or(errors.Unwrap(err), err) // without the secret's name
		}
	}
	return nil
}

func entries(dir *os.Root) ([]fs.FileInfo, error) {
	names, err := namesIn(dir)
	slices.Sort(names)
	infos := make([]fs.FileInfo, 0, len(names))
	for _, name := range names {
		if info, err := dir.Lstat(name); err == nil { // It may have gone since.
			infos = append(infos, info)
		}
	}
	return infos, err
}

func taskNames(top *os.Root) ([]string, error) {
	infos, err := entries(top)
	var names []string
	for _, info := range infos {
		if info.IsDir() && info.Name() != shared {
			names = append(names, info.Name())
		}
	}
	return names, err
}
