package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// files writes segments, and deletes the oldest to stay within the limit.
type files struct {
	dir   string
	limit int64

	file    *os.File  // nil after a failure, until the next segment
	older   []segment // than file
	total   int64     // of file and older
	opening int64     // the size of the last segment's header and snapshot, even if writing them failed
}

func (f *files) write(c chunk) (err error) {
	defer func() {
		if err != nil {
			f.close()
		}
	}()
	size := int64(len(c.data))
	if c.first != 0 {
		f.close()
		f.opening = size
		if err := f.checkOpening(); err != nil {
			return err
		}
		if err := f.create(c.first); err != nil {
			return err
		}
	}
	if f.file == nil {
		return nil // the rest of a segment that has failed already
	}
	if err := f.makeRoom(size); err != nil {
		return err
	}
	written, err := f.file.Write(c.data)
	f.total += int64(written)
	if err != nil && c.first != 0 {
		_ = os.Remove(f.file.Name()) // failed attempts on a full disk must not leave files behind
	}
	return err
}

func (f *files) checkOpening() error {
	if f.opening > min(f.limit, maxRecord) {
		return fmt.Errorf("the node's state takes %d bytes, which do not fit; raise journal.max_size", f.opening)
	}
	return nil
}

// probe tests whether a segment as large as the last could be started. It leaves no file.
func (f *files) probe() error {
	if err := errors.Join(f.checkOpening(), os.MkdirAll(f.dir, 0o700)); err != nil {
		return err
	}
	file, err := os.CreateTemp(f.dir, ".probe")
	if err != nil {
		return err
	}
	if err = os.Remove(file.Name()); err == nil {
		_, err = file.Write(make([]byte, f.opening))
	}
	return errors.Join(err, file.Close())
}

func (f *files) create(first uint64) (err error) {
	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return err
	}
	if f.older, err = listSegments(f.dir); err != nil {
		return err
	}
	f.total = 0
	for _, s := range f.older {
		f.total += s.size
	}
	f.file, err = os.OpenFile(segmentPath(f.dir, first), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	return err
}

func (f *files) makeRoom(size int64) error {
	for f.total+size > f.limit {
		if len(f.older) == 0 {
			return fmt.Errorf("one segment would take more than %d bytes; raise journal.max_size", f.limit)
		}
		if err := os.Remove(f.older[0].path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		f.total -= f.older[0].size
		f.older = f.older[1:]
	}
	return nil
}

func (f *files) close() {
	f.file.Close() // A nil file is harmless.
	f.file = nil
}
