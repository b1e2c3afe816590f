package eventlog

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"sort"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/messages"
)

// Each event is one line, so that reading goes on after damage. Tabs part its fields:
//
//	CHECKSUM SEQ AT "NAMESPACE" "JOB" "ALLOC" JSON
//
// The checksum is the CRC-32 of all that follows it. Events are chosen without decoding their JSON.
const (
	// The digit in these names is the format's version.
	eventsFile = "events-1.log"
	epochsFile = "epochs-1.json"

	// Path is that of the events in a data directory.
	Path = DirName + "/" + eventsFile

	maxLine   = 1 << 20
	blockSize = 16 << 10
)

// appendLine leaves out an event that is too large, which its readers then count as missed.
func appendLine(data []byte, e *view.Event) []byte {
	body, err := json.Marshal(&e.Event)
	rest := fmt.Appendf(nil, "\t%d\t%d\t%q\t%q\t%q\t%s", e.Seq, int64(e.At), e.Job.Namespace, e.Job.ID, string(e.Alloc), body)
	if err != nil || len(rest) > maxLine/2 {
		return data
	}
	return fmt.Appendf(data, "%08x%s\n", crc32.ChecksumIEEE(rest), rest)
}

// line is an undamaged line of the file.
type line struct {
	view.Head
	text []byte // without the newline; valid until the next line is read
	body []byte
}

func parseLine(text []byte) (l line, ok bool) {
	if len(text) < 9 {
		return l, false
	}
	sum, err := strconv.ParseUint(string(text[:8]), 16, 32)
	if err != nil || uint32(sum) != crc32.ChecksumIEEE(text[8:]) {
		return l, false
	}
	cut := max(bytes.LastIndexByte(text, '\t'), 9)
	rest := string(text[9:cut])
	field := func() (field string) {
		field, rest, _ = strings.Cut(rest, "\t")
		return field
	}
	seq, seqErr := strconv.ParseUint(field(), 10, 63)
	at, atErr := strconv.ParseInt(field(), 10, 64)
	namespace, namespaceErr := strconv.Unquote(field())
	job, jobErr := strconv.Unquote(field())
	alloc, allocErr := strconv.Unquote(field())
	head := view.Head{Seq: seq, At: messages.Time(at), Job: messages.JobKey{Namespace: namespace, ID: job}, Alloc: messages.AllocID(alloc)}
	return line{head, text, text[cut:]}, errors.Join(seqErr, atErr, namespaceErr, jobErr, allocErr) == nil
}

func (l *line) load() (event messages.Event, ok bool) {
	err := json.Unmarshal(l.body, &event)
	return event, err == nil
}

// lines calls visit, until it returns false, for the undamaged lines between two offsets whose numbers
// rise. It reports whether the last line that it has met is undamaged and ended.
func lines(file io.ReaderAt, from, to int64, visit func(*line) bool) (whole bool) {
	scanner := bufio.NewScanner(io.NewSectionReader(patched{file}, from, to-from))
	scanner.Buffer(make([]byte, blockSize), maxLine)
	scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if end := bytes.IndexByte(data, '\n'); end >= 0 {
			return end + 1, data[:end+1], nil
		} else if len(data) > 0 && (atEOF || len(data) >= maxLine) {
			return len(data), data, nil
		}
		return 0, nil, nil
	})
	var l line
	var last uint64
	for whole = true; scanner.Scan(); {
		text, ended := bytes.CutSuffix(scanner.Bytes(), []byte("\n"))
		var ok bool
		l, ok = parseLine(text)
		if whole = ok && ended; !ok || l.Seq <= last {
			continue
		}
		if last = l.Seq; !visit(&l) {
			break
		}
	}
	return whole
}

// seek returns an offset shortly before the lines above a number.
func seek(file io.ReaderAt, size int64, after uint64) int64 {
	return blockSize * int64(sort.Search(int(size/blockSize), func(block int) (above bool) {
		above = true
		lines(file, int64(block+1)*blockSize, size, func(l *line) bool {
			above = l.Seq > after
			return false
		})
		return above
	}))
}

// patched reads zeros where the disk gives an error, so that a bad block counts as damage.
type patched struct{ io.ReaderAt }

func (p patched) ReadAt(data []byte, offset int64) (int, error) {
	n, err := p.ReaderAt.ReadAt(data, offset)
	if err == nil || errors.Is(err, io.EOF) {
		return n, err
	}
	rest := data[n:min(len(data), n+4096)]
	clear(rest)
	return n + len(rest), nil
}
