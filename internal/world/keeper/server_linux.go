package keeper

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/proctab"
	"github.com/troupe/troupe/internal/sys/sock"
	"github.com/troupe/troupe/internal/world/keeper/cgroup"
)

// server is the keeper process.
type server struct {
	dir      string
	boot     string
	cgroups  cgroup.Host
	scanner  proctab.Scanner
	children *children
	// Work on a task takes turns while descriptors are scarce. A start can be slow, and must not hold up the rest.
	starting, joining, brief proctab.FileSemaphore

	mu    sync.Mutex
	runs  map[driver.ID]*run
	tasks map[driver.ID]*task      // with Run 0
	last  map[string]chan struct{} // for each allocation, closed once its latest request has had its turn
	piped int                      // how many tasks have their pipes held open
	// refused are the tasks that Open has had no room for. They ask again, until their release.
	refused map[driver.ID]bool
	agent   *session
	busy    int           // connections and requests
	idle    chan struct{} // closed when nothing is left to do
}

// session is the agent's connection.
type session struct {
	conn  net.Conn
	ended chan struct{}
}

// takeOver makes this process the keeper of dir, or returns EWOULDBLOCK.
func takeOver(dir string) (*server, net.Listener, error) {
	// The lock is held until this process has ended and each of its children has
	// executed its program, so the next keeper meets no start that is half done.
	lock, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	if err := unix.Flock(lock, unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, nil, err
	}
	s := &server{
		dir: dir, cgroups: cgroup.Detect(), idle: make(chan struct{}),
		starting: make(proctab.FileSemaphore, 1), joining: make(proctab.FileSemaphore, 1), brief: make(proctab.FileSemaphore, 2),
		runs: map[driver.ID]*run{}, tasks: map[driver.ID]*task{}, last: map[string]chan struct{}{}, refused: map[driver.ID]bool{},
	}
	if s.boot, err = proctab.BootID(); err != nil {
		return nil, nil, err
	}
	if s.children, err = adoptOrphans(); err != nil {
		return nil, nil, err
	}
	held, err := os.ReadDir(s.heldPath(""))
	for _, entry := range held {
		switch path := s.heldPath(entry.Name()); filepath.Ext(path) {
		case runSuffix:
			err = cmp.Or(err, s.recoverRun(path))
		case taskSuffix:
			err = cmp.Or(err, s.recoverTask(path))
		}
	}
	if err != nil {
		return nil, nil, err
	}
	listener, err := sock.Listen(filepath.Join(dir, socketName))
	return s, listener, err
}

// serve returns when the keeper holds nothing and nobody is connected.
func (s *server) serve(listener net.Listener, first net.Conn) {
	s.work(func() { s.converse(first) })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				time.Sleep(50 * time.Millisecond) // no descriptors left
				continue
			}
			s.work(func() { s.converse(conn) })
		}
	}()
	go s.leaveWithDir()
	<-s.idle
}

// leaveWithDir ends a keeper that no agent can ever reach again, because its
// directory has been deleted, once its last process has ended.
func (s *server) leaveWithDir() {
	for range time.Tick(10 * time.Second) {
		if _, err := os.Stat(s.dir); !errors.Is(err, os.ErrNotExist) {
			continue
		}
		if !slices.ContainsFunc(s.runsWhere(func(*run) bool { return true }), func(r *run) bool { return !r.ended() }) {
			os.Exit(0)
		}
	}
}

// work runs f on a goroutine that keeps the keeper from exiting, unless it is too late.
func (s *server) work(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.busy < 0 {
		return
	}
	s.busy++
	go func() {
		f()
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.busy--; s.busy == 0 && len(s.runs) == 0 && len(s.tasks) == 0 {
			s.busy = -1
			close(s.idle)
		}
	}()
}

func (s *server) converse(conn net.Conn) {
	defer conn.Close()
	greeting, err := receive[hello](conn)
	if err != nil || send(conn, hello{Version: version, PID: os.Getpid()}) != nil || greeting.Version != version {
		return
	}
	if greeting.Exec {
		s.serveExec(conn.(*net.UnixConn))
		return
	}
	// What a dead agent asked for is queued or dropped before its successor is heard,
	// so a run that the successor cannot find will never start.
	current := &session{conn, make(chan struct{})}
	defer close(current.ended)
	s.mu.Lock()
	previous := s.agent
	s.agent = current
	s.mu.Unlock()
	if previous != nil {
		previous.conn.Close()
		<-previous.ended
	}

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	for in := bufio.NewReader(conn); ; {
		req, err := receive[request](in)
		if err != nil {
			return
		}
		await, yield := s.queue(req.ID.Alloc)
		s.work(func() {
			await()
			res, err := s.handle(ctx, req, yield)
			yield()
			res.Seq, res.Error = req.Seq, failureOf(err)
			if send(conn, res) != nil {
				conn.Close()
			}
		})
	}
}

