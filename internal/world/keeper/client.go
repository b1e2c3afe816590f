package keeper

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/sock"
)

const (
	connectTime  = 30 * time.Second
	checkTime    = 10 * time.Second
	startTimeout = time.Minute
)

var (
	errClosed = errors.New("the node is closed")
	errLost   = driver.NodeTrouble(errors.New("the connection to the keeper was lost"))
	errIdle   = errors.New("no keeper is needed")
	errHangUp = errors.New("the keeper did not answer")
)

// Client is an agent's connection to its keeper. A call that needs a keeper
// starts one if there is none. It is safe for concurrent use.
type Client struct {
	dir    string
	log    zerolog.Logger
	life   context.Context
	close  context.CancelFunc
	tasks  sync.WaitGroup
	warmed atomic.Bool

	turn    chan struct{} // held to use link
	link    *link
	failing bool // the last attempt to connect failed, which has been logged
}

// NewClient returns a client for the keeper that owns dir, an absolute path.
// It touches nothing yet.
func NewClient(dir string, log zerolog.Logger) *Client {
	c := &Client{dir: dir, log: log, turn: make(chan struct{}, 1)}
	c.life, c.close = context.WithCancel(context.Background())
	return c
}

// Close disconnects. Tasks go on, and a keeper that holds nothing exits.
func (c *Client) Close() {
	c.close()
	c.turn <- struct{}{}
	if c.link != nil {
		c.link.conn.Close()
	}
	<-c.turn
	c.tasks.Wait()
}

// Warm starts the keeper in the background, so that it is up when a task is ready
// for it. If that fails, the task's own call says why.
func (c *Client) Warm() {
	if c.warmed.CompareAndSwap(false, true) {
		go c.connect(c.life, true) //nolint:errcheck // see above
	}
}

// call makes one request. A connection may turn out to lead to a keeper that has died, so
// the request is then sent on a new one. If that is lost too, the caller decides what to do.
func (c *Client) call(ctx context.Context, req request) (response, error) {
	res, err := c.callOnce(ctx, req)
	if errors.Is(err, errLost) {
		return c.callOnce(ctx, req)
	}
	return res, err
}

// callOnce starts no keeper merely to hear that it holds nothing.
func (c *Client) callOnce(ctx context.Context, req request) (response, error) {
	l, err := c.connect(ctx, req.Op == opStart || req.Op == opOpen || req.Op == opCheck || req.Op == opRoom)
	if errors.Is(err, errIdle) {
		return response{}, nothingHeld(req.Op)
	} else if err != nil {
		return response{}, err
	}
	return l.call(ctx, req)
}

// WhileAlive calls wait with a context that also ends when the keeper dies, which is then the
// error. It first starts a keeper if there are tasks to take over.
func (c *Client) WhileAlive(ctx context.Context, wait func(context.Context) error) error {
	l, err := c.connect(ctx, false)
	if errors.Is(err, errIdle) {
		return wait(ctx)
	} else if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.alive, cancel)()
	if err = wait(ctx); err != nil && l.alive.Err() != nil {
		return errLost
	}
	return err
}

// unanswered is the outcome of a call whose context has ended. It wraps that error without quoting it.
func unanswered(ctx context.Context) error {
	return driver.NodeTrouble(fmt.Errorf("%w in time%.0w", errHangUp, ctx.Err()))
}

// nothingHeld is the outcome of an operation on a run that does not exist.
func nothingHeld(o op) error {
	switch o {
	case opInspect, opWait, opSignal, opExec:
		return driver.ErrNotFound
	default:
		return nil
	}
}

