package logs

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/sys/proctab"
)

// Options say where reading starts and ends.
type Options struct {
	// Since, Run, Offset, FromEnd, Lines and Inexact are as in package troupe.
	Since   time.Time
	Run     int
	Offset  int64
	FromEnd bool
	Lines   int
	Inexact func()
	// Follow, if set, makes the reader wait at the end for more.
	Follow *Watcher
	// Until ends the following: once it is closed, the reader returns what is
	// there and then io.EOF. So does the removal of an allocation that existed at Open.
	Until <-chan struct{}
	// Hold, with Follow, opens files ahead of the reader, within limits, so that rotation cannot delete them unread.
	Hold bool
	// Skipped, if set, is called by Read when it skips files that were deleted unread.
	Skipped func(files int)
	// Position, if set, is called by Read with the path in the allocation of the file that its bytes are from, and where they end.
	Position func(file string, offset int64)
	// Whole also counts the files that were deleted before Open as skipped.
	Whole bool
}

// readerFDs limits the descriptors that all readers together have open for a moment.
var readerFDs = make(proctab.FileSemaphore, 4)

// Reader reads a log across its files. It finishes each before it opens the next,
// so it misses only files that were rotated away before it reached them. When a log
// is deleted and recreated, it continues with the new one.
type Reader struct {
	ctx     context.Context
	log     Log
	opts    Options
	sub     *subscription // nil unless following
	held    *holder       // the zero value unless holding
	part    part          // as chosen at Open; only a run's ends at its end
	existed bool          // the allocation's directory did, at Open

	file   *os.File    // nil between files, and while descriptors are scarce and it is not in use
	seen   fs.FileInfo // of file, when last looked at
	index  int         // of file, or of the last one
	offset int64
	oldest int  // the oldest index in the directory when file was last seen there
	gone   bool // file is no longer in the directory
	ending bool
	passed int // how many files have been opened or reported as skipped
}

// Open starts to read a log. Neither the log nor its allocation's directory need exist
// yet. The end of ctx ends a waiting Read.
func Open(ctx context.Context, log Log, opts Options) (*Reader, error) {
	r := &Reader{ctx: ctx, log: log, opts: opts, held: new(holder), index: -1, existed: log.Alloc.Exists()}
	if err := r.seek(); err != nil {
		r.Close()
		return nil, err
	}
	if !opts.Whole {
		r.passed = max(r.index, 0)
	}
	if opts.Follow != nil {
		r.sub = newSubscription(log)
	}
	r.hold()
	return r, nil
}

// hold holds the files that come after the one being read.
func (r *Reader) hold() {
	if r.held.close(); r.sub != nil && r.opts.Hold {
		r.held = newHolder(r.log, r.index, r.opts.Follow)
	}
}

func (r *Reader) seek() error {
	defer readerFDs.Acquire()()
	dir, err := r.log.Alloc.OpenLogs()
	if err != nil {
		return allocdir.IgnoreNotExist(err)
	}
	defer dir.Close()
	indexes, err := r.log.indexes(dir)
	if err != nil || len(indexes) == 0 {
		return err
	}
	r.oldest, r.part = indexes[0], r.log.list(dir, indexes).choose(r.opts)
	return r.open(dir, r.part.start.File, r.part.start.Offset)
}

// open moves to a file. One that has been deleted, or is not a regular file, is no error.
func (r *Reader) open(dir *os.Root, index int, offset int64) (err error) {
	if r.closeFile(); index != r.index {
		r.seen = nil
	}
	r.index, r.offset = index, offset
	if r.file = r.held.take(index); r.file == nil && dir != nil {
		r.file, err = r.log.Alloc.OpenPublic(dir, r.log.name(index))
	}
	if r.file != nil {
		r.seen, err = r.file.Stat()
	}
	if isMissing(err) {
		return nil
	}
	return err
}

func isMissing(err error) bool { return errors.Is(err, fs.ErrNotExist) || allocdir.IsRefused(err) }

func (r *Reader) closeFile() {
	r.file.Close() // A nil file is harmless.
	r.file = nil
}

// Read returns bytes of one file.
func (r *Reader) Read(p []byte) (int, error) {
	if r.part.inexact && r.opts.Inexact != nil {
		r.part.inexact = false
		r.opts.Inexact()
	}
	for len(p) > 0 {
		if end := r.part.end; r.opts.Run != 0 && !r.Position().Before(end) {
			return 0, io.EOF
		} else if r.opts.Run != 0 && r.index == end.File {
			p = p[:min(int64(len(p)), end.Offset-r.offset)]
		}
		r.reportSkipped()
		if n, err := r.readFile(p); n > 0 || err != nil {
			if n > 0 && r.opts.Position != nil {
				r.opts.Position("alloc/logs/"+r.log.name(r.index), r.offset)
			}
			return n, err
		}
		before, following := r.index, r.sub != nil && !r.ending
		more, err := r.advance()
		if r.index < before {
			r.passed = r.index
			r.hold()
		}
		switch {
		case following && driver.IsNodeTrouble(err):
			err = r.await(time.After(pollEvery))
		case more || err != nil:
		case !following || r.existed && !r.log.Alloc.Exists():
			err = io.EOF
		case r.gone:
			err = r.await(time.After(pollEvery))
		default:
			err = r.await(r.sub.poll())
		}
		if err != nil {
			return 0, err
		}
	}
	return 0, nil
}

// advance looks for more data after the end of the current file, and reports whether there may be any.
func (r *Reader) advance() (more bool, err error) {
	defer readerFDs.Acquire()()
	var indexes []int
	var current fs.FileInfo
	dir, err := r.log.Alloc.OpenLogs()
	if r.sub != nil {
		r.opts.Follow.subscribe(r.sub, dir)
	}
	if err == nil {
		defer dir.Close()
		indexes, err = r.log.indexes(dir)
		current, _ = dir.Lstat(r.log.name(r.index))
	}
	if err != nil && !isMissing(err) {
		return false, err
	}
	if r.gone = current == nil && r.index >= 0; current != nil && len(indexes) > 0 {
		r.oldest = indexes[0]
	}
	all := r.held.with(slices.Clone(indexes))
	// The current file may have grown before a newer one appeared, so check it after listing the directory.
	if r.file != nil {
		if r.seen, err = r.file.Stat(); err != nil || r.seen.Size() > r.offset {
			return true, err
		}
	}
	if same := os.SameFile(current, r.seen); current != nil && (r.file == nil || !same) {
		if !same {
			r.offset = 0
		}
		if err := r.open(dir, r.index, r.offset); err != nil || r.file != nil {
			return true, err
		}
	}
	if next, _ := slices.BinarySearch(all, r.index+1); next < len(all) {
		return true, r.open(dir, all[next], 0)
	}
	if r.gone && r.seen != nil { // A keeper that never saw the deleted files counts from 0.
		for _, index := range indexes {
			if info, err := dir.Lstat(r.log.name(index)); err == nil && (index < r.oldest || info.ModTime().After(r.seen.ModTime())) {
				return true, r.open(dir, index, 0)
			}
		}
	}
	return false, nil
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

func (r *Reader) await(poll <-chan time.Time) error {
	if r.file != nil && !canKeepOpen(r.file) {
		r.closeFile()
	}
	select {
	case <-r.sub.changed:
	case <-poll:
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
	r.held = new(holder)
	if r.sub != nil {
		r.opts.Follow.unsubscribe(r.sub)
	}
	r.closeFile()
	return nil
}