// queue takes a place in an allocation's line.
func (s *server) queue(alloc string) (await, yield func()) {
	mine := make(chan struct{})
	s.mu.Lock()
	defer s.mu.Unlock()
	ahead := s.last[alloc]
	s.last[alloc] = mine
	await = func() {
		if ahead != nil {
			<-ahead
		}
	}
	return await, sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if close(mine); s.last[alloc] == mine {
			delete(s.last, alloc)
		}
	})
}

// handle calls yield before it waits for a process.
func (s *server) handle(ctx context.Context, req request, yield func()) (res response, err error) {
	switch req.Op {
	case opStart:
		if req.Process == nil || req.ID.Alloc == "" {
			return res, errors.New("the request names no process")
		}
		res.PID, err = s.start(req.ID, *req.Process)
	case opCheck:
		err = s.check(req.ID, req.Process)
	case opRoom:
		err = s.checkRoom(req.More)
	case opInspect, opWait, opSignal, opKill, opRemove:
		return s.handleRun(ctx, req, yield)
	case opRuns:
		for _, r := range s.runsWhere(func(r *run) bool {
			return r.Process.Driver == req.Driver && (req.ID.Alloc == "" || r.ID.Alloc == req.ID.Alloc)
		}) {
			res.Runs = append(res.Runs, r.ID)
		}
	case opOpen:
		if req.Task == nil || req.ID.Alloc == "" {
			return res, errors.New("the request names no task")
		}
		res.Pipes, err = s.open(*req.Task)
	case opFlush:
		if t := s.task(req.ID); t != nil {
			err = s.flush(t)
		}
	case opTasks:
		for _, t := range s.tasksOf(req.ID.Alloc) {
			res.Tasks = append(res.Tasks, t.Task)
		}
	case opAllocs:
		res.Allocs = s.allocs()
	case opRelease:
		err = s.release(ctx, req.ID.Alloc)
	default:
		err = fmt.Errorf("the keeper, process %d, is too old to know %q; end it, which leaves the tasks running", os.Getpid(), req.Op)
	}
	return res, err
}

func (s *server) handleRun(ctx context.Context, req request, yield func()) (res response, err error) {
	r := s.run(req.ID)
	if r == nil {
		return res, nothingHeld(req.Op)
	}
	if req.Op == opSignal {
		return res, r.signal(req.Signal)
	}
	yield()
	switch req.Op {
	case opWait:
		res.Exit, err = r.wait(ctx)
	case opKill:
		err = r.kill()
	case opRemove:
		err = s.remove(ctx, r)
	default:
		res.PID = r.Main.PID
	}
	return res, err
}

func (s *server) release(ctx context.Context, alloc string) (err error) {
	s.mu.Lock()
	maps.DeleteFunc(s.refused, func(id driver.ID, _ bool) bool { return id.Alloc == alloc })
	s.mu.Unlock()
	for _, r := range s.runsWhere(func(r *run) bool { return r.ID.Alloc == alloc }) {
		err = errors.Join(err, s.remove(ctx, r))
	}
	if err != nil {
		return err
	}
	for _, t := range s.tasksOf(alloc) {
		err = errors.Join(err, s.close(t))
	}
	return err
}

func (s *server) run(id driver.ID) *run {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.runs[id]
}

func (s *server) task(id driver.ID) *task {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tasks[id]
}

func (s *server) runsWhere(match func(*run) bool) (runs []*run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.runs {
		if match(r) {
			runs = append(runs, r)
		}
	}
	return runs
}

func (s *server) tasksOf(alloc string) (tasks []*task) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, t := range s.tasks {
		if id.Alloc == alloc {
			tasks = append(tasks, t)
		}
	}
	return tasks
}

func (s *server) allocs() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := map[string]bool{}
	for id := range s.runs {
		found[id.Alloc] = true
	}
	for id := range s.tasks {
		found[id.Alloc] = true
	}
	return slices.Sorted(maps.Keys(found))
}
