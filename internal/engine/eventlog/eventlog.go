// Package eventlog keeps a node's events in a file, so that they outlive the agent. It writes
// them without syncing, and reads them only on demand. The actors never read it.
package eventlog

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/internal/engine/view"
	"github.com/troupe/troupe/messages"
)

// DirName is the name of the events' directory in a data directory.
const DirName = "events"

const (
	// patience is how long anything waits for the disk. After that nothing does, until the disk has caught up.
	patience = time.Second
	// retryEvery is how often a failed disk is tried again.
	retryEvery = 3 * time.Second
)

var errSlowDisk = errors.New("the disk is too slow")

// Config is what a Log needs.
type Config struct {
	Dir   string
	Epoch string // of this opening
	Boot  string // the machine's boot id
	// Afresh says that the node's state has changed without events, so that no reader may resume.
	Afresh bool
	Log    zerolog.Logger
}

// Log is the [view.Archive] of a live node. One goroutine copies events from the view's ring, which is thus its only queue.
type Log struct {
	config Config
	view   *view.View
	epochs epochs

	fileMu sync.RWMutex // The writer holds it to replace the file, and needs no lock to use it.
	file   *os.File     // nil if it could not be opened
	size   atomic.Int64 // held.Bytes, for readers

	mu       sync.Mutex
	written  uint64        // the number of the last event in the file
	trouble  error         // why nothing waits for the writer
	progress chan struct{} // closed when either changes; nil while nobody waits

	wake          chan struct{}
	closing, done chan struct{}

	// These belong to the writer.
	held     view.Amount // in the file
	writable bool        // the file is open for writing, and the epochs are saved
	torn     bool        // the file ends within a line
	trimming chan draft  // nil unless a draft is being made
	trimAt   time.Time   // after a failure, when to try again
	trimErr  error
}

// Open makes the log the archive of a view that is not in use yet. It never fails: what it cannot read is lost, and see [Log.Trouble].
func Open(config Config, v *view.View) *Log {
	l := &Log{
		config: config, view: v, epochs: epochs{Boot: config.Boot, Current: config.Epoch},
		wake: make(chan struct{}, 1), closing: make(chan struct{}), done: make(chan struct{}),
	}
	if err := l.load(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		config.Log.Warn().Err(err).Msg("the earlier events cannot be read")
	}
	v.SetArchive(l, l.written)
	l.report(l.written, l.prepare())
	go l.run()
	return l
}

func (l *Log) load() error {
	_ = os.Remove(filepath.Join(l.config.Dir, draftFile))
	file, size, err := l.openFile()
	if err != nil {
		return err
	}
	held := view.Amount{Bytes: int(size)}
	l.torn = !lines(file, 0, size, func(found *line) bool {
		l.written = found.Seq
		held.Events++
		return true
	})
	l.setFile(file, held)
	if !l.torn && !l.config.Afresh {
		l.epochs.Earlier = earlierEpochs(l.config.Dir, l.config.Boot, l.written)
	}
	return nil
}

func (l *Log) openFile() (*os.File, int64, error) {
	path := filepath.Join(l.config.Dir, eventsFile)
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, err
	}
	file, err := os.Open(path)
	return file, info.Size(), err
}

func create(dir, name string, flag int) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(filepath.Join(dir, name), os.O_RDWR|os.O_CREATE|flag, 0o600)
}

// prepare opens the file for writing. It drops what a failed write has left, and a file that could not be read.
func (l *Log) prepare() error {
	file, err := create(l.config.Dir, eventsFile, 0)
	if err != nil {
		return err
	}
	l.setFile(file, l.held)
	if err := errors.Join(file.Truncate(int64(l.held.Bytes)), l.epochs.save(l.config.Dir)); err != nil {
		return err
	}
	l.writable = true
	return nil
}

func (l *Log) setFile(file *os.File, held view.Amount) {
	l.fileMu.Lock()
	old := l.file
	l.file, l.held = file, held
	l.size.Store(int64(held.Bytes))
	l.fileMu.Unlock()
	old.Close() // A nil file is harmless.
}

func (l *Log) run() {
	defer close(l.done)
	defer l.setFile(nil, view.Amount{})
	for closing := false; !closing; {
		wake, retry := l.wake, (<-chan time.Time)(nil)
		if !l.writable {
			wake, retry = nil, time.After(retryEvery)
		}
		select {
		case <-wake:
		case <-retry:
		case d := <-l.trimming:
			l.endTrim(d)
		case <-l.closing:
			closing = true
		}
		if err := l.write(); err != nil {
			l.report(l.written, err)
		}
	}
	if l.trimming != nil {
		l.endTrim(<-l.trimming)
	}
}

