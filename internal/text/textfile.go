// Package text turns a text file, however an editor saved it, into clean UTF-8.
package text

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"unicode/utf16"
	"unicode/utf8"
)

// Error says why a file is not usable as text. It does not name the file.
type Error struct {
	Line   int // 0 when the whole file is at fault
	Reason string
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.Reason
	}
	return fmt.Sprintf("line %d: %s", e.Line, e.Reason)
}

// ReadFile is Read on a named file, which may be a pipe. Its errors leave the path to the caller.
func ReadFile(path string, limit int) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, withoutPath(err)
	}
	defer func() { _ = f.Close() }()
	text, err := Read(f, limit)
	return text, withoutPath(err)
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot read the file: %w", pathErr.Err)
	}
	return err
}

// Read is Decode on a stream, of which it consumes a bounded amount.
func Read(r io.Reader, limit int) ([]byte, error) {
	raw, err := io.ReadAll(io.LimitReader(r, int64(rawLimit(limit))+1))
	if err != nil {
		return nil, err
	}
	return Decode(raw, limit)
}

// rawLimit is the most that limit bytes of clean text can take: a mark, then only CRLF in UTF-16.
func rawLimit(limit int) int { return 4*limit + 2 }

// Decode returns raw as UTF-8 with no byte-order mark and every line, the last included, ended by LF.
// The limit applies to that clean text, so the way a file was saved does not decide whether it fits.
// Decode never changes raw, and its errors are of type *Error.
func Decode(raw []byte, limit int) ([]byte, error) {
	if len(raw) > rawLimit(limit) {
		return nil, tooLarge(limit)
	}
	if bytes.HasPrefix(raw, []byte("\xff\xfe\x00\x00")) || bytes.HasPrefix(raw, []byte("\x00\x00\xfe\xff")) {
		return nil, &Error{Reason: "the file is in UTF-32; save it as UTF-8"}
	}
	text := raw
	if order := utf16Order(raw); order != nil {
		var err error
		if text, err = fromUTF16(raw, order); err != nil {
			return nil, err
		}
	}
	text = withUnixLines(bytes.TrimLeft(text, "\ufeff"))
	if len(text) > limit {
		return nil, tooLarge(limit)
	}
	if err := checkCharacters(text); err != nil {
		return nil, err
	}
	return text, nil
}

func tooLarge(limit int) error {
	size := fmt.Sprintf("%d bytes", limit)
	if limit%(1<<20) == 0 {
		size = fmt.Sprintf("%d MiB", limit>>20)
	}
	return &Error{Reason: "the file is larger than the limit of " + size}
}

// utf16Order recognises UTF-16 by its mark, or by the zero half of a first character that is ASCII.
func utf16Order(raw []byte) binary.ByteOrder {
	switch {
	case len(raw) < 2:
		return nil
	case raw[0] == 0xff && raw[1] == 0xfe, raw[0] != 0 && raw[1] == 0:
		return binary.LittleEndian
	case raw[0] == 0xfe && raw[1] == 0xff, raw[0] == 0 && raw[1] != 0:
		return binary.BigEndian
	}
	return nil
}

func fromUTF16(raw []byte, order binary.ByteOrder) ([]byte, error) {
	text := make([]byte, 0, len(raw)/2)
	for ; len(raw) >= 2; raw = raw[2:] {
		r := rune(order.Uint16(raw))
		if utf16.IsSurrogate(r) {
			if len(raw) < 4 {
				break
			}
			if r = utf16.DecodeRune(r, rune(order.Uint16(raw[2:]))); r == utf8.RuneError {
				break
			}
			raw = raw[2:]
		}
		text = utf8.AppendRune(text, r)
	}
	if len(raw) > 0 {
		return nil, errorAfter(text, "the file looks like UTF-16 but is damaged or cut short; save it as UTF-8")
	}
	return text, nil
}

// withUnixLines returns a copy. A lone CR ends a line only in a file that has no LF at all.
func withUnixLines(text []byte) []byte {
	ending := "\r\n"
	if !bytes.ContainsRune(text, '\n') {
		ending = "\r"
	}
	text = bytes.ReplaceAll(text, []byte(ending), []byte("\n"))
	if len(text) > 0 && text[len(text)-1] != '\n' {
		text = append(text, '\n')
	}
	return text
}

func checkCharacters(text []byte) error {
	for i := 0; i < len(text); {
		r, size := utf8.DecodeRune(text[i:])
		switch {
		case r == 0:
			return errorAfter(text[:i], "the file holds a zero byte, so it is not text")
		case r == utf8.RuneError && size == 1:
			return errorAfter(text[:i], fmt.Sprintf(
				"byte 0x%02X is not UTF-8, and which other encoding was meant is ambiguous; save the file as UTF-8", text[i]))
		}
		i += size
	}
	return nil
}

func errorAfter(text []byte, reason string) error {
	return &Error{Line: 1 + bytes.Count(text, []byte("\n")), Reason: reason}
}
