package text_test

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/text"
)

func TestDecodeGivesCleanText(t *testing.T) {
	for raw, want := range map[string]string{
		"":                                 "",
		"é":                                "é\n",
		"\ufeffa\r\nb\r\n":                 "a\nb\n",
		"a\rb":                             "a\nb\n",
		"a\rb\n":                           "a\rb\n",
		"\ufffd\n":                         "\ufffd\n",
		"\xff\xfea\x00\r\x00\n\x00":        "a\n",
		"\xfe\xff\x00\xe9\xd8\x3c\xdf\xad": "é🎭\n",
		"\xff\xfe\x3c\xd8\xad\xdf\xfd\xff": "🎭\ufffd\n",
		"\xfe\xff\xff\xfd":                 "\ufffd\n",
		"\xff\xfe" + strings.Repeat("\r\x00\n\x00", 8): strings.Repeat("\n", 8),
	} {
		if got, err := text.Decode([]byte(raw), 8); err != nil || string(got) != want {
			t.Errorf("%q gives %q, %v; want %q", raw, got, err, want)
		}
	}
}

func TestDecodeNamesWhatIsWrong(t *testing.T) {
	for raw, want := range map[string]string{
		"a\ncaf\xe9":                     "line 2: byte 0xE9 is not UTF-8",
		"ab\n\x00":                       "line 2: the file holds a zero byte",
		"\xff\xfe\n\x00a":                "line 2: the file looks like UTF-16",
		"\xff\xfe\x3c\xd8a\x00":          "line 1: the file looks like UTF-16",
		"\xff\xfe\x00\x00a\x00\x00\x00":  "line 1: the file holds a zero byte, so it is UTF-16 without a byte-order mark, UTF-32",
		"a\x00b\x00":                     "line 1: the file holds a zero byte, so it is UTF-16 without a byte-order mark",
		"\x00a\x00b":                     "line 1: the file holds a zero byte, so it is UTF-16 without a byte-order mark",
		"\xe9\x00":                       "line 1: the file holds a zero byte, so it is UTF-16 without a byte-order mark",
		"\ufeffa\n\xe9":                  "line 2: byte 0xE9 is not UTF-8",
		"\xfe\xff\xff\xfd\x00\n\xdf\xad": "line 2: the file looks like UTF-16",
		"123456789":                      "the file is larger than the limit of 8 bytes",
	} {
		if _, err := text.Decode([]byte(raw), 8); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q gives %v; want %s", raw, err, want)
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, "aaaaaaaa"), nil }

func TestReadStopsAtTheLimit(t *testing.T) {
	stream := &io.LimitedReader{R: endless{}, N: 1 << 20}
	if _, err := text.Read(stream, 100); err == nil || stream.N < 1<<19 {
		t.Errorf("got %v, with %d bytes unread", err, stream.N)
	}
}

func TestMissingFileCanBeToldApart(t *testing.T) {
	if _, err := text.ReadFile(filepath.Join(t.TempDir(), "gone"), 8); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}