// write copies the ring's new events to the file.
func (l *Log) write() error {
	if !l.writable {
		if l.trimming != nil { // It reads the file that prepare replaces.
			l.endTrim(<-l.trimming)
		}
		if err := l.prepare(); err != nil {
			return err
		}
	}
	for {
		events := l.view.Unarchived(l.written)
		if len(events) == 0 {
			l.report(l.written, nil)
			return nil
		}
		var data []byte
		if l.torn {
			data = append(data, '\n')
		}
		count := 0
		for ; count < len(events) && len(data) < maxLine/2; count++ {
			data = appendLine(data, &events[count])
		}
		more := view.Amount{Events: count, Bytes: len(data)}
		if err := l.makeRoom(more); err != nil {
			return err
		}
		if _, err := l.file.WriteAt(data, int64(l.held.Bytes)); err != nil {
			return err
		}
		l.torn, l.held = false, l.held.Plus(more)
		l.size.Store(int64(l.held.Bytes))
		l.report(events[count-1].Seq, nil)
	}
}

// makeRoom begins to trim a full file, and waits for that only if more would pass the bound.
func (l *Log) makeRoom(more view.Amount) error {
	with := l.held.Plus(more)
	if l.trimming == nil && !with.Within(view.Full()) && time.Now().After(l.trimAt) {
		l.trimming = make(chan draft, 1)
		go func(to chan<- draft, file *os.File, held view.Amount) { to <- makeDraft(l.config.Dir, file, held) }(l.trimming, l.file, l.held)
	}
	if with.Within(view.Most()) {
		return nil
	}
	if l.trimming != nil {
		l.endTrim(<-l.trimming)
	}
	return l.trimErr
}

func (l *Log) endTrim(d draft) {
	if l.trimming, l.trimErr = nil, l.adopt(d); l.trimErr != nil {
		l.trimAt, l.trimErr = time.Now().Add(retryEvery), fmt.Errorf("drop the oldest events: %w", l.trimErr)
	}
}

// report publishes how far the writer has come, and why it has failed, if it has.
func (l *Log) report(written uint64, failure error) {
	if failure != nil {
		l.writable = false
		forgetEpochs(l.config.Dir)
	}
	caughtUp := written == l.view.LastEvent()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.written = written; failure != nil || caughtUp {
		l.setTrouble(failure)
	}
	l.announce()
}

// setTrouble is called with the lock held, as announce is.
func (l *Log) setTrouble(trouble error) {
	if trouble != nil && l.trouble == nil {
		l.config.Log.Warn().Msg("events cannot be stored, so a restart would lose the new ones; tasks are not affected: " + trouble.Error())
	} else if trouble == nil && l.trouble != nil {
		l.config.Log.Info().Msg("events are being stored again")
	}
	l.trouble = trouble
}

func (l *Log) announce() {
	if l.progress != nil {
		close(l.progress)
		l.progress = nil
	}
}

// Added implements [view.Archive].
func (l *Log) Added() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// Await implements [view.Archive].
func (l *Log) Await(seq uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var timeout <-chan time.Time
	for late := false; l.written < seq && l.trouble == nil; {
		if late {
			l.setTrouble(errSlowDisk)
			l.announce()
			return
		}
		if timeout == nil {
			timeout = time.After(patience)
		}
		if l.progress == nil {
			l.progress = make(chan struct{})
		}
		progress := l.progress
		l.mu.Unlock()
		select {
		case <-progress:
		case <-timeout:
			late = true
		}
		l.mu.Lock()
	}
}

// Scan implements [view.Archive].
func (l *Log) Scan(after, last uint64, visit func(view.Head, func() (messages.Event, bool)) bool) {
	l.fileMu.RLock()
	defer l.fileMu.RUnlock()
	file, size := l.file, l.size.Load()
	if file == nil { // A subscription outlives its node.
		var err error
		if file, size, err = l.openFile(); err != nil {
			return
		}
		defer file.Close()
	}
	lines(file, seek(file, size, after), size, func(found *line) bool {
		return found.Seq <= after || found.Seq <= last && visit(found.Head, found.load)
	})
}

// Trouble says why new events are not being stored, or is empty.
func (l *Log) Trouble() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.trouble == nil {
		return ""
	}
	return l.trouble.Error()
}

// Close writes the last events, or gives up when ctx ends. The loop must have stopped.
func (l *Log) Close(ctx context.Context) error {
	close(l.closing)
	select {
	case <-l.done:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("writing the last events: %w", ctx.Err())
	}
}
