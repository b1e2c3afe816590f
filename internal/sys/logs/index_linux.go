package logs

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/troupe/troupe/internal/sys/allocdir"
)

// indexer marks a rotator's output. It holds no file, and writes nothing for a log that is silent.
type indexer struct {
	run    int
	marked time.Time // zero if the next output needs a mark in any case
	last   Position  // where output was last written
}

// note comes before output is written at an offset of the rotator's open file.
func (x *indexer) note(r *rotator, offset int64) {
	at, now := Position{r.index, offset}, time.Now()
	truncated := at.Before(x.last)
	if x.last = at; !truncated && now.Sub(x.marked) < markEvery {
		return
	}
	x.marked = now
	if info, err := r.file.Stat(); err == nil {
		// An index takes at most a sixteenth of what its log may.
		limit := min(float64(r.maxFiles)*float64(r.maxSize)/16/markSize, maxMarks)
		_ = r.log.addMark(mark{at, info.ModTime(), now, x.run}, r.index-r.maxFiles+1, int(limit)) // Without it, a reader gets more than it asked for.
	}
}

// addMark appends to the index, which holds at most limit marks. The files before oldest have been rotated away.
func (l Log) addMark(m mark, oldest, limit int) error {
	top, err := l.Alloc.OpenTop()
	if err != nil {
		return err
	}
	defer top.Close()
	index, info, err := allocdir.OpenRegular(top, l.indexName(), os.O_RDWR)
	if errors.Is(err, fs.ErrNotExist) {
		return createIndex(top, l.indexName(), []mark{m})
	} else if err != nil {
		return err
	}
	defer index.Close()
	size := info.Size() - info.Size()%markSize
	last := readMarks(index, max(size-markSize, 0), size)
	shared := info.Sys().(*syscall.Stat_t).Nlink > 1 // It could be any file of the host.
	if len(last) == 1 && !m.Before(last[0].Position) && size/markSize < int64(limit) && !shared {
		_, err := index.WriteAt(m.appendTo(nil), size)
		return err
	}
	// Marks beyond the new one are of a log that has been truncated or deleted since.
	marks := slices.DeleteFunc(readMarks(index, 0, size), func(old mark) bool { return m.Before(old.Position) })
	index.Close()
	draft := allocdir.ReservedPrefix + "new" + l.indexName()
	_ = top.Remove(draft) // If it is still there, creating it fails.
	if err := createIndex(top, draft, append(thin(marks, oldest, limit), m)); err != nil {
		return err
	}
	return top.Rename(draft, l.indexName())
}

func createIndex(top *os.Root, name string, marks []mark) error {
	index, err := top.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	data := make([]byte, 0, len(marks)*markSize)
	for _, m := range marks {
		data = m.appendTo(data)
	}
	_, err = index.Write(data)
	return errors.Join(err, index.Close())
}

// thin leaves at most three quarters of limit. It keeps all of the latest half. Of the older marks, it keeps
// those that begin a run, and others at even times.
func thin(marks []mark, oldest, limit int) []mark {
	for len(marks) > 1 && marks[1].File < oldest {
		marks = marks[1:]
	}
	if len(marks) <= limit*3/4 {
		return marks
	}
	older, latest := marks[:len(marks)-limit/2], marks[len(marks)-limit/2:]
	step := latest[0].after.Sub(older[0].after) / time.Duration(limit/5)
	kept := older[:1]
	for _, m := range older[1:] {
		if last := kept[len(kept)-1]; m.run != last.run || m.after.Sub(last.after).Abs() >= step {
			kept = append(kept, m)
		}
	}
	return append(kept[max(len(kept)-limit/4, 0):], latest...)
}
