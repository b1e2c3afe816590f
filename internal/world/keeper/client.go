package keeper

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/sock"
	"github.com/troupe/troupe/internal/sys/wait"
)

const (
	connectTimeout = 30 * time.Second
	checkTimeout   = 10 * time.Second
	startTimeout   = time.Minute
)

var (
	errClosed   = errors.New("the node is closed")
	errLost     = driver.NodeTrouble(errors.New("the connection to the keeper was lost"))
	errIdle     = errors.New("no keeper is needed")
	errTooOld   = errors.New("the keeper is too old to start this process")
	errNoAnswer = errors.New("the keeper did not answer")
)

// Client is an agent's connection to its keeper. A call that needs a keeper
// starts one if there is none. It is safe for concurrent use.
type Client struct {
	dir        string
	log        zerolog.Logger
	lifetime   context.Context
	close      context.CancelFunc
	goroutines sync.WaitGroup
	warmed     atomic.Bool
	died       chan struct{} // holds one notice for Watch

	connecting chan struct{} // a mutex for link and failing, which a context can stop waiting for
	link       *link
	failing    bool // the last attempt to connect failed, which has been logged

	nextMu sync.Mutex
	next   *Client // see successor
	last   bool    // it is known to have no successor on disk

	trails trails
	oom    oomWatcher
}

// NewClient returns a client for the keeper that owns dir, an absolute path.
// It touches nothing yet.
func NewClient(dir string, log zerolog.Logger) *Client {
	c := &Client{dir: dir, log: log, connecting: make(chan struct{}, 1), died: make(chan struct{}, 1)}
	c.lifetime, c.close = context.WithCancel(context.Background())
	return c
}

// Close disconnects. Tasks keep running, and a keeper without tasks exits.
func (c *Client) Close() {
	c.close()
	c.connecting <- struct{}{}
	if c.link != nil {
		c.link.conn.Close()
	}
	<-c.connecting
	c.goroutines.Wait()
	if next := c.successor(false); next != nil {
		next.Close()
	}
}

