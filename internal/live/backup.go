package live

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	nodeactor "github.com/troupe/troupe/actors/node"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/engine/backend"
	"github.com/troupe/troupe/internal/engine/eventlog"
	"github.com/troupe/troupe/internal/engine/journal"
	"github.com/troupe/troupe/internal/state/backup"
	"github.com/troupe/troupe/internal/state/store"
	"github.com/troupe/troupe/internal/sys/allocdir"
	"github.com/troupe/troupe/internal/version"
	"github.com/troupe/troupe/internal/world/drivers"
	"github.com/troupe/troupe/internal/world/keeper"
	"github.com/troupe/troupe/internal/world/tokens"
	"github.com/troupe/troupe/internal/world/vault"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/command"
	"github.com/troupe/troupe/messages/effect"
)

// These are the daemon's.
const tokenFile, tokensFile = "token", "tokens.json"

// backedUpFiles are the files that a backup holds as they are, by their paths in the data directory.
func backedUpFiles() []string { return []string{tokenFile, tokensFile, eventlog.Path} }

// KnownToBackup reports whether it has been decided if a backup holds a name in the data directory.
func KnownToBackup(name string) bool {
	held := []string{
		storeFile,        // without the tasks' tokens and leases
		allocsDir,        // its sticky data, on request
		tokenFile,        //
		tokensFile,       //
		eventlog.DirName, // without the record that lets a reader resume
	}
	leftOut := append(drivers.Names(), // what the drivers have on this machine
		nodeFile, clusterFile, // the node's identity
		keeper.DirName, hostDir, // its processes and networks
		journal.DirName,           // It replays only this node.
		setAsideDir, "lost+found", // No job uses them.
		"agent.sock", "sessions.json", // the daemon's, and its browsers'
	)
	name = strings.TrimSuffix(name, ".new") // It is being replaced.
	return slices.Contains(held, name) || slices.Contains(leftOut, name) || strings.HasPrefix(name, backup.SpoolPrefix)
}

// portable reports whether an entry of the store belongs in a backup. The tasks' tokens and
// leases stay with their node: another would renew and revoke them.
func portable(e store.Write) bool {
	if e.Bucket == store.Secrets {
		return !tokens.IsKey(e.Key) && !vault.IsKey(e.Key)
	}
	return e.Bucket != store.Records || nodeactor.Portable(e.Key)
}

const (
	// maxBackups is how many backups a node writes at once. Each has a copy of the state on disk.
	maxBackups = 4
	// maxUnknown bounds the list of files that a manifest says are left out.
	maxUnknown = 20
)

var errJoinedBackup = backend.WithKind(backend.ErrConflict, errors.New("a client of a Nomad cluster has nothing to back up: its jobs and variables are on the servers, "+
	"which place its work on another node if it is lost; use nomad operator snapshot save"))

// Backup writes a backup of the running node.
func (n *Node) Backup(ctx context.Context, to io.Writer, withData bool) (backup.Manifest, error) {
	if n.cluster != nil {
		return backup.Manifest{}, errJoinedBackup
	}
	defer n.backups.Add(-1)
	if n.backups.Add(1) > maxBackups {
		return backup.Manifest{}, backend.WithKind(backend.ErrConflict, fmt.Errorf("%d backups are being written already; try again when one has ended", maxBackups))
	}
	// Work that has just been shown as finished may not be on disk yet. A disk that takes no writes still has all that was acknowledged.
	flushing, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	_, _ = n.loop.Call(flushing, command.Flush{}, nil)
	return writeBackup(ctx, to, n.config.DataDir, n.store, withData, n.heirs)
}

// heirs lists the later allocations of a replica that take over its sticky data, the oldest first.
func (n *Node) heirs(of nodeactor.StickyAlloc) (ids []messages.AllocID) {
	for _, a := range n.view.Allocs(of.Job, "") {
		s := &a.Status
		sameReplica := s.Group == of.Group && s.Index == of.Index && s.CreatedAt >= of.CreatedAt
		if s.Inherits == of.ID || s.Inherits != "" && sameReplica {
			ids = append(ids, s.ID)
		}
	}
	return ids
}

