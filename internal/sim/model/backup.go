package model

import (
	"maps"

	"github.com/troupe/troupe/messages"
)

// Backup is a copy of the store. The zero value is a store that is missing.
type Backup struct{ records map[string][]byte }

// BackUp copies the store.
func (m *Machine) BackUp() Backup { return Backup{maps.Clone(m.store)} }

// RestoreBackup replaces the store. No agent may be running.
func (m *Machine) RestoreBackup(b Backup) {
	clear(m.store)
	maps.Copy(m.store, b.records)
}

// Inventory returns the allocations that have a directory, and the latest run noted in each task's.
func (m *Machine) Inventory() (dirs []messages.AllocID, runs map[messages.TaskRef]int) {
	runs = map[messages.TaskRef]int{}
	for _, id := range m.Allocs() {
		if a := m.allocs[id]; a.HasFiles {
			dirs = append(dirs, id)
			for name, dir := range a.Tasks {
				runs[messages.TaskRef{Alloc: id, Name: name}] = dir.latestRun
			}
		}
	}
	return dirs, runs
}
