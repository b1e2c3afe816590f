package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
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

func socketName(kind effect.SocketKind) string { return "tmp/" + string(kind) }

// latestRelay returns the relay of a socket's latest listener, or nil.
func (w *World) latestRelay(ref effect.SocketRef) (latest *relay.Relay) {
	w.ifKnown(ref.Alloc, func(state *allocState) {
		if relays := state.sockets[ref.Kind]; len(relays) > 0 {
			latest = relays[0]
		}
	})
	return latest
}

func (w *World) openSocket(ctx context.Context, ref effect.SocketRef) effect.Fault {
	if r := w.latestRelay(ref); r != nil && r.Listening() {
		return effect.Fault{}
	}
	dial, fault := w.config.ConsulDialer(ctx, ref.Kind)
	if !fault.OK() {
		return fault
	}
	shared, err := w.dirs.Alloc(ref.Alloc).OpenShared()
	if err != nil {
		return w.fault(err)
	}
	defer shared.Close()
	listener, err := sock.ListenIn(shared, socketName(ref.Kind), 0o777)
	if err != nil {
		return w.fault(err)
	}
	log := w.config.Logger.With().Str("alloc", ref.Alloc.Short()).Str("socket", string(ref.Kind)).Logger()
	r := relay.Serve(listener, dial, maxSocketConns, log)
	w.update(ref.Alloc, func(state *allocState) { state.sockets[ref.Kind] = slices.Insert(state.sockets[ref.Kind], 0, r) })
	return effect.Fault{}
}

func (w *World) watchSocket(ctx context.Context, ref effect.SocketRef) error {
	if r := w.latestRelay(ref); r != nil {
		if err := r.Wait(ctx); err != nil {
			return fmt.Errorf("%w: %w", errNotListening, err)
		}
	}
	return errNotListening
}

func (w *World) closeSocket(ref effect.SocketRef, grace time.Duration) (cut int, err error) {
	var relays []*relay.Relay
	w.ifKnown(ref.Alloc, func(state *allocState) {
		relays = state.sockets[ref.Kind]
		delete(state.sockets, ref.Kind)
	})
	if len(relays) == 0 {
		return 0, w.unlinkSocket(ref.Alloc, ref.Kind)
	}
	return closeRelays(relays, grace), nil
}

func closeRelays(relays []*relay.Relay, grace time.Duration) (cut int) {
	deadline := time.Now().Add(grace)
	for _, r := range relays {
		cut += r.Close(time.Until(deadline))
	}
	return cut
}

// closeSockets closes the sockets at once. The state must have been removed from World.allocs.
func (state *allocState) closeSockets() {
	for _, relays := range state.sockets {
		closeRelays(relays, 0)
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