// BackupDir writes a backup of a data directory that no node has open, and keeps nodes out meanwhile.
func BackupDir(ctx context.Context, dir string, to io.Writer, withData bool) (backup.Manifest, error) {
	if _, err := os.Stat(filepath.Join(dir, storeFile)); err != nil {
		return backup.Manifest{}, backend.WithKind(backend.ErrInvalid, fmt.Errorf("%s is not the data directory of a node: %w", dir, err))
	}
	if HasJoined(dir) {
		return backup.Manifest{}, errJoinedBackup
	}
	found, err := inspectStore(dir)
	if err != nil {
		return backup.Manifest{}, err
	}
	defer found.Close()
	if err := refuseHalfRestored(dir); err != nil {
		return backup.Manifest{}, err
	}
	return writeBackup(ctx, to, dir, found, withData, func(nodeactor.StickyAlloc) []messages.AllocID { return nil })
}

func writeBackup(ctx context.Context, to io.Writer, dir string, from backup.Source, withData bool, heirs func(nodeactor.StickyAlloc) []messages.AllocID) (m backup.Manifest, err error) {
	// The files are measured first, so that no event tells of what the state lacks.
	files := map[string]*io.SectionReader{}
	for _, path := range backedUpFiles() {
		file, err := os.Open(filepath.Join(dir, path))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return m, err
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil {
			return m, err
		}
		files[path] = io.NewSectionReader(file, 0, info.Size())
	}
	spool, contents, err := spoolState(dir, from)
	if driver.IsNodeTrouble(err) { // A disk that is full or failing is a reason to want a backup.
		spool, contents, err = spoolState(os.TempDir(), from)
	}
	if err != nil {
		return m, fmt.Errorf("copy the node's state: %w", err)
	}
	defer spool.Close()

	m = backup.Manifest{
		Version: version.String(), CreatedAt: time.Now().UTC().Truncate(time.Second), NodeID: spool.Identity.NodeID,
		Jobs: contents.Jobs, Sticky: len(contents.Sticky), Data: withData, HostVolumes: contents.HostVolumes,
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return m, err
	}
	for _, entry := range entries {
		if !KnownToBackup(entry.Name()) && len(m.Unknown) < maxUnknown {
			m.Unknown = append(m.Unknown, entry.Name())
		}
	}
	err = backup.Write(cancellable{ctx: ctx, to: to}, &m, spool, func(w *backup.Writer) error {
		for _, path := range slices.Sorted(maps.Keys(files)) {
			if err := w.AddFile(path, files[path]); err != nil {
				return fmt.Errorf("copy %s: %w", path, err)
			}
		}
		if !withData {
			return nil
		}
		for _, a := range contents.Sticky {
			if err := w.AddData(allocdir.Dir(filepath.Join(dir, allocsDir)), a.ID, func() []messages.AllocID { return heirs(a) }); err != nil {
				return fmt.Errorf("copy the sticky data of job %s, %s[%d]: %w", a.Job, a.Group, a.Index, err)
			}
		}
		return nil
	})
	return m, err
}

func spoolState(dir string, from backup.Source) (spool *backup.Spool, contents nodeactor.Contents, err error) {
	var records []effect.Record
	spool, err = backup.NewSpool(dir, from, func(e store.Write) bool {
		if e.Bucket == store.Records {
			records = append(records, effect.Record{Key: e.Key, Value: bytes.Clone(e.Value)})
		}
		return portable(e)
	})
	if err != nil {
		return nil, contents, err
	}
	if contents, err = nodeactor.Survey(records); err != nil {
		spool.Close()
	}
	return spool, contents, err
}

// cancellable fails the next read or write once its context has ended.
type cancellable struct {
	ctx  context.Context
	from io.Reader
	to   io.Writer
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := context.Cause(c.ctx); err != nil {
		return 0, err
	}
	return c.from.Read(p)
}

func (c cancellable) Write(p []byte) (int, error) {
	if err := context.Cause(c.ctx); err != nil {
		return 0, err
	}
	return c.to.Write(p)
}
