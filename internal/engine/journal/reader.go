package journal

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/engine/codec"
)

// ErrDamaged marks a segment whose bytes are not what was written.
var ErrDamaged = errors.New("the journal is damaged")

// reader reads one segment, a record at a time.
type reader struct {
	name   string
	source *bufio.Reader
	offset int64 // of the next record
	size   int64
	body   []byte
	// torn says that the segment ends in the middle of a record, as after a crash.
	torn bool
}

// readSegment gives read a segment up to its current size.
func readSegment(path string, read func(*reader) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return read(newReader(path, file, info.Size()))
}

func newReader(name string, source io.Reader, size int64) *reader {
	return &reader{name: name, source: bufio.NewReader(io.LimitReader(source, size)), size: size}
}

// header reads the start of the segment. It returns io.EOF if the header is incomplete.
func (r *reader) header() (h header, err error) {
	start := make([]byte, min(int64(len(magic)), r.size))
	if _, err := io.ReadFull(r.source, start); err != nil {
		return h, fmt.Errorf("reading %s: %w", r.name, err)
	}
	r.offset = int64(len(start))
	if !strings.HasPrefix(magic, string(start)) {
		if zero(start) && r.restIsZero() {
			return h, io.EOF
		}
		return h, fmt.Errorf("%s is not a Troupe journal", r.name)
	}
	if err := decodeNext(r, headerRecord, &h); err != nil {
		return h, err
	}
	if h.Format != format {
		return h, fmt.Errorf("%s has journal format %d, and this program reads format %d; use Troupe %.60q", r.name, h.Format, format, h.Release)
	}
	return h, nil
}

// next returns a record, which is valid until the next call, or io.EOF.
func (r *reader) next() (kind, []byte, error) {
	left := r.size - r.offset - frameSize
	if left < 0 {
		return r.end(r.offset < r.size)
	}
	var frame [frameSize]byte
	if _, err := io.ReadFull(r.source, frame[:]); err != nil {
		return 0, nil, fmt.Errorf("reading %s: %w", r.name, err)
	}
	length := int64(binary.BigEndian.Uint32(frame[:]))
	switch {
	case crc32.ChecksumIEEE(frame[:9]) != binary.BigEndian.Uint32(frame[9:]):
		// A power cut can leave zeros where the last writes should be.
		if frame[frameSize-1] == 0 && r.restIsZero() {
			return r.end(true)
		}
		return 0, nil, r.damage("a record's frame fails its checksum")
	case length > maxRecord:
		return 0, nil, r.damage("a record claims %d bytes", length)
	case length > left:
		return r.end(true)
	}
	r.body = slices.Grow(r.body[:0], int(length))[:length]
	if _, err := io.ReadFull(r.source, r.body); err != nil {
		return 0, nil, fmt.Errorf("reading %s: %w", r.name, err)
	}
	if crc32.ChecksumIEEE(r.body) != binary.BigEndian.Uint32(frame[5:]) {
		if r.restIsZero() {
			return r.end(true)
		}
		return 0, nil, r.damage("a record fails its checksum")
	}
	r.offset += frameSize + length
	return kind(frame[4]), r.body, nil
}

func (r *reader) end(torn bool) (kind, []byte, error) {
	r.torn, r.offset = r.torn || torn, r.size
	return 0, nil, io.EOF
}

func zero(data []byte) bool { return !slices.ContainsFunc(data, func(b byte) bool { return b != 0 }) }

func (r *reader) restIsZero() bool {
	for {
		if b, err := r.source.ReadByte(); err != nil || b != 0 {
			return errors.Is(err, io.EOF)
		}
	}
}

// peek returns the kind that the next record claims to be.
func (r *reader) peek() kind {
	if frame, err := r.source.Peek(frameSize); err == nil {
		return kind(frame[4])
	}
	return 0
}

func decodeNext[T any](r *reader, want kind, into *T) error {
	got, body, err := r.next()
	if err != nil {
		return err
	}
	if got != want {
		return r.damage("found a record of kind %q, expected %q", got, want)
	}
	if err := codec.Unmarshal(body, into); err != nil {
		return r.damage("a record cannot be decoded: %v", err)
	}
	return nil
}

func (r *reader) damage(format string, args ...any) error {
	return fmt.Errorf("%w: %s, near byte %d: %s; each later segment can still be replayed by its own path", ErrDamaged, r.name, r.offset, fmt.Sprintf(format, args...))
}
