package foreground

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/internal/engine/timeline"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/sys/logs"
	"github.com/troupe/troupe/internal/sys/wait"
	"github.com/troupe/troupe/messages"
)

// catchUpTimeout is how long the event of a task's exit is held back for its last output.
const catchUpTimeout = 500 * time.Millisecond

// stream is the stdout or stderr of one task.
type stream struct {
	tail     *tail
	where    messages.Event // names the task
	log      logs.Log
	reader   *logs.Reader
	lines    *console.Lines
	hidden   context.Context // until begin is called, or the last event has been shown
	begin    context.CancelFunc
	progress chan struct{} // closed at the end
	shown    atomic.Pointer[logs.Position]
}

func newStream(t *tail, where messages.Event, name logs.Stream) *stream {
	s := &stream{
		tail: t, where: where, progress: make(chan struct{}, 1),
		log:   logs.Log{Alloc: allocdir.Dir(t.node.Info().AllocDir).Alloc(where.Alloc), Task: where.Task, Stream: name},
		lines: console.NewLines(func(line string) { t.show.output(where, name, line) }),
	}
	s.hidden, s.begin = context.WithCancel(t.showing)
	s.shown.Store(new(logs.Position))
	return s
}

// run opens the log as soon as it exists, so that rotation deletes nothing unread, and shows
// it once begin is called.
func (s *stream) run() {
	defer close(s.progress)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		_, _ = s.tail.node.WaitAlloc(ctx, s.where.Alloc, nil) // An error, too, means that no more will come.
		if s.log.End() == (logs.Position{}) {
			s.begin() // A task that never started has no Started event to call it.
		}
	}()
	// The reader would only poll for the allocation's directory. After an error, the files may still be there.
	_, _ = s.tail.node.WaitAlloc(ctx, s.where.Alloc, func(a troupe.Alloc) bool { return s.log.Alloc.Exists() || a.State.Final() })
	var err error
	s.reader, err = logs.Open(ctx, s.log, logs.Options{Follow: s.tail.watcher, Until: finished, Hold: true, Skipped: s.skipped, Whole: true})
	if err == nil {
		defer s.reader.Close()
		<-s.hidden.Done()
		_, err = io.CopyBuffer(s, s.reader, make([]byte, 4<<10))
	}
	if s.lines.Flush(); err != nil {
		s.warn("cannot be shown: " + err.Error())
	}
}

// Write shows what the reader has just read.
func (s *stream) Write(p []byte) (int, error) {
	n, err := s.lines.Write(p)
	s.shown.Store(new(s.reader.Position()))
	wait.Offer(s.progress, struct{}{})
	return n, err
}

func (s *stream) skipped(files int) {
	s.lines.Flush()
	s.warn("is skipped here: " + logs.SkipWarning(files))
}

func (s *stream) warn(text string) {
	task := timeline.Label(s.where.Job, s.where.Group, s.where.Index, s.where.Task)
	s.tail.show.note(s.where.Job, "Warning", fmt.Sprintf("the %s of %s %s", s.log.Stream, task, text))
}

// catchUp shows what the log holds now.
func (s *stream) catchUp() {
	s.begin()
	deadline := time.After(catchUpTimeout)
	for end, more := s.log.End(), true; more && s.shown.Load().Before(end); {
		select {
		case _, more = <-s.progress:
		case <-deadline:
			return
		}
	}
	// If more has come since, the reader may be inside a line.
	if *s.shown.Load() == s.log.End() {
		s.lines.Flush()
	}
}
