package console

import (
	"bytes"
	"io"
	"sync"
	"time"
	"unicode/utf8"
)

const (
	maxLine = 64 << 10
	// partialLineDelay is how long an unfinished line is held before it is emitted.
	partialLineDelay = time.Second
)

// Lines cuts a stream into lines, in bounded memory.
type Lines struct {
	emit func(line string)

	mu      sync.Mutex
	partial []byte
	written time.Time
	timer   *time.Timer
}

// NewLines returns a writer that calls emit with each line, one call at a time.
func NewLines(emit func(line string)) *Lines { return &Lines{emit: emit} }

func (l *Lines) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for piece := range bytes.Lines(p) {
		l.partial = append(l.partial, piece...)
		if line, whole := bytes.CutSuffix(l.partial, []byte("\n")); whole {
			l.emit(string(line))
			l.partial = l.partial[:0]
		}
	}
	for len(l.partial) > maxLine {
		cut := maxLine
		for cut > maxLine-utf8.UTFMax && !utf8.RuneStart(l.partial[cut]) {
			cut--
		}
		l.emit(string(l.partial[:cut]))
		l.partial = l.partial[cut:]
	}
	if l.written = time.Now(); len(l.partial) > 0 {
		if l.timer == nil {
			l.timer = time.AfterFunc(partialLineDelay, func() { l.flushIfIdle(partialLineDelay) })
		}
		l.timer.Reset(partialLineDelay)
	}
	return len(p), nil
}

// Flush emits a line that has no end yet.
func (l *Lines) Flush() { l.flushIfIdle(0) }

// flushIfIdle checks the time, since the timer may have fired during a write that was slow.
func (l *Lines) flushIfIdle(idle time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.partial) > 0 && time.Since(l.written) >= idle {
		l.emit(string(l.partial))
		l.partial = l.partial[:0]
	}
}

// Copy writes users' data: escaped on a terminal, and byte for byte anywhere else.
func (c *Console) Copy(data io.Reader) error {
	if !c.Terminal {
		_, err := io.Copy(c, data)
		return err
	}
	lines := NewLines(func(line string) { c.Linef(Plain, "%s", stripColours(line)) })
	defer lines.Flush()
	_, err := io.Copy(lines, data)
	return err
}
