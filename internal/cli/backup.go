package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/agent/config"
	"github.com/troupe/troupe/internal/agent/explain"
	"github.com/troupe/troupe/internal/cli/client"
	"github.com/troupe/troupe/internal/cli/console"
	"github.com/troupe/troupe/internal/sys/allocdir"
)

func (a *app) backup() *cobra.Command {
	r := a.remote(&cobra.Command{
		Use:   "backup FILE",
		Short: "Save a copy of the node, from which restore makes another",
		Long: `The copy is of one moment, and holds the jobs with their versions and credentials, the
variables, the API's tokens, the signing keys and past events. It is not encrypted, and
gets mode 0600. Host volumes, Docker's volumes and logs are never in it.

FILE is replaced only by a whole backup, and only if it is a backup itself. With - the copy
goes to stdout. If the agent is stopped, its data directory is read instead.`,
		Example: "  runtime backup --data /srv/backups/node.backup\n  runtime backup - | ssh new-machine runtime restore -",
		Args:    argCount(1, 1),
	})
	var options troupe.BackupOptions
	r.command.Flags().BoolVar(&options.Data, "data", false, "add the sticky data, whose files are copied one by one while tasks may change them")
	return r.setAction(func(ctx context.Context, args []string) (err error) {
		var info troupe.BackupInfo
		report := r.out
		switch path := args[0]; {
		case path == "-" && r.out.Terminal:
			return usageError("a backup is not for a terminal; name a file, or redirect stdout")
		case path == "-":
			report = r.err
			info, err = r.copyBackup(ctx, r.out, options)
		default:
			ctx, release := interruptible(ctx)
			defer release()
			err = replaceBackup(path, func(to io.Writer) (err error) {
				info, err = r.copyBackup(ctx, to, options)
				return err
			})
		}
		if err != nil {
			return err
		}
		report.Linef(console.Plain, "Backed up %s.", backupContents(info))
		a.warnLeftOut(info, "add --data to have it")
		return nil
	})
}

// copyBackup asks the agent and checks what it sends, or else reads the directory of a stopped one.
func (r *remote) copyBackup(ctx context.Context, to io.Writer, options troupe.BackupOptions) (troupe.BackupInfo, error) {
	from, err := r.Backup(ctx, options)
	if errors.Is(err, client.ErrNoAgent) && r.Origin() == "" {
		if dir, dirErr := r.ownDataDir(r.dataDir); dirErr == nil {
			info, dirErr := troupe.BackupDir(ctx, dir, to, options)
			if dirErr == nil {
				r.err.Linef(console.Plain, "No agent runs on %s, so the directory itself was read.", dir)
			}
			if !errors.Is(dirErr, troupe.ErrInvalid) { // There is a node.
				return info, dirErr
			}
		}
	}
	if err != nil {
		return troupe.BackupInfo{}, err
	}
	defer from.Close()
	info, err := troupe.VerifyBackup(io.TeeReader(from, to))
	if err != nil {
		err = fmt.Errorf("no backup was made: %w", cmp.Or(context.Cause(ctx), err))
	}
	return info, err
}

// ownDataDir returns the directory that an agent of this user would have, unless one is given.
func (a *app) ownDataDir(given string) (string, error) {
	if dir := cmp.Or(given, a.env.Get("TROUPE_DATA_DIR")); dir != "" {
		return dir, nil
	}
	return config.DefaultDataDir(os.Geteuid(), a.env)
}

// interruptible lets a command clean up after the first signal. A second one ends the process.
func interruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, release := signal.NotifyContext(ctx, signals...)
	context.AfterFunc(ctx, release)
	return ctx, release
}

// replaceBackup gives a file its name once all of it is on disk.
func replaceBackup(path string, write func(io.Writer) error) error {
	if err := checkReplaceable(path); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".partial-")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if err := write(file); err != nil {
		return err
	}
	if err := cmp.Or(file.Chmod(0o600), file.Sync(), file.Close()); err != nil {
		return err
	}
	return allocdir.SyncedRename(file.Name(), path)
}

// checkReplaceable keeps a slip of the hand from costing a job file, a link or a device.
func checkReplaceable(path string) error {
	info, err := os.Lstat(path)
	switch {
	case err != nil:
		return allocdir.IgnoreNotExist(err)
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file; name one, or give - for stdout", path)
	case info.Size() == 0:
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := troupe.VerifyBackup(io.LimitReader(file, 4<<10)); errors.Is(err, troupe.ErrNotBackup) {
		return fmt.Errorf("%s is not a backup, so it is not replaced; remove it, or name another file", path)
	}
	return nil
}

func (a *app) restore() *cobra.Command {
	command := &cobra.Command{
		Use:   "restore FILE",
		Short: "Make a new node of a backup",
		Long: `The data directory must be missing or empty. Run this as the agent's user, and then start
an agent on the directory, with the config for its machine. With - the backup is read from stdin.

The node gets an id of its own, and starts the jobs that were running in new allocations.
It never touches the processes, services or tokens of the node that was backed up, so
if that one still runs, the jobs run twice.`,
		Example: "  runtime restore --data-dir /var/lib/troupe node.backup",
		Args:    argCount(1, 1),
	}
	given := command.Flags().String("data-dir", "", "make the node in this `DIR`, instead of the agent's default")
	command.RunE = func(command *cobra.Command, args []string) error {
		dir, err := a.ownDataDir(*given)
		if err != nil {
			return err
		}
		from, name := a.stdin, "stdin"
		if args[0] != "-" {
			file, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			from, name = file, args[0]
		}
		ctx, release := interruptible(command.Context())
		defer release()
		info, err := troupe.Restore(ctx, dir, untilDone(ctx, from))
		if err != nil {
			return fmt.Errorf("nothing was restored from %s: %w", name, err)
		}
		a.out.Linef(console.Plain, "Restored %s, as of %s.", backupContents(info), info.CreatedAt.Format(time.RFC3339))
		a.out.Linef(console.Plain, "Start the node with: runtime agent --data-dir %s", dir)
		a.warnLeftOut(info, "each such replica starts empty")
		return nil
	}
	return command
}

// untilDone returns a reader that stops waiting for another, such as a silent pipe, when ctx ends.
func untilDone(ctx context.Context, from io.Reader) io.Reader {
	out, in := io.Pipe()
	context.AfterFunc(ctx, func() { in.CloseWithError(context.Cause(ctx)) })
	go func() {
		_, err := io.Copy(in, from)
		in.CloseWithError(err)
	}()
	return out
}

func backupContents(info troupe.BackupInfo) string {
	what := explain.Count(info.Jobs, "job") + " of node " + info.NodeID
	if info.Data {
		what += ", with the sticky data of " + explain.Count(info.Sticky, "allocation")
	}
	return what
}

func (a *app) warnLeftOut(info troupe.BackupInfo, aboutData string) {
	if info.Sticky > 0 && !info.Data {
		a.err.Linef(console.Yellow, "warning: the backup lacks the sticky data of %s; %s", explain.Count(info.Sticky, "allocation"), aboutData)
	}
	if len(info.HostVolumes) > 0 {
		a.err.Linef(console.Yellow, "warning: host volumes are not in a backup; copy these yourself: %s", strings.Join(info.HostVolumes, ", "))
	}
	if len(info.Unknown) > 0 {
		a.err.Linef(console.Yellow, "warning: these files of the data directory are not Troupe's, and are not in the backup: %s", strings.Join(info.Unknown, ", "))
	}
}
