package model

import (
	"fmt"
	"maps"
	"strings"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Restore puts another machine with another address in this one's place, which has only a store and the
// sticky data of some allocations. What the servers hold for the old node is no longer in the model's sight.
func (m *Machine) Restore(store []effect.Record, withData []messages.AllocID) {
	old := m.allocs
	m.allocs = map[messages.AllocID]*Alloc{}
	for _, id := range withData {
		if was := old[id]; was != nil && was.HasFiles {
			a := m.ensure(id)
			a.HasFiles, a.Data = true, was.Data
			for name, dir := range was.Tasks {
				maps.Copy(a.dir(name).Files, dir.Files)
				maps.DeleteFunc(a.dir(name).Files, func(path string, _ *File) bool { return !strings.HasPrefix(path, "local/") })
			}
		}
	}
	clear(m.store)
	for _, r := range store {
		m.store[r.Key] = r.Value
	}
	clear(m.images)
	clear(m.answers)
	clear(m.queries)
	clear(m.Consul.Services)
	clear(m.Consul.Identities)
	clear(m.Vault.Tokens)
	clear(m.Vault.Lost)
	number := m.next()
	m.Node.ID = fmt.Sprintf("51d00000-0000-4000-8000-%012d", number)
	m.SetAddress(fmt.Sprintf("127.1.%d.%d", number/250%250, 1+number%250), false)
}
