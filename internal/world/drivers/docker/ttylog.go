package docker

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"time"

	"github.com/troupe/troupe/internal/text/lazy"
)

// copyTerminalLog does for a container with a terminal what stdcopy.StdCopy does for the
// others: it writes each message of the log, with its timestamp in front, in one Write.
func copyTerminalLog(w io.Writer, log io.Reader) error {
	for l := (terminalLog{r: bufio.NewReader(log)}); ; {
		message, err := l.next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if _, err := w.Write(message); err != nil {
			return err
		}
	}
}

// terminalLog is the log of a container with a terminal, which has no frames. A
// message ends with its line or, in a long line, where the next timestamp begins.
type terminalLog struct {
	r       *bufio.Reader
	message []byte
	ahead   []byte // the next message's timestamp, if it has been read already
}

const longestStamp = len("2006-01-02T15:04:05.000000000+07:00 ")

var endsInStamp = lazy.Regexp(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}(Z|[+-]\d\d:\d\d) $`)

func (l *terminalLog) next() (message []byte, err error) {
	stamp := l.ahead
	laterPart := stamp != nil && bytes.HasPrefix(l.message, stamp)
	if l.ahead = nil; stamp == nil {
		if stamp, err = l.r.ReadSlice(' '); err != nil {
			return nil, err
		}
	}
	l.message = append(l.message[:0], stamp...)
	for start := len(stamp); !endsLine(l.message); {
		b, err := l.r.ReadByte()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		l.message = append(l.message, b)
		text := l.message[start:]
		if b != ' ' || !laterPart && len(text) <= maxMessage {
			continue
		}
		// A timestamp after a full-size part is the engine's. The last part of a long line
		// can have any length, and lack its newline.
		found := endsInStamp().Find(text[max(0, len(text)-longestStamp):])
		if found != nil && (len(text)-len(found) >= maxMessage || laterPart && plausibleNextStamp(l.message[:start], found)) {
			l.ahead, l.message = bytes.Clone(found), l.message[:len(l.message)-len(found)]
			break
		}
	}
	return l.message, nil
}

// plausibleNextStamp reports whether next lies between stamp and now, which rules out
// most timestamps that the task prints itself.
func plausibleNextStamp(stamp, next []byte) bool {
	from, _ := time.Parse(time.RFC3339Nano+" ", string(stamp))
	at, err := time.Parse(time.RFC3339Nano+" ", string(next))
	return err == nil && !at.Before(from) && !at.After(time.Now())
}