func (c *Client) connect(ctx context.Context, needed bool) (*link, error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return nil, unanswered(ctx)
	}
	if c.life.Err() != nil {
		return nil, driver.NodeTrouble(errClosed)
	}
	if c.link != nil && c.link.alive.Err() == nil {
		return c.link, nil
	}
	ctx, cancel := context.WithTimeout(ctx, connectTime)
	defer cancel()
	defer context.AfterFunc(c.life, cancel)()
	for pause := time.Millisecond; ; pause *= 2 {
		conn, pid, err := c.reach(ctx, needed)
		if err == nil {
			c.link, c.failing = c.newLink(conn, pid), false
			return c.link, nil
		}
		// A keeper hangs up when it is on its way out, or when another has the lock.
		if errors.Is(err, errHangUp) && sleep(ctx, pause) {
			continue
		}
		if errors.Is(err, errIdle) || errors.Is(err, driver.ErrFatal) {
			return nil, err
		}
		if !c.failing && c.life.Err() == nil {
			c.failing = true
			c.log.Warn().Err(err).Msg("cannot reach or start a keeper")
		}
		return nil, driver.NodeTrouble(fmt.Errorf("reach the keeper in %s: %w", c.dir, err))
	}
}

func (c *Client) reach(ctx context.Context, needed bool) (conn net.Conn, pid int, err error) {
	if conn, err = c.dial(ctx); driver.IsNodeTrouble(err) { // That does not say that there is none.
		return nil, 0, err
	} else if err != nil {
		if !needed && Idle(c.dir) {
			return nil, 0, errIdle
		}
		if conn, err = launch(c.dir); err != nil {
			return nil, 0, err
		}
	}
	if pid, err = greet(ctx, conn, false); err != nil {
		conn.Close()
	}
	return conn, pid, err
}

func (c *Client) dial(ctx context.Context) (net.Conn, error) {
	return sock.Dial(ctx, filepath.Join(c.dir, socketName))
}

func greet(ctx context.Context, conn net.Conn, exec bool) (pid int, err error) {
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_ = send(conn, hello{Version: version, Exec: exec}) // A keeper that has left may have said why.
	answer, err := receive[hello](conn)
	switch {
	case err != nil:
		return 0, errHangUp
	case answer.Error != "":
		return 0, errors.New(answer.Error)
	case answer.Version != version:
		return 0, fmt.Errorf("it speaks protocol %d and this program speaks %d; end process %d, which leaves the tasks running",
			answer.Version, version, answer.PID)
	}
	return answer.PID, nil
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// link is one connection, shared by all calls.
type link struct {
	conn  net.Conn
	pid   int
	alive context.Context // ends when the connection is lost
	// frames wait here, and not in a write, for a keeper that does not read. So their callers can leave.
	frames chan []byte

	mu    sync.Mutex
	seq   uint64
	calls map[uint64]chan response
}

func (c *Client) newLink(conn net.Conn, pid int) *link {
	alive, lose := context.WithCancel(context.Background())
	l := &link{conn: conn, pid: pid, alive: alive, frames: make(chan []byte), calls: map[uint64]chan response{}}
	c.tasks.Go(l.write)
	c.tasks.Go(func() {
		defer lose()
		if l.read(); c.life.Err() == nil {
			c.log.Warn().Int("pid", pid).Msg("lost the keeper; tasks go on, and a new one takes over")
		}
	})
	return l
}

func (l *link) read() {
	defer l.conn.Close()
	for in := bufio.NewReader(l.conn); ; {
		res, err := receive[response](in)
		if err != nil {
			return
		}
		if answer := l.forget(res.Seq); answer != nil {
			answer <- res
		}
	}
}

func (l *link) write() {
	for {
		select {
		case frame := <-l.frames:
			if _, err := l.conn.Write(frame); err != nil {
				l.conn.Close()
			}
		case <-l.alive.Done():
			return
		}
	}
}

func (l *link) forget(seq uint64) chan response {
	l.mu.Lock()
	defer l.mu.Unlock()
	answer := l.calls[seq]
	delete(l.calls, seq)
	return answer
}

func (l *link) call(ctx context.Context, req request) (response, error) {
	answer := make(chan response, 1)
	l.mu.Lock()
	l.seq++
	req.Seq, l.calls[l.seq] = l.seq, answer
	l.mu.Unlock()
	defer l.forget(req.Seq)

	data, err := encode(req)
	if err != nil {
		return response{}, driver.Fatal(err)
	}
	for frames := l.frames; ; frames = nil {
		select {
		case frames <- data:
		case res := <-answer:
			if res.Error != nil {
				return res, res.Error
			}
			return res, nil
		case <-l.alive.Done():
			return response{}, errLost
		case <-ctx.Done():
			return response{}, unanswered(ctx)
		}
	}
}
