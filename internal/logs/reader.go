package logs

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/troupe/troupe/internal/allocdir"
)

// Options say where reading starts and ends.
type Options struct {
	// Offset counts bytes from the start of the oldest file that is kept or, with
	// FromEnd, back from the end of the newest.
	Offset  int64
	FromEnd bool
	// Follow, if set, makes the reader wait at the end for more.
	Follow *Watcher
	// Until ends the following: once it is closed, the reader returns what is
	// there and then io.EOF. So does the removal of the log.
	Until <-chan struct{}
	// Hold, with Follow, keeps the files that rotation deletes before their turn, within bounds.
	Hold bool
	// Skipped, if set, is called by Read in the place of files that have gone unread.
	Skipped func(files int)
	// Whole counts the files that had gone before Open as skipped too.
	Whole bool
}

// Reader reads a log across its files. It finishes each before it opens the next,
// so it misses only files that were rotated away before their turn.
type Reader struct {
	ctx  context.Context
	log  Log
	opts Options
	dir  *os.Root
	sub  *subscription // nil unless following
	held *holder       // nil unless holding

	file   *os.File // nil between files
	index  int      // of file, or of the last one
	offset int64
	ending bool
	passed int // how many files have been begun or reported as skipped
}

// Open starts to read a log. The allocation's directory must exist, or the error
// is fs.ErrNotExist; the log need not. The end of ctx ends a waiting Read.
func Open(ctx context.Context, log Log, opts Options) (*Reader, error) {
	dir, err := log.Alloc.OpenLogs()
	if err != nil {
		return nil, err
	}
	r := &Reader{ctx: ctx, log: log, opts: opts, dir: dir, index: -1}
	if opts.Follow != nil {
		r.sub = opts.Follow.subscribe(dir, log.prefix())
	}
	if err := r.seek(); err != nil {
		r.Close()
		return nil, err
	}
	if !opts.Whole {
		r.passed = max(r.index, 0)
	}
	if opts.Follow != nil && opts.Hold {
		r.held = newHolder(log, dir, r.index, opts.Follow)
	}
	return r, nil
}

func (r *Reader) seek() error {
	indexes, err := r.log.indexes(r.dir)
	if err != nil {
		return err
	}
	if r.opts.FromEnd {
		slices.Reverse(indexes)
	}
	left := max(r.opts.Offset, 0)
	for i, index := range indexes {
		var size int64
		if info, err := r.dir.Lstat(r.log.name(index)); err == nil {
			size = info.Size()
		}
		if left > size && i < len(indexes)-1 {
			left -= size
			continue
		}
		if left = min(left, size); r.opts.FromEnd {
			left = size - left
		}
		return r.open(index, left)
	}
	return nil
}

// open skips a file that has gone, or that is not one.
func (r *Reader) open(index int, offset int64) (err error) {
	if r.file != nil {
		r.file.Close()
	}
	r.index, r.offset = index, offset
	if r.file = r.held.take(index); r.file != nil {
		return nil
	}
	r.file, err = r.log.Alloc.OpenPublic(r.dir, r.log.name(index))
	if errors.Is(err, fs.ErrNotExist) || allocdir.Refused(err) {
		return nil
	}
	return err
}

// Read returns bytes of one file.
func (r *Reader) Read(p []byte) (int, error) {
	for len(p) > 0 {
		r.reportSkipped()
		if n, err := r.readFile(p); n > 0 || err != nil {
			return n, err
		}
		indexes, err := r.log.indexes(r.dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return 0, err
		}
		indexes = r.held.with(indexes)
		next, _ := slices.BinarySearch(indexes, r.index+1)
		// If a later file exists, this one may have grown since, but will no more.
		if n, err := r.readFile(p); n > 0 || err != nil {
			return n, err
		}
		switch {
		case next < len(indexes):
			err = r.open(indexes[next], 0)
		case r.sub == nil || r.ending || r.removed(indexes):
			err = io.EOF
		default:
			err = r.await()
		}
		if err != nil {
			return 0, err
		}
	}
	return 0, nil
}

func (r *Reader) reportSkipped() {
	if r.file == nil {
		return
	}
	if r.index > r.passed && r.opts.Skipped != nil {
		r.opts.Skipped(r.index - r.passed)
	}
	r.passed = r.index + 1
}

func (r *Reader) readFile(p []byte) (int, error) {
	if r.file == nil {
		return 0, nil
	}
	n, err := r.file.ReadAt(p, r.offset)
	r.offset += int64(n)
	if errors.Is(err, io.EOF) {
		if info, err := r.file.Stat(); err == nil && n == 0 && info.Size() < r.offset {
			r.offset = 0 // It was truncated.
			return r.readFile(p)
		}
		return n, nil
	}
	return n, err
}

func (r *Reader) removed(indexes []int) bool {
	if len(indexes) > 0 || r.index < 0 {
		return false
	}
	again, _ := r.log.indexes(r.dir) // One listing can miss both files of a rotation.
	return len(again) == 0
}

func (r *Reader) await() error {
	select {
	case <-r.sub.changed:
	case <-r.sub.poll():
	case <-r.opts.Until:
		r.ending = true
	case <-r.opts.Follow.closed:
		r.ending = true
	case <-r.ctx.Done():
		return r.ctx.Err()
	}
	return nil
}

// Position returns where the last Read ended.
func (r *Reader) Position() Position { return Position{max(r.index, 0), r.offset} }

// Close frees the reader. It must not overlap a Read.
func (r *Reader) Close() error {
	r.held.close()
	r.held = nil
	if r.sub != nil {
		r.opts.Follow.unsubscribe(r.sub)
	}
	if r.file != nil {
		r.file.Close()
	}
	return r.dir.Close()
}
