package eventlog

import (
	"bufio"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/messages"
)

const draftFile = eventsFile + ".new"

// draft is a trimmed copy of the start of the log's file.
type draft struct {
	file           *os.File
	err            error
	replaces, kept view.Amount
}

// makeDraft runs beside the writer, so that no event waits for it. The copy is synced, or a power cut could lose all events.
func makeDraft(dir string, from io.ReaderAt, held view.Amount) (d draft) {
	type entry struct {
		seq  uint64
		job  messages.JobKey
		size int
	}
	entries := make([]entry, 0, held.Events)
	lines(from, 0, int64(held.Bytes), func(l *line) bool {
		entries = append(entries, entry{l.Seq, l.Job, len(l.text) + 1})
		return true
	})
	var trim view.Trim
	keep := map[uint64]bool{}
	for _, e := range slices.Backward(entries) {
		if trim.Keeps(e.job, e.size) {
			keep[e.seq] = true
		}
	}
	d.replaces = held
	if d.file, d.err = create(dir, draftFile, os.O_TRUNC); d.err != nil {
		return d
	}
	out := bufio.NewWriterSize(d.file, 4*blockSize)
	lines(from, 0, int64(held.Bytes), func(l *line) bool {
		if keep[l.Seq] {
			d.kept = d.kept.Plus(view.Amount{Events: 1, Bytes: len(l.text) + 1})
			_, _ = out.Write(l.text) // Flush returns the error.
			_ = out.WriteByte('\n')
		}
		return true
	})
	d.err = errors.Join(out.Flush(), d.file.Sync())
	return d
}

// adopt adds to a draft what has been written since it was begun, and puts it in the place of the log's file.
func (l *Log) adopt(d draft) error {
	since := view.Amount{Events: l.held.Events - d.replaces.Events, Bytes: l.held.Bytes - d.replaces.Bytes}
	if d.err == nil {
		_, d.err = io.Copy(d.file, io.NewSectionReader(patched{l.file}, int64(d.replaces.Bytes), int64(since.Bytes)))
	}
	if d.err == nil {
		d.err = os.Rename(d.file.Name(), filepath.Join(l.config.Dir, eventsFile))
	}
	if d.err != nil {
		d.file.Close() // A nil file is harmless.
		_ = os.Remove(filepath.Join(l.config.Dir, draftFile))
		return d.err
	}
	l.setFile(d.file, d.kept.Plus(since))
	return nil
}
