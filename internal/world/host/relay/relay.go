// Package relay connects each connection of a listener to a new one upstream, and
// copies the bytes unchanged.
package relay

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/troupe/troupe/internal/sys/wait"
)

// drainTimeout is how long one direction may go on after the other has broken.
// An answer that is already on its way arrives, and a stuck pair is freed.
const drainTimeout = 5 * time.Second

// Relay serves one listener.
type Relay struct {
	listener net.Listener
	dial     func(context.Context) (net.Conn, error)
	log      zerolog.Logger

	slots   chan struct{} // Holds a token for each open connection.
	stopped chan struct{} // closed once it accepts no more
	err     error         // why; nil after Close
	closing chan struct{}
	once    sync.Once
	force   context.CancelFunc
	forced  atomic.Int64
	running sync.WaitGroup
}

// Serve takes over listener and returns at once. Dial must honour its context.
// Pass plain TCP and unix connections, unwrapped, and Linux moves their bytes
// without copying them. Connections beyond maxConns wait their turn.
func Serve(listener net.Listener, dial func(context.Context) (net.Conn, error), maxConns int, log zerolog.Logger) *Relay {
	ctx, force := context.WithCancel(context.Background())
	r := &Relay{
		listener: listener,
		dial:     dial,
		log:      log,
		slots:    make(chan struct{}, maxConns),
		stopped:  make(chan struct{}),
		closing:  make(chan struct{}),
		force:    force,
	}
	r.running.Go(func() { r.accept(ctx) })
	return r
}

// Listening reports whether the relay still accepts connections.
func (r *Relay) Listening() bool { return !wait.Closed(r.stopped) }

// Wait returns once the relay accepts no more, with the listener's error, or nil after
// Close. Open connections outlive a failed listener, so Close is still needed.
func (r *Relay) Wait(ctx context.Context) error {
	if err := wait.For(ctx, r.stopped); err != nil {
		return err
	}
	return r.err
}

// Close stops accepting, gives open connections at most grace to finish, and
// closes the rest. It returns how many those were. Nothing is left running.
func (r *Relay) Close(grace time.Duration) (forced int) {
	r.once.Do(func() {
		close(r.closing)
		r.listener.Close()
	})
	defer r.force()
	defer time.AfterFunc(grace, r.force).Stop()
	r.running.Wait()
	return int(r.forced.Load())
}

func (r *Relay) accept(ctx context.Context) {
	defer close(r.stopped)
	for {
		client, err := r.listener.Accept()
		if err != nil {
			if !wait.Closed(r.closing) {
				r.listener.Close() // Refuse clients rather than leave them waiting.
				r.err = err
			}
			return
		}
		select {
		case r.slots <- struct{}{}:
		case <-r.closing:
			client.Close()
			return
		}
		r.running.Go(func() {
			r.relay(ctx, client)
			if ctx.Err() != nil {
				r.forced.Add(1)
			}
			<-r.slots
		})
	}
}

func (r *Relay) relay(ctx context.Context, client net.Conn) {
	defer client.Close()
	upstream, err := r.dial(ctx)
	if err != nil {
		if ctx.Err() == nil {
			r.log.Warn().Err(err).Msg("cannot reach the upstream; closing the client's connection")
		}
		return
	}
	defer upstream.Close()
	defer context.AfterFunc(ctx, func() {
		client.Close()
		upstream.Close()
	})()

	var request sync.WaitGroup
	request.Go(func() {
		r.forward(upstream, client)
		if isClosed(client) {
			_ = upstream.SetReadDeadline(time.Now()) // Nobody is left to read the response.
		}
	})
	r.forward(client, upstream)
	request.Wait()
}

// isClosed distinguishes a client that has closed from one that has only finished sending. A
// unix socket shows the difference by refusing even an empty write.
func isClosed(client net.Conn) bool {
	conn, ok := client.(*net.UnixConn)
	if !ok {
		return false
	}
	_, err := conn.Write(nil)
	return errors.Is(err, syscall.EPIPE)
}

// forward copies one direction and then half-closes it, leaving the other open.
func (r *Relay) forward(to, from net.Conn) {
	if _, err := io.Copy(to, from); err != nil {
		if !isDisconnect(err) {
			r.log.Warn().Err(err).Msg("a relayed connection broke")
		}
		// These fail only on a connection that is closed already.
		deadline := time.Now().Add(drainTimeout)
		_, _ = to.SetDeadline(deadline), from.SetDeadline(deadline)
	}
	if half, ok := to.(interface{ CloseWrite() error }); !ok || half.CloseWrite() != nil {
		_ = to.SetDeadline(time.Now().Add(drainTimeout)) // The peer cannot be told, so it may never end.
	}
}

// isDisconnect reports whether err means only that one side has gone away.
func isDisconnect(err error) bool {
	return slices.ContainsFunc([]error{
		net.ErrClosed, io.ErrClosedPipe, os.ErrDeadlineExceeded,
		syscall.ECONNRESET, syscall.EPIPE, syscall.ENOTCONN,
	}, func(target error) bool { return errors.Is(err, target) })
}
