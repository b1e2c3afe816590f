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

var secretDirs = []string{secrets, "private"}

// isSecret reports whether parts is at or below a task's secrets/ or private/.
func isSecret(parts []string) bool {
	return len(parts) >= 2 && parts[0] != shared &&
		slices.ContainsFunc(secretDirs, func(name string) bool { return strings.EqualFold(name, parts[1]) })
}

func (a Alloc) browse(path string) (dirEntry, error) {
	return walk{alloc: a, allow: func(parts []string) error {
		if isSecret(parts) {
			return ErrSecret
		}
		return nil
	}}.to(path)
}

// Stat describes a file for a user who browses the allocation. Here and in List and
// Open, paths are relative to the allocation's directory, links are followed inside
// it, and anything in a task's secrets/ or private/ gives ErrSecret.
func (a Alloc) Stat(path string) (fs.FileInfo, error) {
	return withEntry("stat", path, a.browse, dirEntry.stat)
}

// List describes the entries of a directory, sorted by name.
func (a Alloc) List(path string) ([]fs.DirEntry, error) {
	return withEntry("readdir", path, a.browse, func(at dirEntry) ([]fs.DirEntry, error) {
		dir, err := openDir(at.dir, at.name)
		if err != nil {
			return nil, err
		}
		defer dir.Close()
		names, err := ListNames(dir)
		slices.Sort(names)
		entries := make([]fs.DirEntry, 0, len(names))
		for _, name := range names {
			hidden := len(at.parts) == 0 && strings.HasPrefix(name, ReservedPrefix)
			if info, err := dir.Lstat(name); err == nil && !hidden { // It may have gone since.
				entries = append(entries, fs.FileInfoToDirEntry(info))
			}
		}
		return entries, err
	})
}

// Open opens a regular file for reading.
func (a Alloc) Open(path string) (*os.File, error) {
	return withEntry("open", path, a.browse, func(at dirEntry) (*os.File, error) { return a.OpenPublic(at.dir, at.name) })
}

// OpenPublic opens a regular file in one of the allocation's directories for
// reading, unless it is a hard link to a secret.
func (a Alloc) OpenPublic(dir *os.Root, name string) (*os.File, error) {
	f, info, err := OpenRegular(dir, name, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	if info.Sys().(*syscall.Stat_t).Nlink > 1 {
		if err := a.checkNotSecret(info); err != nil {
			f.Close()
			return nil, err
		}
	}
	return f, nil
}

// checkNotSecret returns ErrSecret if file has a hard link among the secrets. It also
// returns an error if the search fails.
func (a Alloc) checkNotSecret(file fs.FileInfo) error {
	tasks, err := a.taskNames()
	if err != nil {
		return IgnoreNotExist(err) // Its secrets have gone with it.
	}
	search := treeWalk{op: "search", visit: func(_ *os.Root, entry fs.FileInfo) (bool, error) {
		if os.SameFile(entry, file) {
			return false, ErrSecret
		}
		return true, nil
	}}
	for _, task := range tasks {
		for _, name := range secretDirs {
			if err := search.walkIn(a, task, name); err != nil {
				return cmp.Or(errors.Unwrap(err), err) // without the secret's name
			}
		}
	}
	return nil
}
