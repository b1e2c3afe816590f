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

// List returns, in order, the allocations that have a directory. It passes over what
// the agent cannot have made, such as lost+found.
func (d Dir) List() ([]messages.AllocID, error) {
	entries, err := os.ReadDir(string(d))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var ids []messages.AllocID
	for _, entry := range entries {
		id := messages.AllocID(entry.Name())
		if !entry.IsDir() || strings.ContainsAny(entry.Name(), ".+~ ") { // No id has these, and the names of copies do.
			continue
		}
		if d.Alloc(id).madeByAgent() {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// madeByAgent looks for any of the agent's marks, as a task may have removed some: the
// shared directory, a note, or a task's link to the shared directory.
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

// RecordRun records that the task is given a run, so that a store which is older can be told by it.
func (t Task) RecordRun(run int) error { return t.writeNote(runNote, run) }

// ClearRun undoes RecordRun, through a power cut too.
func (t Task) ClearRun() error {
	if err := os.Remove(filepath.Join(t.alloc.Path(), t.noteName(runNote))); err != nil {
		return err
	}
	return SyncDir(t.alloc.Path())
}

// Runs returns the latest run that was noted for each task of the allocations.
func (d Dir) Runs(ids []messages.AllocID) map[messages.TaskRef]int {
	runs := map[messages.TaskRef]int{}
	for _, id := range ids {
		top, err := d.Alloc(id).open()
		if err != nil {
			continue
		}
		names, _ := taskNames(top)
		for _, name := range names {
			runs[messages.TaskRef{Alloc: id, Name: name}] = d.Alloc(id).Task(name).readNote(top, runNote)
		}
		top.Close()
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

// Sync keeps a power cut from bringing back the directories that have been removed.
func (d Dir) Sync() error { return unlessMissing(SyncDir(string(d))) }
