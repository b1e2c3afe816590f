package allocdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// foreignMode is the mode of a task's directory whose Owner is Foreign. It keeps the host's
// users out, and differs from 0700, which is the mode of a directory that is only half created.
const foreignMode fs.FileMode = 0o710

// Prepare makes the shared directories, which only the agent can reach until [Alloc.Admit]. What exists is kept.
func (a Alloc) Prepare() error {
	if err := checkName(a.id); err != nil {
		return err
	}
	if _, err := os.Stat(string(a.dir)); err != nil {
		mode := fs.FileMode(0o700)
		if self.UID == 0 { // Its tasks may run as other users, who may traverse it but not list it.
			mode = 0o711
		}
		if err := errors.Join(os.MkdirAll(string(a.dir), 0o711), os.Chmod(string(a.dir), mode)); err != nil {
			return err
		}
	}
	all, err := os.OpenRoot(string(a.dir))
	if err != nil {
		return err
	}
	defer all.Close()
	top, err := makeDir(all, a.id, closedMode, self, false) // One that exists keeps those whom it has admitted.
	if err != nil {
		return pathError("mkdir", a.Path(), err)
	}
	defer top.Close()
	dir, err := ensure(top, shared, 0o777, self)
	if err != nil {
		return err
	}
	defer dir.Close()
	for _, name := range []string{"data", "logs", "tmp"} {
		if err := ensureLeaf(dir, name, 0o777, self); err != nil {
			return err
		}
	}
	return nil
}

// Prepare makes the task's directories. What exists is kept. Where this process
// may mount, secrets/ is a tmpfs of secretsMB, or of 1 MiB if that is 0.
func (t Task) Prepare(owner Owner, secretsMB int) error {
	if err := t.check(); err != nil {
		return err
	}
	top, err := t.alloc.open()
	if err != nil {
		return err
	}
	defer top.Close()
	if err := t.chownStickyData(top, owner); err != nil {
		return fmt.Errorf("give the sticky data to the task's user: %w", err)
	}
	// A task's program is looked for in local/ first, so no other user of the host may write there.
	dirMode, localMode, secretsMode := fs.FileMode(0o755), fs.FileMode(0o755), fs.FileMode(0o700)
	if owner.Foreign {
		dirMode, localMode, secretsMode = foreignMode, 0o777, 0o777
	}
	dir, err := ensure(top, t.name, dirMode, owner)
	if err != nil {
		return err
	}
	defer dir.Close()
	// With this link, alloc/x means the same to a task on the host as to its templates.
	if err := dir.Symlink(sharedLink, shared); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := errors.Join(ensureLeaf(dir, "local", localMode, owner), ensureLeaf(dir, "tmp", 0o777|fs.ModeSticky, owner)); err != nil {
		return err
	}
	private, err := ensure(dir, secrets, secretsMode, owner)
	if err != nil {
		return err
	}
	defer private.Close()
	t.mountSecrets(private, max(secretsMB, 1), secretsMode, owner)
	return nil
}

// ensure is makeDir that also sets the mode and owner of an existing directory, which a crash may have left half created.
func ensure(parent *os.Root, name string, mode fs.FileMode, owner Owner) (*os.Root, error) {
	dir, err := makeDir(parent, name, mode, owner, true)
	return dir, pathError("mkdir", filepath.Join(parent.Name(), name), err)
}

// ensureLeaf is ensure, except that it accepts another kind of file that a task has put in the directory's place.
func ensureLeaf(parent *os.Root, name string, mode fs.FileMode, owner Owner) error {
	dir, err := ensure(parent, name, mode, owner)
	if errors.Is(err, ErrFileType) {
		return nil
	} else if err != nil {
		return err
	}
	return dir.Close()
}

// Inherit moves alloc/data and each task's local/ here from a finished
// allocation. Call it after [Alloc.Prepare], and before [Task.Prepare].
func (a Alloc) Inherit(old Alloc) error {
	from, err := old.open()
	if err != nil {
		return IgnoreNotExist(err)
	}
	defer from.Close()
	tasks, err := old.taskNames()
	if err != nil {
		return err
	}
	err = a.moveDir(from, shared, "data")
	for _, task := range tasks {
		err = errors.Join(err, a.moveDir(from, task, "local"))
	}
	return err
}

// moveDir moves parent/name from another allocation, unless this one's holds files.
func (a Alloc) moveDir(from *os.Root, parent, name string) error {
	if info, err := from.Lstat(parent + "/" + name); errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir() {
		return nil
	} else if err != nil {
		return err
	}
	top, err := a.open()
	if err != nil {
		return err
	}
	defer top.Close()
	if err := top.Mkdir(parent, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := top.Remove(parent + "/" + name); errors.Is(err, fs.ErrExist) {
		return nil
	}
	if parent != shared {
		if err := copyOwner(from, top, parent); err != nil {
			return err
		}
	}
	// No task can replace either parent, and a rename does not follow a link in the last path element.
	if err := os.Rename(filepath.Join(from.Name(), parent, name), filepath.Join(a.Path(), parent, name)); err != nil {
		return err
	}
	// The old allocation is deleted once the move is reported, so the move must be durable first.
	return errors.Join(SyncDir(filepath.Join(a.Path(), parent)), SyncDir(a.Path()), a.dir.Sync())
}

// copyOwner gives a task's new directory the old one's owner, from which [Task.chownStickyData] learns whose the data was.
func copyOwner(from, to *os.Root, task string) error {
	info, err := from.Lstat(task)
	if err != nil {
		return err
	}
	owner, mode := ownerOfDir(info), fs.FileMode(0o700)
	if owner.Foreign {
		mode = foreignMode
	}
	return ensureLeaf(to, task, mode, owner)
}
