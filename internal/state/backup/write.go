package backup

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/messages"
)

// Spool is a copy of a store, in a file without a name. A backup is written from that, so
// that a slow reader holds up no commit and takes no memory.
type Spool struct {
	file     *os.File
	size     int64
	Identity store.Identity
}

// Source is a store, open or not.
type Source interface {
	Visit(func(store.Write)) (store.Identity, error)
}

// NewSpool copies the entries that keep chooses to a file in dir.
func NewSpool(dir string, from Source, keep func(store.Write) bool) (*Spool, error) {
	file, err := os.CreateTemp(dir, SpoolPrefix)
	if err != nil {
		return nil, err
	}
	s, out := &Spool{file: file}, bufio.NewWriterSize(file, 64<<10)
	if err = os.Remove(file.Name()); err == nil {
		s.Identity, err = from.Visit(func(e store.Write) {
			if keep(e) {
				n, _ := out.Write(appendEntry(out.AvailableBuffer(), e)) // Flush reports it.
				s.size += int64(n)
			}
		})
	}
	if err = cmp.Or(err, out.Flush()); err == nil && s.size+int64(len(s.Identity.HashKey)) > maxState {
		err = fmt.Errorf("the node's state has %d MiB, and a backup holds %d", s.size>>20, maxState>>20)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return s, nil
}

// SpoolPrefix begins the name that a spool has for a moment.
const SpoolPrefix = ".backup-spool-"

// Close frees the file.
func (s *Spool) Close() { s.file.Close() }

// Writer writes a backup.
type Writer struct {
	zip     *gzip.Writer
	out     *bufio.Writer
	archive *tar.Writer
	at      time.Time
}

// Write writes a manifest and a state, and then what more adds. It fills in the manifest's formats.
// After a failure the output is no whole backup, and if it can, it says why.
func Write(to io.Writer, manifest *Manifest, state *Spool, more func(*Writer) error) error {
	manifest.Format, manifest.StateFormat = formatVersion, store.Format()
	w := &Writer{out: bufio.NewWriterSize(to, 64<<10), at: manifest.CreatedAt}
	w.zip, _ = gzip.NewWriterLevel(w.out, gzip.BestSpeed) // The level is valid.
	w.archive = tar.NewWriter(w.zip)

	text, err := json.MarshalIndent(manifest, "", "  ")
	if err == nil {
		err = w.add(manifestEntry, int64(len(text)), bytes.NewReader(text))
	}
	if key := state.Identity.HashKey[:]; err == nil {
		err = w.add(stateEntry, int64(len(key))+state.size, io.MultiReader(bytes.NewReader(key), io.NewSectionReader(state.file, 0, state.size)))
	}
	if err == nil {
		err = more(w)
	}
	if err == nil {
		return cmp.Or(w.archive.Close(), w.zip.Close(), w.out.Flush())
	}
	if w.add(errorEntry, int64(len(err.Error())), strings.NewReader(err.Error())) == nil {
		_ = cmp.Or(w.zip.Flush(), w.out.Flush())
	}
	return err
}

func (w *Writer) add(name string, size int64, content io.Reader) error {
	err := w.archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: size, ModTime: w.at})
	if err == nil {
		_, err = io.CopyN(w.archive, content, size)
	}
	return err
}

// AddFile adds a file of the data directory.
func (w *Writer) AddFile(path string, content *io.SectionReader) error {
	return w.add(filePrefix+path, content.Size(), content)
}

// AddData adds an allocation's sticky data. See [allocdir.Alloc.PackData] for heirs.
func (w *Writer) AddData(dir allocdir.Dir, id messages.AllocID, heirs func() []messages.AllocID) error {
	return dir.Alloc(id).PackData(w.archive, dataPrefix+string(id)+"/", heirs)
}
