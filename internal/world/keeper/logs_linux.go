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
	// pollInterval is how often a task's pipes are emptied if there are no descriptors to keep them open.
	pollInterval = 100 * time.Millisecond
)

// task holds a task's pipes, and is guarded by its allocation's queue. The pipes stay open when a
// run ends, since a restart must find descriptors, and even a task that has finished may run again.
type task struct {
	Task
	basePath string // the path of its files, without their suffixes
	drains   map[logs.Stream]*logs.Drain
	piped    bool // it counts towards server.openPipes
}

type taskRecord struct {
	Task
	Boot string
}

var streams = []logs.Stream{logs.Stdout, logs.Stderr}

func (t *task) pipe(stream logs.Stream) string { return t.basePath + "." + string(stream) }

func (s *server) open(settings Task) (Pipes, error) {
	defer s.shortWork.Acquire()()
	id := taskID(settings.Ref)
	t := s.task(id)
	if t == nil {
		t = &task{Task: settings, basePath: s.recordPath(s.key(id)), drains: map[logs.Stream]*logs.Drain{}}
		if !settings.Logs.Disabled && !s.reservePipes(t) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.refused[id] = true
			return Pipes{}, noRoomError("the keeper has as many tasks as")
		}
	}
	s.addTask(t, settings)
	if err := t.save(taskRecord{settings, s.boot}); err != nil {
		return Pipes{}, err
	}
	if settings.Logs.Disabled {
		return Pipes{os.DevNull, os.DevNull}, nil
	}
	return Pipes{t.pipe(logs.Stdout), t.pipe(logs.Stderr)}, s.drain(t)
}

func (s *server) addTask(t *task, settings Task) {
	id := taskID(settings.Ref)
	s.mu.Lock()
	defer s.mu.Unlock()
	t.Task, s.tasks[id] = settings, t
	delete(s.refused, id)
}

// maxOpenTasks is how many tasks may hold their pipes open. It leaves the keeper what it
// needs to signal and stop the tasks that it has.
func maxOpenTasks() int {
	limit := proctab.OpenFileLimit()
	return (int(limit) - max(limit.Spare(), ownDescriptors) - workDescriptors) / len(streams)
}

func noRoomError(lead string) error {
	return fmt.Errorf("%s its limit of %d allows: %w; raise the limit (ulimit -n, or LimitNOFILE) and end process %d, which leaves the tasks running",
		lead, proctab.OpenFileLimit(), unix.EMFILE, os.Getpid())
}

// reservePipes reserves descriptors for a task's pipes, and reports whether it has them.
func (s *server) reservePipes(t *task) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !t.piped && s.openPipes < maxOpenTasks() {
		t.piped = true
		s.openPipes++
	}
	return t.piped
}

// checkRoom fails unless more tasks fit. Waiting tasks count too, as they would take any descriptors that come free.
func (s *server) checkRoom(more int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	wanted := more + len(s.refused)
	for _, t := range s.tasks {
		if t.piped || !t.Logs.Disabled {
			wanted++
		}
	}
	if wanted > max(maxOpenTasks(), 0) {
		return noRoomError(fmt.Sprintf("the keeper would have %d tasks, which is more than", wanted))
	}
	return nil
}

// drain starts copying a task's output. Without descriptors for that, it copies only what is in the pipes now.
func (s *server) drain(t *task) error {
	if !s.reservePipes(t) {
		defer t.closeDrains()
	}
	return t.openDrains()
}

// pollPipes empties the pipes of an adopted task, so that it does not block, until they can be kept open.
func (s *server) pollPipes(id driver.ID, t *task) {
	for again := true; again; {
		time.Sleep(pollInterval)
		await, yield := s.queue(id.Alloc)
		await()
		done := s.shortWork.Acquire()
		again = s.task(id) == t && (s.drain(t) != nil || !t.piped)
		done()
		yield()
	}
}

// save writes the record once, and replaces it in one step when it changes.
func (t *task) save(record taskRecord) error {
	path := t.basePath + taskSuffix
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
			d.SetRun(t.Run)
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
		t.drains[stream] = logs.NewDrain(pipe, log, t.Logs, t.Run)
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
		defer s.shortWork.Acquire()()
		_ = s.drain(t) // as pollPipes does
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
		s.openPipes--
	}
	return nil
}

// removeFiles removes the record last, so that a crash leaves no file without a record.
func (t *task) removeFiles() error {
	for _, path := range []string{t.pipe(logs.Stdout), t.pipe(logs.Stderr), t.basePath + taskSuffix + ".new", t.basePath + taskSuffix} {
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
	t := &task{Task: settings, basePath: strings.TrimSuffix(path, taskSuffix), drains: map[logs.Stream]*logs.Drain{}}
	if settings.Ref.Alloc == "" {
		return t.removeFiles()
	}
	s.addTask(t, settings)
	// An error with one task must not stop the keeper. That task's next start reports it.
	if !t.Logs.Disabled && (s.drain(t) != nil || !t.piped) {
		go s.pollPipes(taskID(t.Ref), t)
	}
	return nil
}
