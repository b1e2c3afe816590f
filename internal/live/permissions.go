package live

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/troupe/troupe/internal/engine/eventlog"
	"github.com/troupe/troupe/internal/engine/journal"
	"github.com/troupe/troupe/internal/world/drivers"
	"github.com/troupe/troupe/internal/world/keeper"
)

// passableMode lets other users pass through a directory, as tasks must, but not list it.
const passableMode fs.FileMode = 0o711

// widestModes returns the most that each name in a data directory may allow.
func widestModes() map[string]fs.FileMode {
	modes := map[string]fs.FileMode{
		storeFile: 0o600, nodeFile: 0o600, clusterFile: 0o600, allocsDir: passableMode,
		tokenFile:  fs.ModePerm, // The daemon refuses one that others may have read.
		tokensFile: fs.ModePerm, // and one that they may have written
	}
	for _, name := range append(drivers.Names(), keeper.DirName, journal.DirName, eventlog.DirName, hostDir, setAsideDir) {
		modes[name] = 0o700
	}
	return modes
}

// makeDataDir returns the directory's absolute path without symbolic links, which tasks and helpers are given.
func makeDataDir(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		err = makePassable(dir)
	}
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return "", fmt.Errorf("making the data directory: %w", err)
	}
	if err := errors.Join(checkParents(dir), tighten(dir)); err != nil {
		return "", fmt.Errorf("the data directory %s is not safe to use: %w", dir, err)
	}
	return dir, nil
}

// makePassable makes a directory and its missing parents, whatever the umask.
func makePassable(dir string) error {
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return &fs.PathError{Op: "mkdir", Path: dir, Err: syscall.ENOTDIR}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makePassable(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, passableMode); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return os.Chmod(dir, passableMode)
}

// foreignOwner returns the owner of a file, and whether that is neither this user nor root.
func foreignOwner(info fs.FileInfo) (uid int, foreign bool) {
	uid = int(info.Sys().(*syscall.Stat_t).Uid)
	return uid, uid != 0 && uid != os.Geteuid()
}

// checkParents refuses a path in which any user could put a directory of their own.
func checkParents(dir string) error {
	for ; dir != "/"; dir = filepath.Dir(dir) {
		info, err := os.Stat(dir)
		parent, parentErr := os.Stat(filepath.Dir(dir))
		if err := errors.Join(err, parentErr); err != nil {
			return err
		}
		switch uid, foreign := foreignOwner(info); {
		case parent.Mode()&0o002 == 0:
		case parent.Mode()&fs.ModeSticky == 0:
			return fmt.Errorf("every user can replace what is in %s; run chmod o-w or chmod +t on that, or choose another place", filepath.Dir(dir))
		case foreign:
			return fmt.Errorf("%s belongs to user %d, in a directory where every user could have made it; choose another place", dir, uid)
		}
	}
	return nil
}

// tighten takes away other users' right to write to the directory, and to read the node's
// files. It refuses what belongs to another user, and a directory that is meant to be shared.
func tighten(dir string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	if uid, foreign := foreignOwner(info); foreign {
		return fmt.Errorf("it belongs to user %d, who could take over the node; run the agent as that user, or chown -R it to the agent's", uid)
	}
	if info.Mode()&0o022 != 0 && info.Mode()&fs.ModeSticky != 0 {
		return fmt.Errorf("it is shared with other users; name a directory of its own, such as %s", filepath.Join(dir, "troupe"))
	}
	mode := info.Mode() &^ 0o022
	if entries, err := os.ReadDir(dir); err == nil && len(entries) == 0 && os.Geteuid() == 0 {
		mode |= passableMode // It may have been made under any umask.
	}
	// The directory comes first, so that nobody can add to it after the rest has been checked.
	if err := setMode(dir, info, mode); err != nil {
		return err
	}
	for name, widest := range widestModes() {
		path := filepath.Join(dir, name)
		for _, stat := range []func(string) (fs.FileInfo, error){os.Lstat, os.Stat} { // a link, and then what it leads to
			if info, err = stat(path); err != nil {
				break // Its user reports any error that matters.
			}
			if uid, foreign := foreignOwner(info); foreign {
				return fmt.Errorf("%s belongs to user %d; remove it, or chown -R it to the agent's user if you trust what it holds", path, uid)
			}
		}
		if err == nil {
			if err := setMode(path, info, info.Mode()&^(fs.ModePerm&^widest)); err != nil {
				return err
			}
		}
	}
	return nil
}

// setMode leaves a read-only file system alone, on which a node must still be able to stop its tasks.
func setMode(path string, info fs.FileInfo, mode fs.FileMode) error {
	if mode == info.Mode() {
		return nil
	}
	if err := os.Chmod(path, mode); err != nil && !errors.Is(err, syscall.EROFS) {
		return fmt.Errorf("it has mode %04o and needs %04o: %w", info.Mode().Perm(), mode.Perm(), err)
	}
	return nil
}
