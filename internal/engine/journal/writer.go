package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/internal/engine/codec"
	"github.com/troupe/troupe/internal/engine/loop"
	"github.com/troupe/troupe/internal/version"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/peer"
)

const (
	// maxBacklog is how much may wait for the disk before the journal gets a gap.
	maxBacklog = 16 << 20
	// linger lets the records of a burst share a write. It is about what kill -9 can lose.
	linger = 2 * time.Millisecond
	// Each attempt to end a gap costs a snapshot, so attempts grow rarer.
	firstRetry, lastRetry = time.Second, time.Minute
	// probeEvery is how often a failed disk is tried, so that trouble ends on an idle node too.
	probeEvery = 3 * time.Second
)

var errSlowDisk = errors.New("the disk is too slow")

// Writer keeps a journal. Input and Outputs are for the loop's goroutine: they only
// fill a buffer, which another goroutine writes. No failure reaches them.
type Writer struct {
	limit      int64
	log        zerolog.Logger
	release    string
	files      files
	probeEvery time.Duration

	// These belong to the loop's goroutine.
	next      uint64 // the number of the next message
	recording bool
	room      int64 // until the next segment
	retryAt   messages.Time
	retryIn   time.Duration

	mu      sync.Mutex
	queue   []chunk
	backlog int
	broken  bool  // the present segment has ended early
	trouble error // why; nil once a later one has been written
	mended  bool  // the disk works again, and the next input starts a segment

	wake          chan struct{}
	closing, done chan struct{}
}

// chunk is bytes for the present segment or, if first is set, the start of a new one.
type chunk struct {
	first uint64
	data  []byte
}

// Open goes on with the journal in dir, whose files will take at most limit bytes.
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
	inputs, err := countInputs(last.path)
	if err != nil {
		inputs = uint64(last.size / frameSize)
	}
	return last.first + max(inputs, 1)
}

// Input records an input, before its step.
func (w *Writer) Input(in loop.Input, snapshot func() []byte) {
	w.mu.Lock()
	if w.recording && (w.broken || w.backlog > maxBacklog) {
		w.recording = false
		w.retryIn = min(max(2*w.retryIn, firstRetry), lastRetry)
		w.retryAt = in.At.Add(w.retryIn)
		if !w.broken {
			w.fail(cmp.Or(w.trouble, errSlowDisk))
		}
	}
	resume := !w.recording && (w.mended || in.At >= w.retryAt) && w.backlog == 0
	gap := w.trouble
	w.mu.Unlock()

	body := codec.Marshal(packInput(in))
	switch {
	case resume || w.recording && w.room <= 0:
		if w.recording {
			w.retryIn = 0
		}
		opening := w.opening(gap)
		if _, boot := in.Message.(peer.Boot); !boot {
			opening = appendRecord(opening, snapshotRecord, snapshot())
		}
		opening = appendRecord(opening, inputRecord, body)
		// A large snapshot gets a longer segment, so that snapshots do not take all the room and time.
		size := int64(len(opening))
		w.recording, w.room = true, max(w.limit/8, min(size, (w.limit-size)/4))
		w.begin(opening)
	case w.recording:
		w.append(inputRecord, body)
	}
	w.next++
}

// Outputs records what the step of the last input led to.
func (w *Writer) Outputs(outputs []loop.Output) {
	if w.recording {
		w.append(outputsRecord, codec.Marshal(packOutputs(outputs)))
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
	w.grew(len(opening))
}

func (w *Writer) append(k kind, body []byte) {
	w.room -= int64(frameSize + len(body))
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.queue) == 0 {
		w.queue = append(w.queue, chunk{})
	}
	last := &w.queue[len(w.queue)-1]
	last.data = appendRecord(last.data, k, body)
	w.grew(frameSize + len(body))
}

func (w *Writer) grew(size int) {
	w.backlog += size
	w.nudge()
}

func (w *Writer) nudge() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// fail needs the lock.
func (w *Writer) fail(err error) { w.broken, w.trouble, w.mended = true, err, false }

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
		time.Sleep(linger)
	}
}

// probe cannot start a segment itself, because only the loop can take a snapshot.
func (w *Writer) probe() {
	if w.Trouble() == "" || w.files.probe() != nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.mended = w.broken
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
	if w.trouble == nil || w.mended {
		return ""
	}
	return w.trouble.Error()
}

// Close writes what is left, within ctx. The loop must have stopped.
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
