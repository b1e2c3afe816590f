package live

import (
	"context"
	"maps"
	"net/netip"
	"sync"

	"github.com/troupe/troupe/internal/engine/backend"
	"github.com/troupe/troupe/internal/sys/fingerprint"
	"github.com/troupe/troupe/internal/world/host"
	"github.com/troupe/troupe/messages/command"
)

// Fingerprint hands what it has read to the actors too, so that the next placement is judged by the same facts.
func (n *Node) Fingerprint(ctx context.Context) backend.Fingerprint {
	found := backend.Fingerprint{Unhealthy: map[string]string{}}
	sources := []string{"consul", "vault"}
	for name, d := range n.drivers {
		if err := host.Unavailable(d); err != nil {
			found.Unhealthy["driver."+name] = err.Error()
		} else {
			sources = append(sources, "driver."+name)
		}
	}
	var asking sync.WaitGroup
	errs := make([]error, len(sources))
	for i := range sources {
		asking.Go(func() { errs[i] = n.host.ReadAttributes(ctx, sources[i:i+1]) })
	}
	asking.Wait()
	for i, err := range errs {
		if err != nil {
			found.Unhealthy[sources[i]] = n.secrets.Redact(err.Error())
		}
	}
	found.Info = *n.host.Node()
	_, _ = n.loop.Call(ctx, command.SetReported{Reported: found.Info.Reported}, nil) // The node actor asks again when a job needs them.

	found.Info.Attributes = maps.Clone(found.Info.Attributes)
	maps.Copy(found.Info.Attributes, fingerprint.Storage(n.config.DataDir))
	address, _ := netip.ParseAddr(found.Info.Address)
	found.Interface = fingerprint.Interface(address)
	return found
}
