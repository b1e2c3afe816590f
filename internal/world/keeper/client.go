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
	// maxLosses is how many keepers may die under one call before it gives up.
	maxLosses = 4
)

var (
	errClosed = errors.New("the node is closed")
	errLost   = errors.New("the connection to the keeper was lost")
	errIdle   = errors.New("no keeper is needed")
	errHangUp = errors.New("the keeper did not answer")
)

// Client is an agent's connection to its keeper. It starts a keeper on first need,
// and another whenever that one dies. It is safe for concurrent use.
type Client struct {
	dir    string
	log    zerolog.Logger
	life   context.Context
	close  context.CancelFunc
	tasks  sync.WaitGroup
	warmed atomic.Bool

	turn chan struct{} // held to use link
	link *link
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

// call starts no keeper merely to hear that it holds nothing.
func (c *Client) call(ctx context.Context, req request) (response, error) {
	for losses := 0; ; {
		l, err := c.connect(ctx, req.Op == opStart || req.Op == opOpen || req.Op == opCheck || req.Op == opRoom)
		if errors.Is(err, errIdle) {
			return response{}, nothingHeld(req.Op)
		} else if err != nil {
			return response{}, err
		}
		res, err := l.call(ctx, req)
		if !errors.Is(err, errLost) {
			return res, err
		}
		if time.Since(l.since) < time.Second {
			losses++
		}
		if losses > maxLosses {
			return res, driver.NodeTrouble(err)
		}
	}
}

// unanswered is the outcome of a call whose context has ended. It wraps that error without quoting it.
func unanswered(ctx context.Context) error {
	return driver.NodeTrouble(fmt.Errorf("%w in time%.0w", errHangUp, ctx.Err()))
}

// nothingHeld is the outcome of an operation on a run that does not exist.
func nothingHeld(o op) error {
	switch o {
	case opInspect, opWait, opSignal, opUsage, opExec:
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
	if c.link != nil && !c.link.isLost() {
		return c.link, nil
	}
	ctx, cancel := context.WithTimeout(ctx, connectTime)
	defer cancel()
	defer context.AfterFunc(c.life, cancel)()
	for pause := time.Millisecond; ; pause *= 2 {
		conn, pid, err := c.reach(ctx, needed)
		if err == nil {
			l := &link{conn: conn, pid: pid, since: time.Now(), lost: make(chan struct{}), frames: make(chan []byte), calls: map[uint64]chan response{}}
			c.link = l
			c.tasks.Go(l.write)
			c.tasks.Go(func() { l.read(); c.replace(l) })
			return l, nil
		}
		// A keeper hangs up when it is on its way out, or when another has the lock.
		if errors.Is(err, errHangUp) && sleep(ctx, pause) {
			continue
		}
		if errors.Is(err, errIdle) || errors.Is(err, driver.ErrFatal) {
			return nil, err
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

// replace brings a new keeper even if no call is waiting, because a task blocks
// once its pipes are full.
func (c *Client) replace(old *link) {
	if c.life.Err() == nil {
		c.log.Warn().Int("pid", old.pid).Msg("lost the keeper; tasks go on, and a new one takes over")
	}
	for pause := 50 * time.Millisecond; sleep(c.life, pause); pause = min(2*pause, 5*time.Second) {
		_, err := c.connect(c.life, false)
		if err == nil || errors.Is(err, errIdle) || c.life.Err() != nil {
			return
		}
		c.log.Warn().Err(err).Msg("cannot start a keeper; trying again")
	}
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
	since time.Time
	lost  chan struct{}
	// frames wait here, and not in a write, for a keeper that does not read. So their callers can leave.
	frames chan []byte

	mu    sync.Mutex
	seq   uint64
	calls map[uint64]chan response
}

func (l *link) isLost() bool {
	select {
	case <-l.lost:
		return true
	default:
		return false
	}
}

func (l *link) read() {
	defer close(l.lost)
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
		case <-l.lost:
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
		case <-l.lost:
			return response{}, errLost
		case <-ctx.Done():
			return response{}, unanswered(ctx)
		}
	}
}
