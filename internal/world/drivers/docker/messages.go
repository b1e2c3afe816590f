package docker

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"regexp"
	"time"
)

// messageReader splits a log into messages, each with its time in front. A message
// is valid until the next is read.
func messageReader(log io.Reader, terminal bool) func() (stream byte, message []byte, err error) {
	r := bufio.NewReader(log)
	if terminal {
		return (&terminalLog{r: r}).next
	}
	var message []byte
	return func() (stream byte, _ []byte, err error) {
		stream, message, err = readFrame(r, message)
		return stream, message, err
	}
}

// terminalLog is the log of a container with a terminal, which has no frames. A
// message ends with its line or, in a long line, where the next one's time begins.
type terminalLog struct {
	r       *bufio.Reader
	message []byte
	ahead   []byte // the next message's time, if that is what ended the last
}

const longestStamp = len("2006-01-02T15:04:05.000000000+07:00 ")

var endsInStamp = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}(Z|[+-]\d\d:\d\d) $`)

func (l *terminalLog) next() (stream byte, message []byte, err error) {
	stamp := l.ahead
	laterPart := stamp != nil && bytes.HasPrefix(l.message, stamp)
	if l.ahead = nil; stamp == nil {
		if stamp, err = l.r.ReadSlice(' '); err != nil {
			return stdout, nil, err
		}
	}
	l.message = append(l.message[:0], stamp...)
	for start := len(stamp); !endsLine(l.message); {
		b, err := l.r.ReadByte()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return stdout, nil, err
		}
		l.message = append(l.message, b)
		text := l.message[start:]
		if b != ' ' || !laterPart && len(text) <= maxMessage {
			continue
		}
		// After a full part a time is the engine's. A last part can have any length, and no newline.
		found := endsInStamp.Find(text[max(0, len(text)-longestStamp):])
		if found != nil && (len(text)-len(found) >= maxMessage || laterPart && couldFollow(l.message[:start], found)) {
			l.ahead, l.message = bytes.Clone(found), l.message[:len(l.message)-len(found)]
			break
		}
	}
	return stdout, l.message, nil
}

// couldFollow tells the time of a next message from most that a task may print itself.
func couldFollow(stamp, next []byte) bool {
	from, _ := time.Parse(time.RFC3339Nano+" ", string(stamp))
	at, err := time.Parse(time.RFC3339Nano+" ", string(next))
	return err == nil && !at.Before(from) && !at.After(time.Now())
}
