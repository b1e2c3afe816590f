package live

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	nodeactor "github.com/troupe/troupe/actors/node"

	"github.com/troupe/troupe/internal/engine/backend"
	"github.com/troupe/troupe/internal/engine/eventlog"
	"github.com/troupe/troupe/internal/state/backup"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/world/drivers"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// restoringFile is in a data directory from before the first thing that a restore writes until all is on disk.
const restoringFile = "restore-unfinished"

// restoredNames are all that a restore makes in a data directory, in the order in which a failed one removes them.
func restoredNames() []string {
	return slices.Concat([]string{storeFile, storeFile + ".new", tokenFile, tokensFile, eventlog.DirName, allocsDir}, drivers.Names(), []string{restoringFile})
}

// refuseHalfRestored needs the directory's lock.
func refuseHalfRestored(dir string) error {
	if _, err := os.Lstat(filepath.Join(dir, restoringFile)); err != nil {
		return nil //nolint:nilerr // Whoever uses the directory next reports any error that matters.
	}
	return backend.WithKind(backend.ErrConflict, fmt.Errorf("a restore into %s was interrupted, so it holds no node; run the restore again, or empty the directory", dir))
}

// checkEmpty accepts a directory that is missing, or has nothing but what an interrupted restore has left.
func checkEmpty(dir string) error {
	entries, err := os.ReadDir(dir)
	if allocdir.IgnoreNotExist(err) != nil {
		return err
	}
	has := func(name string) bool {
		return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == name })
	}
	for _, entry := range entries {
		if name := entry.Name(); name == "lost+found" || has(restoringFile) && slices.Contains(restoredNames(), name) {
			continue
		}
		what := fmt.Sprintf("is not empty, as it has %q", entry.Name())
		if has(storeFile) || has(nodeFile) {
			what = "holds a node"
		}
		return backend.WithKind(backend.ErrConflict, fmt.Errorf("the directory %s %s, and a restore overwrites nothing; name a new or empty one", dir, what))
	}
	return nil
}

// Restore makes a new node of a backup, in a directory that is missing or empty.
func Restore(ctx context.Context, dir string, from io.Reader) (m backup.Manifest, err error) {
	if err := checkEmpty(dir); err != nil { // before its modes are changed
		return m, err
	}
	archive, err := backup.NewReader(cancellable{ctx: ctx, from: from})
	if err != nil {
		return m, RefusedBackup(err)
	}
	_, err = os.Lstat(dir)
	existed := err == nil
	if dir, err = makeDataDir(dir); err != nil {
		return m, err
	}
	found, err := inspectStore(dir) // Its lock keeps nodes and other restores out.
	if err != nil {
		return m, err
	}
	defer found.Close()
	if err := checkEmpty(dir); err != nil {
		return m, err
	}
	if err = removeRestored(dir); err == nil {
		err = unpackBackup(archive, dir, found)
	}
	if err == nil {
		return archive.Manifest, nil
	}
	if err = errors.Join(RefusedBackup(err), removeRestored(dir)); !existed {
		_ = os.Remove(dir) // An empty one does no harm.
	}
	return m, err
}

// RefusedBackup gives its kind to an error that is the fault of a backup.
func RefusedBackup(err error) error {
	for _, reason := range []error{backup.ErrForeign, backup.ErrNewer, backup.ErrDamaged, allocdir.ErrSnapshot} {
		if errors.Is(err, reason) {
			return backend.WithKind(backend.ErrInvalid, fmt.Errorf("the backup cannot be used: %w", err))
		}
	}
	return err
}

func removeRestored(dir string) error {
	for _, name := range restoredNames() {
		if err := allocdir.RemoveAll(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}

func unpackBackup(archive *backup.Reader, dir string, found *store.Inspection) error {
	marker := filepath.Join(dir, restoringFile)
	if err := cmp.Or(os.WriteFile(marker, nil, 0o600), allocdir.SyncDir(dir)); err != nil {
		return err
	}
	top, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer top.Close()

	var state backup.State
	var contents nodeactor.Contents
	err = archive.Unpack(backup.Target{
		State: func(stored backup.State) (err error) {
			if state, contents, err = restoredState(stored); err != nil {
				return backup.Damaged("%v", err)
			}
			return nil
		},
		File: func(path string, content io.Reader) error {
			if !slices.Contains(backedUpFiles(), path) {
				return backup.Damaged("it has the unknown file %.200q", path)
			}
			return writeNew(filepath.Join(dir, path), content)
		},
		Data: func(id messages.AllocID, entries allocdir.Entries) error {
			if !slices.ContainsFunc(contents.Sticky, func(a nodeactor.StickyAlloc) bool { return a.ID == id }) {
				return backup.Damaged("it has data of the unknown allocation %.200q", id)
			}
			return allocdir.Dir(filepath.Join(dir, allocsDir)).Alloc(id).UnpackData(entries)
		},
	})
	if err != nil {
		return err
	}
	if err := cmp.Or(drivers.InheritNothing(dir), allocdir.SyncFilesystem(top)); err != nil {
		return err
	}
	if err := found.Create(state.HashKey, state.Entries); err != nil {
		return err
	}
	return cmp.Or(os.Remove(marker), allocdir.SyncDir(dir))
}

// restoredState returns what the new node's store holds. The hash key stays, as the jobs name their credentials by it.
func restoredState(stored backup.State) (state backup.State, contents nodeactor.Contents, err error) {
	var records []effect.Record
	for _, e := range stored.Entries {
		if e.Bucket == store.Records {
			records = append(records, effect.Record{Key: e.Key, Value: e.Value})
		} else if portable(e) {
			state.Entries = append(state.Entries, e)
		}
	}
	if records, err = nodeactor.Restored(records, messages.Time(time.Now().UnixNano())); err != nil {
		return state, contents, err
	}
	for _, r := range records {
		state.Entries = append(state.Entries, store.Write{Bucket: store.Records, Key: r.Key, Value: r.Value})
	}
	state.HashKey = stored.HashKey
	contents, err = nodeactor.Survey(records)
	return state, contents, err
}

func writeNew(path string, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return cmp.Or(err, file.Close())
}
