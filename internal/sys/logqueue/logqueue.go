// Package logqueue keeps a slow or blocked log output from holding up its writers.
package logqueue

import (
	"bytes"
	"io"
	"sync"
	"time"

	"github.com/rs/zerolog"
)

const (
	// queueSize is how many bytes may wait behind the lines that are being written.
	queueSize = 1 << 20
	// A flush gives up when one line takes lineTimeout, or all take flushTimeout.
	lineTimeout  = time.Second
	flushTimeout = 3 * time.Second
)

// Queue is a writer in front of a log's output that never blocks. While the output blocks, it keeps
// the lines that fit, and counts the others. Each Write is one line.
type Queue struct {
	out io.Writer
	log zerolog.Logger

	mu      sync.Mutex
	lines   [][]byte
	size    int
	dropped int           // after lines
	since   time.Time     // of the write under way
	idle    chan struct{} // closed when all is written; nil if it is
}

// New returns a queue that reports each gap, in its place, to a log that writes straight to out.
func New(out io.Writer, log zerolog.Logger) *Queue { return &Queue{out: out, log: log} }

func (q *Queue) Write(line []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.dropped > 0 || q.size >= queueSize {
		q.dropped++
		return len(line), nil
	}
	q.lines, q.size = append(q.lines, bytes.Clone(line)), q.size+len(line)
	if q.idle == nil {
		q.idle, q.since = make(chan struct{}), time.Now()
		go q.drain()
	}
	return len(line), nil
}

func (q *Queue) drain() {
	for lines, dropped := q.take(); len(lines) > 0; lines, dropped = q.take() {
		for _, line := range lines {
			_, _ = q.out.Write(line) // There is nowhere to report a log that fails.
			q.mu.Lock()
			q.since = time.Now()
			q.mu.Unlock()
		}
		if dropped > 0 {
			q.log.Warn().Int("dropped", dropped).Msg("the log was not read fast enough, and lacks some lines here")
		}
	}
}

// take empties the queue. If it was empty, the caller must stop draining.
func (q *Queue) take() (lines [][]byte, dropped int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	lines, dropped = q.lines, q.dropped
	q.lines, q.size, q.dropped = nil, 0, 0
	if len(lines) == 0 {
		close(q.idle)
		q.idle = nil
	}
	return lines, dropped
}

// Flush waits for the lines to be written, but not for an output that is blocked or crawls.
func (q *Queue) Flush() {
	for deadline := time.Now().Add(flushTimeout); ; {
		q.mu.Lock()
		idle, left := q.idle, min(time.Until(q.since.Add(lineTimeout)), time.Until(deadline))
		q.mu.Unlock()
		if idle == nil || left <= 0 {
			return
		}
		select {
		case <-idle:
		case <-time.After(left):
		}
	}
}
