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
	// seen says that this keeper saw the main process run. Otherwise the number of
	// its session may long have been someone else's.
	seen   bool
	killed atomic.Bool
	done   chan struct{}

	joining sync.Mutex // held while a command joins the run
	ending  bool
}

func (s *server) start(id driver.ID, p Process) (pid int, err error) {
	if r := s.run(id); r != nil {
		return r.Main.PID, nil
	}
	defer s.starting.Take()()
	key := s.key(id)
	r := &run{server: s, path: s.heldPath(key + runSuffix), seen: true, done: make(chan struct{})}
	r.intent = intent{ID: id, Boot: s.boot, Process: p}
	exited, err := r.begin("troupe-" + key)
	if err != nil {
		r.dismantle()
		return 0, errors.Join(err, removeFile(r.path))
	}
	s.list(r)
	go func() { r.finish(exitOf(<-exited)) }()
	return r.Main.PID, nil
}

func (s *server) list(r *run) {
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

// recoverRun takes over a run of an earlier keeper.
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
		// That keeper died in the middle of the start. With no process to be found,
		// the program may still have run, so the run counts as ended.
		members, err := r.members()
		if err != nil {
			return err
		}
		if leaders := slices.DeleteFunc(members, func(p proctab.Process) bool { return p.Session != p.PID }); len(leaders) > 0 {
			r.Main = slices.MinFunc(leaders, func(a, b proctab.Process) int {
				return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.PID, b.PID))
			}).ID
			r.note(progress{Main: r.Main})
		}
	}
	if r.Exit == nil {
		err := r.Main.Check()
		if r.seen = err == nil; driver.IsNodeTrouble(err) {
			return err
		}
	}
	s.list(r)
	go func() {
		exit := cmp.Or(r.Exit, &driver.Exit{Unknown: true})
		r.Main.Await()
		r.finish(*exit)
	}()
	return nil
}

// note adds to the record. If it cannot, only a later keeper knows less.
func (r *run) note(p progress) { _ = appendRecord(r.path, p) }

// finish follows the end of the main process.
func (r *run) finish(exit driver.Exit) {
	r.joining.Lock()
	r.ending = true
	r.joining.Unlock()
	if r.Exit == nil {
		done := r.server.brief.Take()
		if r.Process.Sandbox != nil && r.Group.OOMKilled() {
			exit = oom.Blame(exit, r.killed.Load())
		}
		r.Exit = &exit
		r.note(progress{Exit: r.Exit})
		done()
	}
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) {
		if hit, err := r.strike(); hit == 0 && err == nil {
			break
		}
		time.Sleep(pause)
	}
	r.dismantle()
	close(r.done)
}

// dismantle removes the sandbox and the group of a run that has no process.
func (r *run) dismantle() {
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

func (r *run) members() ([]proctab.Process, error) {
	if r.Group == (cgroup.Group{}) {
		table, err := r.server.scanner.Scan()
		reused := slices.ContainsFunc(table, func(p proctab.Process) bool { return p.PID == r.Main.PID && p.ID != r.Main })
		return table.Family(func(p proctab.Process) bool {
			return r.Mark != 0 && p.Mark == r.Mark || r.seen && !reused && p.Session == r.Main.PID
		}), err
	}
	pids, err := r.Group.PIDs()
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

// strike sends SIGKILL to every process of the run, and says how many there were.
func (r *run) strike() (int, error) {
	defer r.server.brief.Take()()
	members, err := r.members()
	if len(members) > 0 && r.Group.Kill() {
		return len(members), nil
	}
	return killAll(members), err
}

// killAll does not count a process that has become another user's, and that
// would be waited for in vain.
func killAll(processes []proctab.Process) (hit int) {
	for _, p := range processes {
		if !errors.Is(p.Signal(syscall.SIGKILL), syscall.EPERM) {
			hit++
		}
	}
	return hit
}

func (r *run) ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

func (r *run) wait(ctx context.Context) (driver.Exit, error) {
	select {
	case <-r.done:
		return *r.Exit, nil
	case <-ctx.Done():
		return driver.Exit{}, ctx.Err()
	}
}

func (r *run) signal(sig syscall.Signal) error {
	if sig == syscall.SIGKILL {
		r.killed.Store(true)
	}
	defer r.server.brief.Take()()
	err := r.Main.Signal(sig)
	if errors.Is(err, proctab.ErrGone) {
		return driver.ErrNotFound
	} else if err != nil {
		return fmt.Errorf("signal process %d: %w", r.Main.PID, err)
	}
	return nil
}

// kill leaves it to finish to catch what it misses.
func (r *run) kill() error {
	if r.ended() {
		return nil
	}
	r.killed.Store(true)
	_, _ = r.strike()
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
