package foreground

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/console"
	"github.com/troupe/troupe/messages"
)

// catchUpPatience is the longest that the news of a task's end waits for its last words.
const catchUpPatience = 500 * time.Millisecond

// tail shows a node's events and the output of its tasks, each task's lines
// between its start and its end. It ends with the node, having shown everything.
type tail struct {
	node     *troupe.Node
	show     display
	narrator narrator
	earlier  map[troupe.AllocID]bool // whose output is not this run's
	running  sync.WaitGroup

	mu      sync.Mutex
	streams map[troupe.TaskRef][]*stream
}

// stream is the stdout or stderr of one task.
type stream struct {
	files    fs.FS  // of the allocation
	prefix   string // of the log's files
	lines    *console.Lines
	begin    func() // starts to show it, the first time
	shown    atomic.Int64
	progress chan struct{} // closed at the end
}

func newTail(node *troupe.Node, show display) (*tail, error) {
	ctx := context.Background()
	events, err := node.Subscribe(ctx, troupe.EventFilter{})
	if err != nil {
		return nil, err
	}
	allocs, err := node.Allocs(ctx, troupe.AllocFilter{})
	if err != nil {
		return nil, err
	}
	t := &tail{node: node, show: show, narrator: newNarrator(node, show), earlier: map[troupe.AllocID]bool{}, streams: map[troupe.TaskRef][]*stream{}}
	for _, alloc := range allocs {
		t.earlier[alloc.ID] = true
	}
	t.running.Go(func() {
		for e, err := events.Next(ctx); err == nil; e, err = events.Next(ctx) {
			t.onEvent(e)
		}
		t.beginAll()
	})
	return t, nil
}

// wait returns once the node has closed and all is shown.
func (t *tail) wait() { t.running.Wait() }

func (t *tail) onEvent(e troupe.Event) {
	if e.Missed > 0 {
		t.show.note(troupe.JobKey{}, "Warning", fmt.Sprintf("%d events are not shown, since the output was read too slowly", e.Missed))
		t.openAll()
		t.beginAll()
	}
	if e.Type == messages.EventTerminated || e.Type == messages.EventKilled {
		for _, s := range t.open(e.Event) {
			s.catchUp()
		}
	}
	t.show.event(e.Event)
	t.narrator.after(e.Event)
	if e.Type == messages.EventStarted {
		for _, s := range t.open(e.Event) {
			s.begin()
		}
	}
}

// openAll gets hold of every log while the node can still give them out, however far behind the events are.
func (t *tail) openAll() {
	allocs, _ := t.node.Allocs(context.Background(), troupe.AllocFilter{})
	for _, alloc := range allocs {
		for _, task := range alloc.Tasks {
			t.open(messages.Event{Job: alloc.Placement.Job, Alloc: alloc.ID, Group: alloc.Group, Index: alloc.Index, Task: task.Task.Name})
		}
	}
}

func (t *tail) beginAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, streams := range t.streams {
		for _, s := range streams {
			s.begin()
		}
	}
}

// open returns the streams of the task that an event names.
func (t *tail) open(where messages.Event) []*stream {
	t.mu.Lock()
	defer t.mu.Unlock()
	ctx, task := context.Background(), troupe.TaskRef{Alloc: where.Alloc, Name: where.Task}
	if streams, opened := t.streams[task]; opened || t.earlier[task.Alloc] {
		return streams
	}
	files, err := t.node.Files(ctx, task.Alloc)
	if err != nil { // it has been removed, with its logs
		return nil
	}
	for _, stderr := range []bool{false, true} {
		s := &stream{files: files, prefix: task.Name + "." + streamName(stderr) + ".", progress: make(chan struct{}, 1)}
		s.lines = console.NewLines(func(line string) { t.show.output(where, stderr, line) })
		log, err := t.node.Logs(ctx, task, troupe.LogOptions{Stderr: stderr, Follow: true})
		s.begin = sync.OnceFunc(func() {
			t.running.Go(func() {
				defer close(s.progress)
				if err == nil {
					defer log.Close()
					_, err = io.CopyBuffer(s, log, make([]byte, 4<<10))
				}
				if s.lines.Flush(); err != nil {
					t.show.note(where.Job, "Warning", fmt.Sprintf("cannot show the %s of task %q: %v", streamName(stderr), task.Name, err))
				}
			})
		})
		t.streams[task] = append(t.streams[task], s)
	}
	return t.streams[task]
}

func (s *stream) Write(p []byte) (int, error) {
	n, err := s.lines.Write(p)
	s.shown.Add(int64(n))
	select {
	case s.progress <- struct{}{}:
	default:
	}
	return n, err
}

// catchUp shows what the log holds now.
func (s *stream) catchUp() {
	s.begin()
	deadline := time.After(catchUpPatience)
	for size, more := s.size(), true; more && s.shown.Load() < size; {
		select {
		case _, more = <-s.progress:
		case <-deadline:
			return
		}
	}
	// Rotation hides how far behind the reader is, and one that is behind may be inside a line.
	if s.shown.Load() == s.size() {
		s.lines.Flush()
	}
}

func (s *stream) size() (total int64) {
	entries, _ := fs.ReadDir(s.files, "alloc/logs")
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && strings.HasPrefix(entry.Name(), s.prefix) {
			total += info.Size()
		}
	}
	return total
}
