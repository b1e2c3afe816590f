package journal

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/version"
	"github.com/troupe/troupe/messages/peer"
)

const (
	// maxBacklog is how much may wait for the disk before the journal gets a gap.
	maxBacklog = 16 << 20
	// batchDelay lets the records of a burst share one write. It is about what kill -9 can lose.
	batchDelay = 2 * time.Millisecond
	// maxReused is the largest buffer that is kept for the next records.
	maxReused = 256 << 10
	// probeEvery is how often a failed disk is tested, so that Trouble clears on an idle node too.
	probeEvery = 3 * time.Second
)

var errSlowDisk = errors.New("the disk is too slow")

// Writer writes a journal. The loop's goroutine calls Input and Outputs, which only
// fill a buffer and never fail; another goroutine writes the buffer to disk.
//
// If the disk fails or falls behind, the rest of the current segment is dropped. The
// next segment starts when it would have anyway, or as soon as a probe finds the disk
// working. Each segment costs a snapshot, so a bad disk does not add to the loop's work.
type Writer struct {
	limit      int64
	log        zerolog.Logger
	release    string
	files      files
	probeEvery time.Duration

	// These belong to the loop's goroutine.
	next uint64       // the number of the next message
	room int64        // bytes until the next segment starts
	body bytes.Buffer // of the latest outputs

	mu        sync.Mutex
	queue     []chunk
	spare     []byte // the memory of a chunk that has been written
	backlog   int
	broken    bool  // the rest of the current segment is being dropped
	trouble   error // the cause; nil once a later segment has been written
	recovered bool  // a probe has succeeded, so the next input starts a segment

	wake          chan struct{}
	closing, done chan struct{}
}

// chunk is bytes for the current segment or, if first is set, the start of a new one.
type chunk struct {
	first uint64
	data  []byte
}

// Open continues the journal in dir, whose files will take at most limit bytes.
func Open(dir string, limit int64, log zerolog.Logger) *Writer {
	w := &Writer{
		limit: limit, log: log, release: version.String(), files: files{dir: dir, limit: limit}, next: nextNumber(dir),
		probeEvery: probeEvery, wake: make(chan struct{}, 1), closing: make(chan struct{}), done: make(chan struct{}),
	}
	go w.flush()
	return w
}

// nextNumber returns a number above those of all messages in dir.
func nextNumber(dir string) uint64 {
	segments, _ := listSegments(dir)
	if len(segments) == 0 {
		return 1
	}
	last := segments[len(segments)-1]
	var inputs uint64
	err := readSegment(last.path, func(r *reader) (err error) {
		for _, err = r.header(); err == nil; {
			var k kind
			if k, _, err = r.next(); k == inputRecord {
				inputs++
			}
		}
		return err
	})
	if !errors.Is(err, io.EOF) {
		inputs = uint64(last.size / frameSize)
	}
	return last.first + max(inputs, 1)
}

// Input records an input, before its step.
func (w *Writer) Input(in loop.Input, snapshot func() []byte) {
	w.mu.Lock()
	if !w.broken && w.backlog > maxBacklog {
		w.fail(cmp.Or(w.trouble, errSlowDisk))
	}
	rotate, gap := w.room <= 0, w.trouble
	if w.broken {
		rotate = (rotate || w.recovered) && w.backlog == 0
	}
	w.mu.Unlock()

	body := codec.Marshal(packInput(in))
	if rotate {
		opening := w.opening(gap)
		if _, boot := in.Message.(peer.Boot); !boot {
			opening = appendRecord(opening, snapshotRecord, snapshot())
		}
		opening = appendRecord(opening, inputRecord, body)
		// A large snapshot gets a longer segment, so that snapshots do not take most of the space and time.
		size := int64(len(opening))
		w.room = max(w.limit/8, min(size, (w.limit-size)/4))
		w.begin(opening)
	} else {
		w.append(inputRecord, body)
	}
	w.next++
}

// Outputs records the outputs of the last input's step.
func (w *Writer) Outputs(outputs []loop.Output) {
	w.append(outputsRecord, codec.MarshalTo(&w.body, packOutputs(outputs)))
	if w.body.Cap() > maxReused {
		w.body = bytes.Buffer{}
	}
}

func (w *Writer) opening(gap error) []byte {
	h := header{Format: format, Release: w.release, First: w.next}
	if gap != nil {
		h.Gap = gap.Error()
	}
	return appendRecord([]byte(magic), headerRecord, codec.Marshal(h))
}

func (w *Writer) begin(opening []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.broken = false
	w.queue = append(w.queue, chunk{w.next, opening})
	w.queued(len(opening))
}

func (w *Writer) append(k kind, body []byte) {
	w.room -= int64(frameSize + len(body))
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.broken {
		return
	}
	if len(w.queue) == 0 {
		w.queue, w.spare = append(w.queue, chunk{data: w.spare}), nil
	}
	last := &w.queue[len(w.queue)-1]
	last.data = appendRecord(last.data, k, body)
	w.queued(frameSize + len(body))
}

func (w *Writer) queued(size int) {
	w.backlog += size
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// fail drops the rest of the current segment. The caller holds w.mu.
func (w *Writer) fail(err error) { w.broken, w.trouble, w.recovered = true, err, false }

func (w *Writer) flush() {
	defer close(w.done)
	defer w.files.close()
	troubled := false
	var probe <-chan time.Time
	for {
		if troubled && probe == nil {
			probe = time.After(w.probeEvery)
		}
		select {
		case <-w.wake:
		case <-probe:
			probe = nil
			w.probe()
		case <-w.closing:
			w.writeQueue()
			return
		}
		w.writeQueue()
		if trouble := w.Trouble(); troubled != (trouble != "") {
			if troubled = !troubled; troubled {
				w.log.Warn().Msg("the journal cannot be written, so it will have a gap; tasks are not affected: " + trouble)
			} else {
				w.log.Info().Msg("the journal is being written again")
			}
		}
		time.Sleep(batchDelay)
	}
}

// probe tests a failed disk. It cannot start a segment itself, because only the loop can take a snapshot.
func (w *Writer) probe() {
	if w.Trouble() == "" || w.files.probe() != nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.recovered = w.broken
}

func (w *Writer) writeQueue() {
	w.mu.Lock()
	queue := w.queue
	w.queue = nil
	w.mu.Unlock()
	for _, c := range queue {
		err := w.files.write(c)
		w.mu.Lock()
		w.backlog -= len(c.data)
		if cap(c.data) <= maxReused {
			w.spare = c.data[:0]
		}
		if err != nil {
			w.fail(err)
		} else if c.first != 0 && !w.broken {
			w.trouble = nil
		}
		w.mu.Unlock()
	}
}

// Trouble says why messages are not being recorded, or is empty.
func (w *Writer) Trouble() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.trouble == nil || w.recovered {
		return ""
	}
	return w.trouble.Error()
}

// Close writes the backlog, or gives up when ctx ends. The loop must have stopped.
func (w *Writer) Close(ctx context.Context) error {
	w.mu.Lock()
	broken, gap := w.broken, w.trouble
	w.mu.Unlock()
	if broken {
		w.begin(w.opening(gap)) // a header alone marks a gap at the end
	}
	close(w.closing)
	select {
	case <-w.done:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("writing the end of the journal: %w", ctx.Err())
	}
}
