package host

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"

	"github.com/troupe/troupe/internal/world/bridge"
)

// bridgeSource claims the CNI plugins that Nomad's servers demand for a bridge network, whose work Troupe
// does itself. It claims none while the bridge cannot be made, so that the servers place such groups elsewhere.
type bridgeSource struct {
	world  *World
	warned atomic.Bool
}

func (s *bridgeSource) Attributes(context.Context) (map[string]string, error) {
	attributes := map[string]string{}
	if bridge.Available() != nil {
		return attributes, nil //nolint:nilerr // such a machine has no bridge to offer
	}
	conflict := s.world.bridge.Check()
	if _, unknown := errors.AsType[syscall.Errno](conflict); unknown { // The last answer stands.
		return nil, conflict
	}
	if warned := s.warned.Swap(conflict != nil); conflict == nil {
		for _, plugin := range []string{"bridge", "firewall", "host-local", "loopback", "portmap"} {
			attributes[bridge.PluginAttribute+plugin] = "v1.0.0"
		}
	} else if !warned {
		s.world.config.Logger.Warn().Err(conflict).Msg("the servers will place no allocation in bridge mode on this node until this is put right")
	}
	return attributes, nil
}
