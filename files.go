package troupe

import (
	"context"
	"errors"
	"io"
	"io/fs"

	"github.com/troupe/troupe/internal/engine/request"
	"github.com/troupe/troupe/internal/sys/allocdir"
)

// Files returns an allocation's directory. It serves nothing in a task's secrets/ and
// nothing outside, through links either; those give [fs.ErrPermission]. Its regular
// files are [io.Seeker] and [io.ReaderAt].
func (n *Node) Files(ctx context.Context, id AllocID) (fs.FS, error) {
	if _, err := n.Alloc(ctx, id); err != nil {
		return nil, err
	}
	return allocFS{n.allocDir(id)}, nil
}

func (n *Node) allocDir(id AllocID) allocdir.Alloc { return allocdir.Dir(n.info.AllocDir).Alloc(id) }

type allocFS struct{ dir allocdir.Alloc }

func (a allocFS) Stat(name string) (fs.FileInfo, error) { return browse("stat", name, a.dir.Stat) }

func (a allocFS) ReadDir(name string) ([]fs.DirEntry, error) {
	infos, err := browse("readdir", name, a.dir.List)
	return convert(infos, fs.FileInfoToDirEntry), err
}

func (a allocFS) Open(name string) (fs.File, error) {
	return browse("open", name, func(name string) (fs.File, error) {
		info, err := a.dir.Stat(name)
		if err != nil {
			return nil, err
		}
		if info.IsDir() {
			infos, err := a.dir.List(name)
			return &listing{info, convert(infos, fs.FileInfoToDirEntry)}, err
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
		err = request.Sorted(fs.ErrPermission, err)
	}
	return none, &fs.PathError{Op: op, Path: name, Err: err}
}

// listing is an open directory.
type listing struct {
	info fs.FileInfo
	rest []fs.DirEntry
}

func (l *listing) Stat() (fs.FileInfo, error) { return l.info, nil }
func (l *listing) Close() error               { return nil }

func (l *listing) Read([]byte) (int, error) {
	return 0, &fs.PathError{Op: "read", Path: l.info.Name(), Err: errors.New("is a directory")}
}

func (l *listing) ReadDir(count int) ([]fs.DirEntry, error) {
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
