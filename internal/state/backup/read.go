package backup

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/messages"
)

// The reasons for which a file is refused.
var (
	ErrForeign = errors.New("it is not a backup of Troupe")
	ErrNewer   = errors.New("a newer Troupe made it")
	ErrDamaged = errors.New("it is damaged")
)

// Damaged returns an [ErrDamaged] with a cause.
func Damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// Reader reads a backup. Nothing that it gives is known to be intact until [Reader.Unpack] has succeeded.
type Reader struct {
	Manifest Manifest

	source  source
	zip     *gzip.Reader
	archive *tar.Reader
	header  *tar.Header // the current entry's; nil at the end
	err     error       // the first of the archive
}

// source tells a failure to read from damage.
type source struct {
	io.Reader
	err error
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		s.err = err
	}
	return n, err
}

// NewReader reads as far as the manifest.
func NewReader(from io.Reader) (_ *Reader, err error) {
	r := &Reader{source: source{Reader: from}}
	if r.zip, err = gzip.NewReader(&r.source); err != nil {
		return nil, cmp.Or(r.source.err, ErrForeign)
	}
	r.archive = tar.NewReader(r.zip)
	header, err := r.archive.Next()
	switch {
	case errors.Is(err, tar.ErrHeader), errors.Is(err, io.EOF), err == nil && (header.Name != manifestEntry || header.Size > maxManifest):
		return nil, cmp.Or(r.source.err, ErrForeign)
	case err != nil:
		return nil, r.fail(err)
	}
	text, err := io.ReadAll(r)
	if err != nil {
		return nil, err
	}
	// The formats are read even if a newer one has changed the type of another field.
	switch m, err := &r.Manifest, json.Unmarshal(text, &r.Manifest); {
	case m.Format > formatVersion || m.StateFormat > store.Format():
		return nil, fmt.Errorf("%w (version %.40q, in format %d.%d, and this one reads %d.%d); upgrade Troupe",
			ErrNewer, m.Version, m.Format, m.StateFormat, formatVersion, store.Format())
	case err != nil || m.Format < 1 || m.StateFormat < 1:
		return nil, ErrForeign
	}
	return r, nil
}

// fail explains an error of the archive.
func (r *Reader) fail(err error) error {
	switch {
	case r.err != nil:
	case r.source.err != nil:
		r.err = r.source.err
	case errors.Is(err, io.ErrUnexpectedEOF):
		r.err = Damaged("it is cut short")
	case errors.Is(err, gzip.ErrChecksum):
		r.err = Damaged("it does not match its checksum")
	default:
		r.err = Damaged("%v", err)
	}
	return r.err
}

// Read reads the current entry.
func (r *Reader) Read(p []byte) (int, error) {
	n, err := r.archive.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = r.fail(err)
	}
	return n, err
}

func (r *Reader) next() (err error) {
	switch r.header, err = r.archive.Next(); {
	case errors.Is(err, io.EOF):
		return nil
	case err != nil:
		return r.fail(err)
	case r.header.Name == errorEntry:
		reason, _ := io.ReadAll(io.LimitReader(r, 4<<10))
		r.err = fmt.Errorf("the node could not finish it: %s", reason)
	}
	return r.err
}

// Target takes the parts of a backup, in this order. Each function may leave its part unread.
type Target struct {
	State func(State) error
	File  func(path string, content io.Reader) error
	Data  func(id messages.AllocID, entries allocdir.Entries) error
}

// Unpack reads all that follows the manifest.
func (r *Reader) Unpack(to Target) error {
	if err := r.next(); err != nil {
		return err
	}
	if r.header == nil || r.header.Name != stateEntry || r.header.Size > maxState {
		return Damaged("it has no state")
	}
	data, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	state, ok := decodeState(data)
	if !ok {
		return Damaged("its state is malformed")
	}
	if err = to.State(state); err == nil {
		err = r.next()
	}
	for err == nil && r.header != nil {
		err = r.unpackEntry(to)
	}
	if err != nil {
		return cmp.Or(r.err, err)
	}
	// The checksum comes last. An archive may be padded with zeros.
	const maxPadding = 1 << 20
	rest, err := io.ReadAll(io.LimitReader(r.zip, maxPadding))
	if err != nil {
		return r.fail(err)
	} else if len(rest) == maxPadding || len(bytes.Trim(rest, "\x00")) > 0 {
		return Damaged("something follows its end")
	}
	return nil
}

func (r *Reader) unpackEntry(to Target) error {
	name := r.header.Name
	if path, ok := strings.CutPrefix(name, filePrefix); ok && r.header.Typeflag == tar.TypeReg {
		if err := to.File(path, r); err != nil {
			return err
		}
		return r.next()
	}
	rest, isData := strings.CutPrefix(name, dataPrefix)
	id, _, ok := strings.Cut(rest, "/")
	if !isData || !ok {
		return Damaged("it has the unknown entry %.200q", name)
	}
	entries := &dataEntries{Reader: r, prefix: dataPrefix + id + "/"}
	err := to.Data(messages.AllocID(id), entries)
	for err == nil {
		_, err = entries.Next()
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// dataEntries are those of one allocation, from the current one on.
type dataEntries struct {
	*Reader
	prefix  string
	visited bool // the current entry has been returned
}

func (d *dataEntries) Next() (*tar.Header, error) {
	if d.visited {
		if err := d.next(); err != nil {
			return nil, err
		}
	}
	if d.visited = d.header != nil && strings.HasPrefix(d.header.Name, d.prefix); !d.visited {
		return nil, io.EOF
	}
	header := *d.header
	header.Name = header.Name[len(d.prefix):]
	return &header, nil
}

// Verify reads a whole backup, and keeps nothing but its manifest.
func Verify(from io.Reader) (Manifest, error) {
	r, err := NewReader(from)
	if err != nil {
		return Manifest{}, err
	}
	return r.Manifest, r.Unpack(Target{
		State: func(State) error { return nil },
		File:  func(string, io.Reader) error { return nil },
		Data:  func(messages.AllocID, allocdir.Entries) error { return nil },
	})
}
