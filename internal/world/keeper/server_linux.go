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
	"github.com/troupe/troupe/messages"
)

// server is the keeper process.
type server struct {
	dir      string
	boot     string
	cgroups  cgroup.Host
	scanner  proctab.Scanner
	children *children
	// These limit concurrent work while descriptors are scarce. They are separate so that a slow start blocks nothing else.
	startWork, execWork, shortWork proctab.FileSemaphore
	reading                        sync.Mutex // held while an agent's requests are read

	mu        sync.Mutex
	runs      map[driver.ID]*run
	tasks     map[driver.ID]*task      // with Run 0
	queues    map[string]chan struct{} // for each allocation, closed once its latest request lets the next one run
	openPipes int                      // how many tasks have their pipes held open
	// refused are the tasks for which Open had no descriptors. They are asked for again until their release.
	refused map[driver.ID]bool
	agent   net.Conn      // the latest agent's connection
	busy    int           // connections and requests
	idle    chan struct{} // closed when nothing is left to do
}

// newServer makes this process the keeper of dir, or returns EWOULDBLOCK.
func newServer(dir string) (*server, net.Listener, error) {
	// The lock is held until this process has ended and each of its children has
	// executed its program, so the next keeper never finds a start that is half done.
	lock, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	if err := unix.Flock(lock, unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, nil, err
	}
	s := &server{
		dir: dir, cgroups: cgroup.Detect(), idle: make(chan struct{}),
		startWork: make(proctab.FileSemaphore, 1), execWork: make(proctab.FileSemaphore, 1), shortWork: make(proctab.FileSemaphore, 2),
		runs: map[driver.ID]*run{}, tasks: map[driver.ID]*task{}, queues: map[string]chan struct{}{}, refused: map[driver.ID]bool{},
	}
	if s.boot, err = proctab.BootID(); err != nil {
		return nil, nil, err
	}
	if s.children, err = startReaper(); err != nil {
		return nil, nil, err
	}
	held, err := os.ReadDir(s.recordPath(""))
	for _, entry := range held {
		switch path := s.recordPath(entry.Name()); filepath.Ext(path) {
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

// serve returns when the keeper has no tasks and nobody is connected.
func (s *server) serve(listener net.Listener, first net.Conn) {
	s.goBusy(func() { s.serveConn(first) })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				time.Sleep(50 * time.Millisecond) // no descriptors left
				continue
			}
			s.goBusy(func() { s.serveConn(conn) })
		}
	}()
	go s.exitWhenDirDeleted()
	<-s.idle
}

// exitWhenDirDeleted exits once the keeper's directory has been deleted, so that no agent
// can reach it again, and its last process has ended.
func (s *server) exitWhenDirDeleted() {
	for range time.Tick(10 * time.Second) {
		_, err := os.Stat(s.dir)
		if errors.Is(err, os.ErrNotExist) && len(s.runsWhere(func(r *run) bool { return !r.ended() })) == 0 {
			os.Exit(0)
		}
	}
}

// goBusy runs f on a goroutine, and keeps the keeper alive meanwhile. It does nothing if the keeper is already exiting.
func (s *server) goBusy(f func()) {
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

func (s *server) serveConn(conn net.Conn) {
	defer conn.Close()
	greeting, err := receive[hello](conn)
	if err != nil || send(conn, hello{Version: version, Revision: revision, PID: os.Getpid()}) != nil || greeting.Version != version {
		return
	}
	if greeting.Exec {
		s.serveExec(conn.(*net.UnixConn))
		return
	}
	// The previous agent's requests are queued or dropped before the new agent's are read,
	// so a run that the new agent cannot find will never start.
	s.mu.Lock()
	previous := s.agent
	s.agent = conn
	s.mu.Unlock()
	if previous != nil {
		previous.Close()
	}
	s.reading.Lock()
	defer s.reading.Unlock()

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	for in := bufio.NewReader(conn); ; {
		req, err := receive[request](in)
		if err != nil {
			return
		}
		await, yield := s.queue(req.ID.Alloc)
		s.goBusy(func() {
			await()
			res, err := s.handle(ctx, req, yield)
			yield()
			res.Seq, res.Error = req.Seq, toWireError(err)
			if send(conn, res) != nil {
				conn.Close()
			}
		})
	}
}

// queue orders the requests of an allocation. await blocks until the earlier ones have called their yield.
func (s *server) queue(alloc string) (await, yield func()) {
	mine := make(chan struct{})
	s.mu.Lock()
	defer s.mu.Unlock()
	ahead := s.queues[alloc]
	s.queues[alloc] = mine
	await = func() {
		if ahead != nil {
			<-ahead
		}
	}
	return await, sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if close(mine); s.queues[alloc] == mine {
			delete(s.queues, alloc)
		}
	})
}

// handle carries out a request. It calls yield before it waits for a process, so that later requests can run.
func (s *server) handle(ctx context.Context, req request, yield func()) (res response, err error) {
	switch req.Op {
	case opStart:
		if req.Process == nil || req.ID.Alloc == "" {
			return res, errors.New("the request names no process")
		}
		res.PID, err = s.start(req.ID, *req.Process)
	case opCheck:
		err = s.dryRun(req.ID, req.Process)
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
		return res, unknownRunError(req.Op)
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
		if res.PID = r.Main.PID; !r.ended() {
			res.Init = r.Init.PID
		}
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

func (s *server) allocs() []messages.AllocID {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := map[messages.AllocID]bool{}
	for id := range s.runs {
		found[messages.AllocID(id.Alloc)] = true
	}
	for id := range s.tasks {
		found[messages.AllocID(id.Alloc)] = true
	}
	return slices.Sorted(maps.Keys(found))
}
