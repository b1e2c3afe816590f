package calls

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/sys/wait"
	"github.com/troupe/troupe/internal/world/nomad/rpc"
)

const (
	// maxValue limits a request, and each piece of input.
	maxValue = 1 << 20
	// heartbeat is how often an open stream gets an empty frame. A server notices that the
	// caller of an exec has gone only when it has something to pass on.
	heartbeat = time.Second
)

// call is one stream from a server.
type call struct {
	*Server
	// ctx ends when the caller goes, a write fails, or the connection ends.
	ctx    context.Context
	cancel context.CancelFunc

	conn       *limitedConn
	stream     *rpc.Stream
	background sync.WaitGroup
	writing    chan struct{} // holds a token during a send

	deadlines sync.Mutex
	ended     bool // the deadlines have passed for good
}

// limitedConn fails once it has given a number of bytes.
type limitedConn struct {
	net.Conn
	left int
}

func (l *limitedConn) Read(p []byte) (int, error) {
	if l.left <= 0 {
		return 0, fmt.Errorf("it is larger than the limit of %d MiB", maxValue>>20)
	}
	n, err := l.Conn.Read(p[:min(len(p), l.left)])
	l.left -= n
	return n, err
}

func newCall(ctx context.Context, s *Server, conn net.Conn) *call {
	c := &call{Server: s, conn: &limitedConn{conn, maxValue}, writing: make(chan struct{}, 1)}
	c.stream = rpc.NewStream(c.conn)
	c.ctx, c.cancel = context.WithCancel(ctx)
	c.setDeadline(conn.SetReadDeadline, time.Now().Add(callTimeout))
	context.AfterFunc(c.ctx, func() {
		c.deadlines.Lock()
		defer c.deadlines.Unlock()
		c.ended = true
		_ = conn.SetDeadline(time.Now())
	})
	return c
}

// end returns once the call has no goroutine left.
func (c *call) end() {
	c.cancel()
	c.background.Wait()
}

func (c *call) setDeadline(set func(time.Time) error, at time.Time) {
	c.deadlines.Lock()
	defer c.deadlines.Unlock()
	if !c.ended {
		_ = set(at) // It fails only on a stream that has ended.
	}
}

func (c *call) receive(into any) error {
	c.conn.left = maxValue
	return c.stream.Receive(into)
}

// send is safe for concurrent use.
func (c *call) send(values ...any) error {
	c.writing <- struct{}{}
	defer func() { <-c.writing }()
	c.setDeadline(c.conn.SetWriteDeadline, time.Now().Add(stallTimeout))
	err := c.stream.Send(values...)
	if err != nil {
		c.cancel()
		c.conn.Close() // Nothing may follow a part of a value.
	}
	return err
}

// read runs the reader of what follows the request. The call ends with it.
func (c *call) read(reader func() error) {
	c.background.Go(func() {
		defer c.cancel()
		_ = c.recoverPanic(reader)
	})
}

// watchCaller ends a call that takes no input once its caller has gone.
func (c *call) watchCaller() {
	c.read(func() error {
		_, err := io.Copy(io.Discard, c.conn)
		return err
	})
}

// piece is one value of a streaming answer.
type piece struct {
	Error   *streamError
	Payload []byte
}

type streamError struct {
	Message string
	Code    int
}

func (c *call) sendJSON(value any) error {
	payload, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return c.send(piece{Payload: payload})
}

// keepAlive sends an empty frame at intervals, until it is stopped.
func (c *call) keepAlive() (stop func()) {
	return wait.Every(c.ctx, heartbeat, func() { _ = c.sendJSON(struct{}{}) }) // A failure ends the call.
}
