package keeper

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/allocdir"
	"github.com/troupe/troupe/internal/logs"
)

// task holds a task's pipes. Its allocation's line guards it.
type task struct {
	Task
	stem   string // the path of its files, less their suffixes
	drains map[logs.Stream]*logs.Drain
}

var streams = []logs.Stream{logs.Stdout, logs.Stderr}

func (t *task) pipe(stream logs.Stream) string { return t.stem + "." + string(stream) }

func (s *server) open(settings Task) (Pipes, error) {
	id := taskID(settings.Ref)
	t := s.task(id)
	if t == nil {
		t = &task{Task: settings, stem: s.heldPath(s.key(id)), drains: map[logs.Stream]*logs.Drain{}}
		s.mu.Lock()
		s.tasks[id] = t
		s.mu.Unlock()
	}
	if err := t.save(settings); err != nil {
		return Pipes{}, err
	}
	if settings.Logs.Disabled {
		return Pipes{os.DevNull, os.DevNull}, nil
	}
	return Pipes{t.pipe(logs.Stdout), t.pipe(logs.Stderr)}, t.drain()
}

// save writes the record once, and replaces it in one step when it changes.
func (t *task) save(settings Task) error {
	t.Task = settings
	path := t.stem + taskSuffix
	if _, err := os.Stat(path); err != nil {
		return appendRecord(path, settings)
	}
	draft := path + ".new"
	err := errors.Join(removeFile(draft), appendRecord(draft, settings))
	if err == nil {
		err = os.Rename(draft, path)
	}
	return err
}

func (t *task) drain() error {
	for _, stream := range streams {
		if d := t.drains[stream]; d != nil {
			d.SetLimits(t.Logs)
			continue
		}
		if err := unix.Mkfifo(t.pipe(stream), 0o600); err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("make a pipe for the task's %s: %w", stream, err)
		}
		pipe, err := os.OpenFile(t.pipe(stream), os.O_RDWR, 0)
		if err != nil {
			return err
		}
		// Any user can then open /dev/stdout. The directory keeps all others out.
		_ = pipe.Chmod(0o622)
		log := logs.Log{Alloc: allocdir.Dir(t.AllocDir).Alloc(t.Ref.Alloc), Task: t.Ref.Name, Stream: stream}
		t.drains[stream] = logs.NewDrain(pipe, log, t.Logs)
	}
	return nil
}

func (t *task) flush() {
	for _, d := range t.drains {
		d.Flush()
	}
}

func (s *server) close(t *task) error {
	for _, d := range t.drains {
		d.Close()
	}
	clear(t.drains)
	// The record goes last, so that a crash leaves nothing that has none.
	for _, path := range []string{t.pipe(logs.Stdout), t.pipe(logs.Stderr), t.stem + taskSuffix + ".new", t.stem + taskSuffix} {
		if err := removeFile(path); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.tasks, taskID(t.Ref))
	return nil
}

func (s *server) recoverTask(path string) error {
	settings, err := readRecord[Task](path)
	if err != nil {
		return err
	}
	t := &task{Task: settings, stem: strings.TrimSuffix(path, taskSuffix), drains: map[logs.Stream]*logs.Drain{}}
	if settings.Ref.Alloc == "" {
		return s.close(t)
	}
	s.mu.Lock()
	s.tasks[taskID(t.Ref)] = t
	s.mu.Unlock()
	if !t.Logs.Disabled {
		_ = t.drain() // One task's trouble must not cost the others their keeper. Its next start reports it.
	}
	return nil
}