// Warm starts the keeper in the background, so that it is up when a task is ready
// for it. If that fails, the task's own call says why.
func (c *Client) Warm() {
	if c.warmed.CompareAndSwap(false, true) {
		go c.connect(c.lifetime, true) //nolint:errcheck // see above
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

// callOnce starts a keeper that would have no tasks only for a request that needs one.
func (c *Client) callOnce(ctx context.Context, req request) (response, error) {
	l, err := c.connect(ctx, req.Op == opStart || req.Op == opOpen || req.Op == opCheck || req.Op == opRoom)
	if errors.Is(err, errIdle) {
		return response{}, unknownRunError(req.Op)
	} else if err != nil {
		return response{}, err
	}
	if req.Op == opStart && l.keeper.Revision < req.Process.revision() {
		return response{}, errTooOld
	}
	return l.call(ctx, req)
}

// Watch starts a keeper if there are tasks to take over. It returns nil when that one, or a later one, has died.
func (c *Client) Watch(ctx context.Context) error {
	for _, each := range c.all() {
		if _, err := each.PID(ctx); err != nil {
			return err
		}
	}
	return wait.For(ctx, c.died)
}

// Idle reports whether the keeper that owns dir is known to have no task of any
// driver. It only reads the directory.
func Idle(dir string) bool {
	held, err := os.ReadDir(filepath.Join(dir, recordsDir))
	return len(held) == 0 && (err == nil || errors.Is(err, os.ErrNotExist))
}

// timeoutError is the error of a call whose context has ended. It wraps the context's error, and leaves out its text.
func timeoutError(ctx context.Context) error {
	return driver.NodeTrouble(fmt.Errorf("%w in time%.0w", errNoAnswer, ctx.Err()))
}

// unknownRunError is the result of an operation on a run that does not exist.
func unknownRunError(o op) error {
	switch o {
	case opInspect, opWait, opSignal, opExec:
		return driver.ErrNotFound
	default:
		return nil
	}
}

func (c *Client) connect(ctx context.Context, needed bool) (*link, error) {
	select {
	case c.connecting <- struct{}{}:
		defer func() { <-c.connecting }()
	case <-ctx.Done():
		return nil, timeoutError(ctx)
	}
	if c.lifetime.Err() != nil {
		return nil, driver.NodeTrouble(errClosed)
	}
	if c.link != nil && c.link.alive.Err() == nil {
		return c.link, nil
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	defer context.AfterFunc(c.lifetime, cancel)()
	for pause := time.Millisecond; ; pause *= 2 {
		conn, keeper, err := c.dialOrLaunch(ctx, needed)
		if err == nil {
			c.link, c.failing = c.newLink(conn, keeper), false
			return c.link, nil
		}
		// A keeper hangs up when it is exiting, or when an exiting one still has the lock. Wait for that to end.
		if errors.Is(err, errNoAnswer) && wait.Sleep(ctx, pause) == nil {
			continue
		}
		if errors.Is(err, errIdle) || errors.Is(err, driver.ErrFatal) {
			return nil, err
		}
		if !c.failing && !errors.Is(ctx.Err(), context.Canceled) {
			c.failing = true
			c.log.Warn().Err(err).Msg("cannot reach or start a keeper")
		}
		return nil, driver.NodeTrouble(fmt.Errorf("reach the keeper in %s: %w", c.dir, err))
	}
}

func (c *Client) dialOrLaunch(ctx context.Context, needed bool) (conn net.Conn, keeper hello, err error) {
	if conn, err = c.dial(ctx); driver.IsNodeTrouble(err) { // A keeper may be running all the same.
		return nil, keeper, err
	} else if err != nil {
		if !needed && Idle(c.dir) {
			return nil, keeper, errIdle
		}
		if conn, err = launch(c.dir); err != nil {
			return nil, keeper, err
		}
	}
	if keeper, err = handshake(ctx, conn, false); err != nil {
		conn.Close()
	}
	return conn, keeper, err
}

func (c *Client) dial(ctx context.Context) (net.Conn, error) {
	return sock.Dial(ctx, filepath.Join(c.dir, socketName))
}

func handshake(ctx context.Context, conn net.Conn, exec bool) (hello, error) {
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_ = send(conn, hello{Version: version, Exec: exec}) // A keeper that has exited may have sent its reason first.
	answer, err := receive[hello](conn)
	switch {
	case err != nil:
		return answer, errNoAnswer
	case answer.Error != "":
		return answer, errors.New(answer.Error)
	case answer.Version != version:
		return answer, fmt.Errorf("it speaks protocol %d and this program speaks %d; end process %d, which leaves the tasks running",
			answer.Version, version, answer.PID)
	}
	return answer, nil
}

// link is one connection, shared by all calls.
type link struct {
	conn   net.Conn
	keeper hello
	alive  context.Context // ends when the connection is lost
	// frames feeds the one goroutine that writes. If the keeper does not read, callers block here, where they can be cancelled.
	frames chan []byte

	seq   atomic.Uint64
	calls sync.Map // from a request's Seq to the chan response that awaits its answer
}

func (c *Client) newLink(conn net.Conn, keeper hello) *link {
	alive, lose := context.WithCancel(context.Background())
	l := &link{conn: conn, keeper: keeper, alive: alive, frames: make(chan []byte)}
	c.goroutines.Go(l.write)
	c.goroutines.Go(func() {
		l.read()
		if lose(); c.lifetime.Err() == nil {
			wait.Offer(c.died, struct{}{})
			c.log.Warn().Int("pid", keeper.PID).Msg("lost the keeper; tasks go on, and a new one takes over")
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
		if answer, ok := l.calls.LoadAndDelete(res.Seq); ok {
			answer.(chan response) <- res
		}
	}
}

func (l *link) write() {
	for frame := range wait.Until(l.alive.Done(), l.frames) {
		if _, err := l.conn.Write(frame); err != nil {
			l.conn.Close()
		}
	}
}

func (l *link) call(ctx context.Context, req request) (response, error) {
	answer := make(chan response, 1)
	req.Seq = l.seq.Add(1)
	l.calls.Store(req.Seq, answer)
	defer l.calls.Delete(req.Seq)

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
			return response{}, timeoutError(ctx)
		}
	}
}
