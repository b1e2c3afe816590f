// Package text reads text files: UTF-8, or UTF-16 with a byte-order mark, with any line endings.
package text

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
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

// rawLimit is the most that limit bytes of clean text can take: a byte-order mark, then only CRLF in UTF-16.
func rawLimit(limit int) int { return 4*limit + 2 }

// Decode returns raw as UTF-8 with no byte-order mark and every line, the last included, ended by LF.
// The limit applies to that clean text, so the way a file was saved does not decide whether it fits.
// Decode never changes raw, and its errors are of type *Error.
func Decode(raw []byte, limit int) ([]byte, error) {
	if len(raw) > rawLimit(limit) {
		return nil, tooLarge(limit)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil {
		return nil, &Error{Reason: err.Error()}
	}
	if err := checkUTF16(raw, text); err != nil {
		return nil, err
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

// checkUTF16 refuses a U+FFFD in text that raw does not have, which is how the decoder hides invalid UTF-16.
func checkUTF16(raw, text []byte) error {
	if !bytes.HasPrefix(raw, []byte("\xff\xfe")) && !bytes.HasPrefix(raw, []byte("\xfe\xff")) {
		return nil
	}
	raw = raw[2:]
	for i, r := range string(text) {
		if r == utf8.RuneError && !bytes.HasPrefix(raw, []byte("\xfd\xff")) && !bytes.HasPrefix(raw, []byte("\xff\xfd")) {
			return errorAfter(text[:i], "the file looks like UTF-16 but is damaged or cut short; save it as UTF-8")
		}
		raw = raw[2*utf16.RuneLen(r):]
	}
	return nil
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
	if i := bytes.IndexByte(text, 0); i >= 0 {
		return errorAfter(text[:i], "the file holds a zero byte, so it is UTF-16 without a byte-order mark, UTF-32, or not text; save it as UTF-8")
	}
	for i, r := range string(text) {
		if r == utf8.RuneError && !bytes.HasPrefix(text[i:], []byte("\ufffd")) {
			return errorAfter(text[:i], fmt.Sprintf(
				"byte 0x%02X is not UTF-8, and which other encoding was meant is ambiguous; save the file as UTF-8", text[i]))
		}
	}
	return nil
}

func errorAfter(text []byte, reason string) error {
	return &Error{Line: 1 + bytes.Count(text, []byte("\n")), Reason: reason}
}
