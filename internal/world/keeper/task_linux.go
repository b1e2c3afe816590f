package keeper

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/sys/logs"
	"github.com/troupe/troupe/internal/sys/proctab"
)

const (
	// ownDescriptors are those that a keeper always has, and workDescriptors those that its
	// semaphores and the agent's scripts can have in use.
	ownDescriptors, workDescriptors = 12, 24
	// visitEvery is how often pipes are emptied that cannot be held open.
	visitEvery = 100 * time.Millisecond
)

// task holds a task's pipes. Its allocation's line guards it. It keeps them when a run
// ends, since a restart must find room, and even a task that has finished may be run again.
type task struct {
	Task
	stem   string // the path of its files, less their suffixes
	drains map[logs.Stream]*logs.Drain
	piped  bool // it is counted as holding its pipes open
}

type taskRecord struct {
	Task
	Boot string
}

var streams = []logs.Stream{logs.Stdout, logs.Stderr}

func (t *task) pipe(stream logs.Stream) string { return t.stem + "." + string(stream) }

func (s *server) open(settings Task) (Pipes, error) {
	defer s.brief.Take()()
	id := taskID(settings.Ref)
	t := s.task(id)
	if t == nil {
		t = &task{Task: settings, stem: s.heldPath(s.key(id)), drains: map[logs.Stream]*logs.Drain{}}
		if !settings.Logs.Disabled && !s.admit(t) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.refused[id] = true
			return Pipes{}, noRoom("the keeper has as many tasks as")
		}
	}
	s.hold(t, settings)
	if err := t.save(taskRecord{settings, s.boot}); err != nil {
		return Pipes{}, err
	}
	if settings.Logs.Disabled {
		return Pipes{os.DevNull, os.DevNull}, nil
	}
	return Pipes{t.pipe(logs.Stdout), t.pipe(logs.Stderr)}, s.drain(t)
}

func (s *server) hold(t *task, settings Task) {
	id := taskID(settings.Ref)
	s.mu.Lock()
	defer s.mu.Unlock()
	t.Task, s.tasks[id] = settings, t
	delete(s.refused, id)
}

// room is how many tasks may hold their pipes open. It leaves the keeper what it
// needs to signal and stop the tasks that it has.
func room() int {
	limit := proctab.OpenFileLimit()
	return (int(limit) - max(limit.Spare(), ownDescriptors) - workDescriptors) / len(streams)
}

func noRoom(lead string) error {
	return fmt.Errorf("%s its limit of %d allows: %w; raise the limit (ulimit -n, or LimitNOFILE) and end process %d, which leaves the tasks running",
		lead, proctab.OpenFileLimit(), unix.EMFILE, os.Getpid())
}

// admit reports whether a task may hold its pipes open.
func (s *server) admit(t *task) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !t.piped && s.piped < room() {
		t.piped = true
		s.piped++
	}
	return t.piped
}

// checkRoom counts the tasks that wait too, as they would take any room that comes free.
func (s *server) checkRoom(more int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	wanted := more + len(s.refused)
	for _, t := range s.tasks {
		if t.piped || !t.Logs.Disabled {
			wanted++
		}
	}
	if wanted > max(room(), 0) {
		return noRoom(fmt.Sprintf("the keeper would have %d tasks, which is more than", wanted))
	}
	return nil
}

// drain has a task's output copied from now on or, where there is no room for that, copies what there is.
func (s *server) drain(t *task) error {
	if !s.admit(t) {
		defer t.closeDrains()
	}
	return t.openDrains()
}

// visit keeps a task from blocking that was taken over with no room for its pipes, until there is.
func (s *server) visit(id driver.ID, t *task) {
	for again := true; again; {
		time.Sleep(visitEvery)
		await, yield := s.queue(id.Alloc)
		await()
		done := s.brief.Take()
		again = s.task(id) == t && (s.drain(t) != nil || !t.piped)
		done()
		yield()
	}
}

// save writes the record once, and replaces it in one step when it changes.
func (t *task) save(record taskRecord) error {
	path := t.stem + taskSuffix
	if _, err := os.Stat(path); err != nil {
		return appendRecord(path, record)
	}
	draft := path + ".new"
	err := errors.Join(removeFile(draft), appendRecord(draft, record))
	if err == nil {
		err = os.Rename(draft, path)
	}
	return err
}

func (t *task) openDrains() error {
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

func (t *task) closeDrains() {
	for _, d := range t.drains {
		d.Close()
	}
	clear(t.drains)
}

func (s *server) flush(t *task) error {
	if !t.piped && !t.Logs.Disabled {
		defer s.brief.Take()()
		_ = s.drain(t) // as a visit does
	}
	for _, d := range t.drains {
		if !d.Flush() {
			return fmt.Errorf("complete the task's logs: %w", unix.EMFILE)
		}
	}
	return nil
}

func (s *server) close(t *task) error {
	if err := s.flush(t); err != nil {
		return err
	}
	t.closeDrains()
	if err := t.removeFiles(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(s.tasks, taskID(t.Ref)); t.piped {
		s.piped--
	}
	return nil
}

// removeFiles takes the record last, so that a crash leaves nothing that has none.
func (t *task) removeFiles() error {
	for _, path := range []string{t.pipe(logs.Stdout), t.pipe(logs.Stderr), t.stem + taskSuffix + ".new", t.stem + taskSuffix} {
		if err := removeFile(path); err != nil {
			return err
		}
	}
	return nil
}

func (s *server) recoverTask(path string) error {
	settings, err := readRecord[Task](path)
	if err != nil {
		return err
	}
	t := &task{Task: settings, stem: strings.TrimSuffix(path, taskSuffix), drains: map[logs.Stream]*logs.Drain{}}
	if settings.Ref.Alloc == "" {
		return t.removeFiles()
	}
	s.hold(t, settings)
	// One task's trouble must not cost the others their keeper. Its next start reports it.
	if !t.Logs.Disabled && (s.drain(t) != nil || !t.piped) {
		go s.visit(taskID(t.Ref), t)
	}
	return nil
}
