package logs

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/troupe/troupe/internal/sys/allocdir"
)

// lineRoom is the space at the end of a file in which no unfinished line is started, so that lines are not split.
const lineRoom = 16 << 10

// rotator appends to a log's newest file, and rotates it. It can be closed at any time, and reopens the file when needed.
type rotator struct {
	log      Log
	maxFiles int
	maxSize  int64
	file     *os.File // nil while closed
	index    int      // of the file that was open last
}

// room opens the newest file if necessary, and returns how many more bytes it may take.
func (r *rotator) room() (int64, error) {
	if r.file == nil || deleted(r.file) {
		if err := r.open(false); err != nil {
			return 0, err
		}
	}
	size, err := r.file.Seek(0, io.SeekEnd) // Someone may have truncated it.
	return r.maxSize - size, err
}

func deleted(f *os.File) bool {
	var stat syscall.Stat_t
	return syscall.Fstat(int(f.Fd()), &stat) == nil && stat.Nlink == 0
}

// open opens the newest file, or starts the next. One that was deleted is recreated under the same name.
func (r *rotator) open(next bool) error {
	r.close()
	dir, err := r.log.Alloc.OpenLogs()
	if errors.Is(err, fs.ErrNotExist) {
		if _, err = os.Stat(r.log.Alloc.Path()); err == nil { // Someone has deleted the directory.
			err = r.log.Alloc.Prepare()
		}
		if err == nil {
			dir, err = r.log.Alloc.OpenLogs()
		}
	}
	if err != nil {
		return err
	}
	defer dir.Close()
	indexes, err := r.log.indexes(dir)
	if err != nil {
		return err
	}
	index := r.index
	if len(indexes) > 0 && indexes[len(indexes)-1] >= index {
		newest := indexes[len(indexes)-1]
		if index = newest + 1; !next {
			f, info, err := allocdir.OpenRegular(dir, r.log.name(newest), os.O_WRONLY)
			switch {
			case err == nil && info.Sys().(*syscall.Stat_t).Nlink == 1:
				r.file, r.index = f, newest
				return nil
			case err == nil: // With a second hard link, it could be any file of the host.
				f.Close()
			case !errors.Is(err, allocdir.ErrFileType) && !errors.Is(err, fs.ErrPermission):
				return err
			}
		}
	}
	// The old ones go first, which makes room on a full disk.
	for _, old := range indexes[:max(len(indexes)-r.maxFiles+1, 0)] {
		if old != index-1 {
			_ = dir.Remove(r.log.name(old))
		}
	}
	if r.file, err = dir.OpenFile(r.log.name(index), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644); err != nil {
		return err
	}
	if r.index = index; r.maxFiles == 1 {
		_ = dir.Remove(r.log.name(index - 1)) // only now, or a crash would lose the count
	}
	return nil
}

// write appends data, and rotates at the end of a line if there is one near the limit.
// The data must be no larger than a file.
func (r *rotator) write(data []byte) (written int, err error) {
	for rest := data; len(rest) > 0; rest = data[written:] {
		room, err := r.room()
		if err != nil {
			return written, err
		}
		full := int64(len(rest)) > room
		rest = rest[:min(int64(len(rest)), max(room, 0))]
		switch whole := bytes.LastIndexByte(rest, '\n') + 1; {
		case full:
			rest = rest[:whole]
		case whole > 0 && whole < len(rest) && room-int64(whole) < lineRoom: // The last line may not fit.
			rest, full = rest[:whole], true
		}
		n, err := r.file.Write(rest)
		if written += n; err == nil && full {
			err = r.open(true)
		}
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

func (r *rotator) close() {
	r.file.Close() // A nil file is harmless.
	r.file = nil
}
