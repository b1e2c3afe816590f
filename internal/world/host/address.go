package host

import (
	"context"

	"github.com/troupe/troupe/internal/sys/fingerprint"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Node describes the node with the latest address and attributes that were found. It must not be changed.
func (w *World) Node() *messages.Node { return w.node.Load() }

// SetMeta follows the actors, which own the changes to the node's meta.
func (w *World) SetMeta(changes messages.MetaChanges) {
	w.nodeMu.Lock()
	defer w.nodeMu.Unlock()
	w.node.Store(new(w.Node().WithMeta(changes)))
}

// watchAddress stores a new address before the actors learn of it, so that none of
// their later effects uses the old one.
func (w *World) watchAddress(ctx context.Context, known string) effect.AddressFound {
	var address string
	err := fingerprint.WatchAddress(ctx, func(found string) bool {
		w.nodeMu.Lock()
		defer w.nodeMu.Unlock()
		if address = found; address != w.Node().Address {
			w.node.Store(new(w.Node().WithAddress(address)))
		}
		return address != known
	})
	if err != nil {
		return effect.AddressFound{Fault: w.fault(err)}
	}
	return effect.AddressFound{Address: address}
}
