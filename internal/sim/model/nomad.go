package model

import (
	"maps"
	"slices"
	"strings"

	"github.com/troupe/troupe/messages"
)

// SyncNomad is one sync of a Nomad client that shares the Consul agent. It removes
// the services that it takes for its own leftovers, and returns their ids.
func (m *Machine) SyncNomad() (removed []string) {
	for _, id := range slices.Sorted(maps.Keys(m.Consul.Services)) {
		if strings.HasPrefix(id, messages.NomadServicePrefix) {
			delete(m.Consul.Services, id)
			m.catalogChanged()
			removed = append(removed, id)
		}
	}
	return removed
}
