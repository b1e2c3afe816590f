package logs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"time"

	"github.com/troupe/troupe/internal/sys/wait"
)

// filePoll is how often a followed file is looked at.
const filePoll = 250 * time.Millisecond

// FileOptions are those of package troupe, which documents them.
type FileOptions struct {
	Offset    int64
	FromEnd   bool
	Follow    bool
	Position  func(file string, offset int64)
	Truncated func()
}

type notRegular struct{}

func (notRegular) Error() string { return "not a regular file" }
func (notRegular) Unwrap() error { return fs.ErrInvalid }

// fileReader reads a file that is not rotated, and that a task may be writing.
type fileReader struct {
	io.Closer
	ctx  context.Context
	dir  fs.FS
	name string
	opts FileOptions

	file        *os.File
	offset, end int64
}

// OpenFile starts to read a regular file of an allocation's directory. The end of ctx ends a waiting Read.
func OpenFile(ctx context.Context, dir fs.FS, name string, opts FileOptions) (io.ReadCloser, error) {
	file, err := dir.Open(name)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	regular, ok := file.(*os.File)
	if err != nil || !ok {
		file.Close()
		return nil, cmp.Or(err, fmt.Errorf("%q is %w", name, notRegular{}))
	}
	r := &fileReader{Closer: file, ctx: ctx, dir: dir, name: name, opts: opts, file: regular, offset: min(opts.Offset, info.Size()), end: info.Size()}
	if opts.FromEnd {
		r.offset = info.Size() - r.offset
	}
	if opts.Follow {
		r.end = math.MaxInt64
	}
	return r, nil
}

func (r *fileReader) Read(p []byte) (int, error) {
	for gone := false; len(p) > 0; {
		n, err := io.NewSectionReader(r.file, r.offset, r.end-r.offset).Read(p)
		if r.offset += int64(n); n > 0 {
			if r.opts.Position != nil {
				r.opts.Position(r.name, r.offset)
			}
			return n, nil
		}
		if gone || !r.opts.Follow || !errors.Is(err, io.EOF) {
			return 0, err
		}
		if gone, err = r.await(); err != nil {
			return 0, err
		}
	}
	return 0, nil
}

// await returns when the file is worth another read. One that has gone may have had last bytes added.
func (r *fileReader) await() (gone bool, err error) {
	own, err := r.file.Stat()
	if err != nil {
		return false, err
	}
	switch now, err := fs.Stat(r.dir, r.name); {
	case err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission):
		return false, err
	case err != nil || !os.SameFile(now, own):
		return true, nil
	case own.Size() < r.offset:
		if r.offset = 0; r.opts.Truncated != nil {
			r.opts.Truncated()
		}
	case wait.Sleep(r.ctx, filePoll) != nil:
		return false, r.ctx.Err()
	}
	return false, nil
}
