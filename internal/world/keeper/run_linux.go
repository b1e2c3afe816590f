package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/proctab"
	"github.com/troupe/troupe/internal/sys/wait"
	"github.com/troupe/troupe/internal/world/drivers/oom"
	"github.com/troupe/troupe/internal/world/keeper/cgroup"
)

// intent is on disk before a run's first process exists, and is enough to find
// every process that it may come to have.
type intent struct {
	ID      driver.ID
	Boot    string
	Process Process
	Group   cgroup.Group `json:",omitzero"`
	Mark    proctab.Mark `json:",omitempty"` // in place of a group
}

// progress is appended to the record as it becomes known.
type progress struct {
	Init proctab.ID   `json:",omitzero"` // of the sandbox
	Main proctab.ID   `json:",omitzero"`
	Exit *driver.Exit `json:",omitempty"`
}

type runRecord struct {
	intent
	progress
}

// run is a main process and all that descends from it. Only Exit changes once
// the server lists it, and only until done is closed.
type run struct {
	runRecord
	server *server
	path   string
	// seen says that this keeper saw the main process run. Otherwise its session id
	// may have been reused.
	seen   bool
	killed atomic.Bool
	done   chan struct{}

	execMu sync.Mutex // held while a command is started inside the run
	ending bool
}

func (s *server) start(id driver.ID, p Process) (pid int, err error) {
	if r := s.run(id); r != nil {
		return r.Main.PID, nil
	}
	defer s.startWork.Acquire()()
	key := s.key(id)
	r := &run{server: s, path: s.recordPath(key + runSuffix), seen: true, done: make(chan struct{})}
	r.intent = intent{ID: id, Boot: s.boot, Process: p}
	exited, err := r.startMain("troupe-" + key)
	if err != nil {
		r.cleanUp()
		return 0, errors.Join(err, removeFile(r.path))
	}
	s.addRun(r)
	go func() { r.finish(exitOf(<-exited)) }()
	return r.Main.PID, nil
}

func (s *server) addRun(r *run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.runs[r.ID] = r
}

func exitOf(status syscall.WaitStatus) driver.Exit {
	if status.Signaled() {
		return driver.Exit{Code: 128 + int(status.Signal()), Signal: status.Signal()}
	}
	return driver.Exit{Code: status.ExitStatus()}
}

// recoverRun adopts a run of an earlier keeper.
func (s *server) recoverRun(path string) error {
	record, err := readRecord[runRecord](path)
	if err != nil {
		return err
	}
	if record.Boot != s.boot {
		return removeFile(path)
	}
	r := &run{runRecord: record, server: s, path: path, done: make(chan struct{})}
	if r.Exit == nil && r.Main.PID == 0 {
		// That keeper died in the middle of the start. If no process is found,
		// the program may have run all the same, so the run counts as ended.
		members, err := r.processes()
		if err != nil {
			return err
		}
		if leaders := slices.DeleteFunc(members, func(p proctab.Process) bool { return p.Session != p.PID }); len(leaders) > 0 {
			r.Main = slices.MinFunc(leaders, func(a, b proctab.Process) int {
				return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.PID, b.PID))
			}).ID
			r.appendProgress(progress{Main: r.Main})
		}
	}
	if r.Exit == nil {
		err := r.Main.Check()
		if r.seen = err == nil; driver.IsNodeTrouble(err) {
			return err
		}
	}
	s.addRun(r)
	go func() {
		exit := cmp.Or(r.Exit, &driver.Exit{Unknown: true})
		r.Main.Await()
		r.finish(*exit)
	}()
	return nil
}

// appendProgress appends to the record. An error is ignored, as it only leaves a later keeper with less to go on.
func (r *run) appendProgress(p progress) { _ = appendRecord(r.path, p) }

