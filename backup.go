package troupe

import (
	"context"
	"io"

	"github.com/troupe/troupe/internal/live"
	"github.com/troupe/troupe/internal/state/backup"
)

// ErrNotBackup is the ErrInvalid of a file that does not even begin as a backup does.
var ErrNotBackup = backup.ErrForeign

// BackupOptions say what a backup holds besides the node's state.
type BackupOptions struct {
	// Data adds the sticky data of every replica. The files of a running task are copied one by
	// one while it may change them, so they are not of one moment.
	Data bool
}

// BackupInfo says what a backup holds, and what it leaves out.
type BackupInfo = backup.Manifest

// Backup writes a copy of the node as it is at one moment, for [Restore]: its jobs with their versions, sources and
// credentials, its variables, the tokens of its API, its signing keys and its past events. That is not
// encrypted, so guard it. A slow w holds up nothing else. After an error, what w has got is no backup.
// A joined node gives [ErrConflict], as its state is that of its servers.
func (n *Node) Backup(ctx context.Context, w io.Writer, options BackupOptions) (BackupInfo, error) {
	if n.live == nil {
		return BackupInfo{}, errSimulated
	}
	if err := n.usable(ctx); err != nil {
		return BackupInfo{}, err
	}
	return n.live.Backup(ctx, w, options.Data)
}

// BackupDir is [Node.Backup] for a data directory that no node has open. One that is open gives [ErrConflict].
func BackupDir(ctx context.Context, dataDir string, w io.Writer, options BackupOptions) (BackupInfo, error) {
	return live.BackupDir(ctx, dataDir, w, options.Data)
}

// VerifyBackup reads a backup to its end. One that is damaged, or is not one that this version reads, gives [ErrInvalid].
func VerifyBackup(r io.Reader) (BackupInfo, error) {
	info, err := backup.Verify(r)
	return info, live.RefusedBackup(err)
}

// Restore makes a new node of a backup, for [Open]. The node has an id of its own, and never touches a process,
// a service or a token of the one that was backed up. Allocations that were unfinished there count as
// stopped. Submitted jobs replace them, with the sticky data that the backup has; after [Node.Place] that is up to the caller.
//
// A directory that is neither missing nor empty gives [ErrConflict], and a backup that
// [VerifyBackup] refuses gives [ErrInvalid]. After any error the directory holds no node.
func Restore(ctx context.Context, dataDir string, r io.Reader) (BackupInfo, error) {
	if dataDir == "" {
		return BackupInfo{}, errorf(ErrInvalid, "name the data directory to restore into")
	}
	return live.Restore(ctx, dataDir, r)
}
