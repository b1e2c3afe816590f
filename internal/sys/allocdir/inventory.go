package allocdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/troupe/troupe/messages"
)

// List returns, in order, the allocations that have a directory. It skips directories
// that the agent did not create, such as lost+found.
func (d Dir) List() ([]messages.AllocID, error) {
	entries, err := os.ReadDir(string(d))
	var ids []messages.AllocID
	for _, entry := range entries {
		id := messages.AllocID(entry.Name())
		if !entry.IsDir() || strings.ContainsAny(entry.Name(), ".+~ ") { // No id has these, but the names of backup copies do.
			continue
		}
		if d.Alloc(id).madeByAgent() {
			ids = append(ids, id)
		}
	}
	return ids, IgnoreNotExist(err)
}

// madeByAgent looks for anything that the agent creates: the shared directory, a note, or
// a task's link to the shared directory. One is enough, as a task may have removed the rest.
func (a Alloc) madeByAgent() bool {
	if info, err := os.Lstat(a.SharedPath()); err == nil && info.IsDir() {
		return true
	}
	entries, _ := os.ReadDir(a.Path())
	return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		target, _ := os.Readlink(filepath.Join(a.Path(), entry.Name(), shared))
		return target == sharedLink || strings.HasPrefix(entry.Name(), ReservedPrefix)
	})
}

// RecordRun records the number of the task's latest run, so that a store restored from an older backup can be detected.
func (t Task) RecordRun(run int) error { return t.writeNote(runNote, run) }

// ClearRun durably undoes RecordRun.
func (t Task) ClearRun() error {
	if err := t.removeNote(runNote); err != nil {
		return err
	}
	return SyncDir(t.alloc.Path())
}

// Runs returns the latest recorded run of each task of the allocations.
func (d Dir) Runs(ids []messages.AllocID) map[messages.TaskRef]int {
	runs := map[messages.TaskRef]int{}
	for _, id := range ids {
		names, _ := d.Alloc(id).taskNames()
		for _, name := range names {
			runs[messages.TaskRef{Alloc: id, Name: name}] = d.Alloc(id).Task(name).readNote(runNote)
		}
	}
	return runs
}

// MoveTo moves a released allocation's directory into another directory of its file system.
func (a Alloc) MoveTo(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := os.Rename(a.Path(), filepath.Join(dir, a.id)); err != nil {
		return err
	}
	return errors.Join(SyncDir(dir), a.dir.Sync())
}

// Sync makes the removal of allocation directories durable.
func (d Dir) Sync() error { return IgnoreNotExist(SyncDir(string(d))) }
