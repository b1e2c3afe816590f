package host

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/sys/sock"
	"github.com/troupe/troupe/internal/world/host/relay"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// maxSocketConns bounds the connections that one socket relays at once.
const maxSocketConns = 256

var errNotListening = errors.New("the socket is not listening")

type socket struct {
	relay *relay.Relay
	// previous is a listener that failed, whose connections may still be open.
	previous *socket
}

func socketName(kind effect.SocketKind) string { return "tmp/" + string(kind) }

func (w *World) socket(ref effect.SocketRef) *socket {
	w.mu.Lock()
	defer w.mu.Unlock()
	if state := w.allocs[ref.Alloc]; state != nil {
		return state.sockets[ref.Kind]
	}
	return nil
}

func (w *World) openSocket(ctx context.Context, ref effect.SocketRef) effect.Fault {
	previous := w.socket(ref)
	if previous != nil && previous.relay.Listening() {
		return effect.Fault{}
	}
	dial, fault := w.config.ConsulDialer(ctx, ref.Kind)
	if !fault.OK() {
		return fault
	}
	return w.fault(w.listen(ref, dial, previous))
}

func (w *World) listen(ref effect.SocketRef, dial func(context.Context) (net.Conn, error), previous *socket) error {
	shared, err := w.dirs.Alloc(ref.Alloc).OpenShared()
	if err != nil {
		return err
	}
	defer shared.Close()
	listener, err := sock.ListenIn(shared, socketName(ref.Kind), 0o777)
	if err != nil {
		return err
	}
	log := w.config.Logger.With().Str("alloc", ref.Alloc.Short()).Str("socket", string(ref.Kind)).Logger()
	s := &socket{relay: relay.Serve(listener, dial, maxSocketConns, log), previous: previous}
	w.update(ref.Alloc, func(state *allocState) { state.sockets[ref.Kind] = s })
	return nil
}

func (w *World) watchSocket(ctx context.Context, ref effect.SocketRef) error {
	s := w.socket(ref)
	if s == nil {
		return errNotListening
	}
	if err := s.relay.Wait(ctx); err != nil {
		return fmt.Errorf("%w: %w", errNotListening, err)
	}
	return errNotListening
}

func (w *World) closeSocket(ref effect.SocketRef, grace time.Duration) (cut int, err error) {
	var s *socket
	w.mu.Lock()
	if state := w.allocs[ref.Alloc]; state != nil {
		s = state.sockets[ref.Kind]
		delete(state.sockets, ref.Kind)
	}
	w.mu.Unlock()
	if s == nil {
		return 0, w.unlinkSocket(ref.Alloc, ref.Kind)
	}
	return s.close(grace), nil
}

func (s *socket) close(grace time.Duration) (cut int) {
	for deadline := time.Now().Add(grace); s != nil; s = s.previous {
		cut += s.relay.Close(max(time.Until(deadline), 0))
	}
	return cut
}

// closeSockets closes the sockets at once. The state must have been removed from World.allocs.
func (state *allocState) closeSockets() {
	for _, s := range state.sockets {
		s.close(0)
	}
}

// unlinkSocket removes the file that an earlier agent left.
func (w *World) unlinkSocket(id messages.AllocID, kind effect.SocketKind) error {
	shared, err := w.dirs.Alloc(id).OpenShared()
	if err != nil {
		return allocdir.IgnoreNotExist(err)
	}
	defer shared.Close()
	if info, err := shared.Lstat(socketName(kind)); err != nil || info.Mode().Type() != os.ModeSocket {
		return nil
	}
	return allocdir.IgnoreNotExist(shared.Remove(socketName(kind)))
}
