package host

import (
	"context"
	"maps"

	"github.com/troupe/troupe/internal/fingerprint"
	"github.com/troupe/troupe/messages"
)

// Node describes the node with the latest address that was found. It must not be changed.
func (w *World) Node() *messages.Node { return w.node.Load() }

// watchAddress takes a new address on before the actors hear of it, so that no effect
// which they then ask for is carried out with the old one.
func (w *World) watchAddress(ctx context.Context, known string) messages.AddressFound {
	var address string
	err := fingerprint.WatchAddress(ctx, func(found string) bool {
		if address = found; address != w.Node().Address {
			node := w.config.Node
			node.Address, node.Attributes = address, map[string]string{}
			maps.Copy(node.Attributes, w.config.Node.Attributes)
			node.Attributes[messages.AddressAttribute] = address
			w.node.Store(&node)
		}
		return address != known
	})
	if err != nil {
		return messages.AddressFound{Fault: w.fault(err)}
	}
	return messages.AddressFound{Address: address}
}
