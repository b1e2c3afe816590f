package live

import (
	"errors"
	"io"
	"io/fs"

	"github.com/troupe/troupe/internal/engine/backend"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/messages"
)

// Files returns a read-only view of an allocation's directory, without its secrets.
func (n *Node) Files(id messages.AllocID) fs.FS { return allocFS{n.allocs().Alloc(id)} }

type allocFS struct{ dir allocdir.Alloc }

func (a allocFS) Stat(name string) (fs.FileInfo, error) { return browse("stat", name, a.dir.Stat) }

func (a allocFS) ReadDir(name string) ([]fs.DirEntry, error) {
	return browse("readdir", name, a.dir.List)
}

func (a allocFS) Open(name string) (fs.File, error) {
	return browse("open", name, func(name string) (fs.File, error) {
		info, err := a.dir.Stat(name)
		if err != nil {
			return nil, err
		}
		if info.IsDir() {
			entries, err := a.dir.List(name)
			return &openDir{info, entries}, err
		}
		return a.dir.Open(name)
	})
}

// browse gives an operation the checks and errors that package fs promises.
func browse[T any](op, name string, do func(name string) (T, error)) (none T, err error) {
	if !fs.ValidPath(name) {
		return none, &fs.PathError{Op: op, Path: name, Err: fs.ErrInvalid}
	}
	found, err := do(name)
	if err == nil {
		return found, nil
	}
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	if allocdir.IsRefused(err) {
		err = backend.WithKind(fs.ErrPermission, err)
	}
	return none, &fs.PathError{Op: op, Path: name, Err: err}
}

// openDir is an open directory.
type openDir struct {
	info fs.FileInfo
	rest []fs.DirEntry
}

func (l *openDir) Stat() (fs.FileInfo, error) { return l.info, nil }
func (l *openDir) Close() error               { return nil }

func (l *openDir) Read([]byte) (int, error) {
	return 0, &fs.PathError{Op: "read", Path: l.info.Name(), Err: errors.New("is a directory")}
}

func (l *openDir) ReadDir(count int) ([]fs.DirEntry, error) {
	if count > 0 && len(l.rest) == 0 {
		return nil, io.EOF
	}
	if count <= 0 || count > len(l.rest) {
		count = len(l.rest)
	}
	entries := l.rest[:count:count]
	l.rest = l.rest[count:]
	return entries, nil
}
