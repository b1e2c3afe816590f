package foreground

import (
	"context"
	"fmt"
	"sync"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/sys/logs"
	"github.com/troupe/troupe/messages"
)

// tail shows a node's events and the output of its tasks, each task's lines
// between its start and its end. It ends with the node, having shown everything.
type tail struct {
	*run
	watcher *logs.Watcher
	running sync.WaitGroup
	showing context.Context // ends after the last event

	// The notes that have been shown. Only the goroutine that shows events uses these.
	announced map[troupe.AllocID]bool
	warned    map[troupe.JobKey]bool
	notes     map[troupe.JobKey][]string

	mu      sync.Mutex
	streams map[troupe.TaskRef][]*stream
}

func newTail(r *run) (*tail, error) {
	ctx := context.Background()
	events, err := r.node.Subscribe(ctx, troupe.EventFilter{})
	if err != nil {
		return nil, err
	}
	ahead, err := r.node.Subscribe(ctx, troupe.EventFilter{})
	if err != nil {
		return nil, err
	}
	showing, allShown := context.WithCancel(ctx)
	t := &tail{
		run: r, watcher: logs.NewWatcher(), showing: showing, streams: map[troupe.TaskRef][]*stream{},
		announced: map[troupe.AllocID]bool{}, warned: map[troupe.JobKey]bool{}, notes: map[troupe.JobKey][]string{},
	}
	t.running.Go(func() {
		for e, err := events.Next(ctx); err == nil; e, err = events.Next(ctx) {
			t.onEvent(e)
		}
		allShown()
	})
	// This subscriber never waits for the display, so each log is opened before rotation can delete from it.
	t.running.Go(func() {
		for e, err := ahead.Next(ctx); err == nil; e, err = ahead.Next(ctx) {
			if e.Missed > 0 {
				t.openAll()
			}
			if e.Alloc != "" && e.Task != "" {
				t.open(e.Event)
			}
		}
	})
	return t, nil
}

// wait returns once the node has closed and all is shown.
func (t *tail) wait() {
	t.running.Wait()
	t.watcher.Close()
}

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
	t.addNotes(e.Event)
	if e.Type == messages.EventStarted {
		for _, s := range t.open(e.Event) {
			s.begin()
		}
	}
}

// openAll opens every log while the node can still list them, however far behind the events are.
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
	task := troupe.TaskRef{Alloc: where.Alloc, Name: where.Task}
	if streams, opened := t.streams[task]; opened || t.earlier[task.Alloc] {
		return streams
	}
	for _, name := range []logs.Stream{logs.Stdout, logs.Stderr} {
		s := newStream(t, where, name)
		t.running.Go(s.run)
		t.streams[task] = append(t.streams[task], s)
	}
	return t.streams[task]
}