// finish records the exit of the main process, and kills what is left of the run.
func (r *run) finish(exit driver.Exit) {
	r.execMu.Lock()
	r.ending = true
	r.execMu.Unlock()
	if r.Exit == nil {
		done := r.server.shortWork.Acquire()
		if r.Process.Sandbox != nil && r.Group.OOMKilled() {
			exit = oom.Classify(exit, r.killed.Load())
		}
		r.Exit = &exit
		r.appendProgress(progress{Exit: r.Exit})
		done()
	}
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) {
		if killed, err := r.killProcesses(); killed == 0 && err == nil {
			break
		}
		time.Sleep(pause)
	}
	r.cleanUp()
	close(r.done)
}

// cleanUp removes the sandbox and the group of a run that has no process.
func (r *run) cleanUp() {
	for r.Init.PID != 0 {
		err := r.Init.Signal(syscall.SIGKILL)
		if err == nil {
			r.Init.Await()
		}
		if !driver.IsNodeTrouble(err) {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	// A killed process leaves its group a moment after it is no longer listed.
	for pause := time.Millisecond; r.Group.Remove() != nil && pause < 4*time.Second; pause *= 2 {
		time.Sleep(pause)
	}
}

func (r *run) processes() ([]proctab.Process, error) {
	if r.Group == (cgroup.Group{}) {
		table, err := r.server.scanner.Scan()
		reused := slices.ContainsFunc(table, func(p proctab.Process) bool { return p.PID == r.Main.PID && p.ID != r.Main })
		return table.WithDescendants(func(p proctab.Process) bool {
			return r.Mark != 0 && p.Mark == r.Mark || r.seen && !reused && p.Session == r.Main.PID
		}), err
	}
	return membersOf(r.Group)
}

func membersOf(group cgroup.Group) ([]proctab.Process, error) {
	pids, err := group.PIDs()
	var members []proctab.Process
	for _, pid := range pids {
		if p, err := proctab.Read(pid); err == nil {
			members = append(members, p)
		} else if !errors.Is(err, proctab.ErrGone) {
			return nil, err
		}
	}
	return members, err
}

// killProcesses sends SIGKILL to every process of the run, and returns how many there were.
func (r *run) killProcesses() (int, error) {
	defer r.server.shortWork.Acquire()()
	members, err := r.processes()
	if len(members) > 0 && r.Group.Kill() {
		return len(members), nil
	}
	return killAll(members), err
}

// killAll returns how many processes it signalled. One that has changed to another
// user cannot be killed and is not counted, or finish would wait for ever.
func killAll(processes []proctab.Process) (killed int) {
	for _, p := range processes {
		if !errors.Is(p.Signal(syscall.SIGKILL), syscall.EPERM) {
			killed++
		}
	}
	return killed
}

func (r *run) ended() bool { return wait.Closed(r.done) }

func (r *run) wait(ctx context.Context) (driver.Exit, error) {
	if err := wait.For(ctx, r.done); err != nil {
		return driver.Exit{}, err
	}
	return *r.Exit, nil
}

func (r *run) signal(sig syscall.Signal) error {
	if sig == syscall.SIGKILL {
		r.killed.Store(true)
	}
	defer r.server.shortWork.Acquire()()
	err := r.server.children.signal(r.Main, sig)
	if errors.Is(err, proctab.ErrGone) {
		return driver.ErrNotFound
	} else if err != nil {
		return fmt.Errorf("signal process %d: %w", r.Main.PID, err)
	}
	return nil
}

// kill sends SIGKILL once. finish kills any process that this misses.
func (r *run) kill() error {
	if r.ended() {
		return nil
	}
	r.killed.Store(true)
	_, _ = r.killProcesses()
	if err := r.signal(syscall.SIGKILL); !errors.Is(err, driver.ErrNotFound) {
		return err
	}
	return nil
}

func (s *server) remove(ctx context.Context, r *run) error {
	if err := r.kill(); err != nil {
		return err
	}
	if _, err := r.wait(ctx); err != nil {
		return err
	}
	if err := removeFile(r.path); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.runs, r.ID)
	return nil
}
