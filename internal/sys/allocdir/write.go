package allocdir

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"syscall"
)

// writing holds a channel for each Task that is being written for. It is closed when that ends.
var writing sync.Map

// lock keeps a task's writes apart, since they share drafts and the room in secrets/.
func (t Task) lock() (unlock func()) {
	done := make(chan struct{})
	for {
		other, busy := writing.LoadOrStore(t, done)
		if !busy {
			return func() {
				writing.Delete(t)
				close(done)
			}
		}
		<-other.(chan struct{})
	}
}

// draftName is the same for each write of a file, so that the next one finds what a crash has left.
func (t Task) draftName(file string) string {
	sum := sha256.Sum256([]byte(t.name + "/" + file))
	return fmt.Sprintf("%s%x", ReservedPrefix, sum[:12])
}

// WriteFile replaces a file in one step, with its mode and owner already set. A power cut
// leaves the old file or the new one, and the new one once WriteFile has returned.
// Missing directories are made for the same owner. A link in the file's place is
// replaced, not followed.
func (t Task) WriteFile(path string, data []byte, mode fs.FileMode, owner Owner) error {
	if _, err := t.Resolve(path); err != nil { // before any directory is made
		return failure("write", path, err)
	}
	defer t.lock()()
	at, err := t.walk(path, walk{keepLink: true, create: &owner})
	if err != nil {
		return failure("write", path, err)
	}
	defer at.dir.Close()
	if info, err := at.dir.Lstat(at.name); err == nil && info.IsDir() {
		return failure("write", path, fmt.Errorf("%w: it is a directory", ErrFileType))
	}
	draft := t.draftName(at.name)
	_ = at.dir.Remove(draft)
	if mount := t.secretsMount(at); mount != nil {
		defer mount.close()
		defer mount.shrink()
		if err := mount.makeRoom(at, int64(len(data))); err != nil {
			return failure("write", path, err)
		}
	}
	if err = writeDraft(at.dir, draft, data, mode, owner); err == nil {
		err = at.dir.Rename(draft, at.name)
	}
	if err != nil {
		_ = at.dir.Remove(draft)
		return failure("write", path, err)
	}
	return failure("write", path, SyncRoot(at.dir))
}

func writeDraft(dir *os.Root, name string, data []byte, mode fs.FileMode, owner Owner) error {
	f, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if _, err = f.Write(data); err == nil {
		err = stamp(f, mode, owner)
	} else if errors.Is(err, syscall.ENOSPC) {
		err = noRoom(f, len(data), err)
	}
	if err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// noRoom tells a file that can never fit from a disk that is full for now.
func noRoom(f *os.File, size int, err error) error {
	var stat syscall.Statfs_t
	if syscall.Fstatfs(int(f.Fd()), &stat) != nil {
		return err
	}
	if room := int64(stat.Blocks) * int64(stat.Bsize); room > 0 && int64(size) > room { //nolint:unconvert // Its type differs between systems.
		return tooLarge(int64(size), room)
	}
	return err
}

func tooLarge(size, room int64) error {
	return fmt.Errorf("%w: it has %d bytes, and its file system holds %d; resources.secrets sets the size of secrets/", ErrTooLarge, size, room)
}

// CleanUpWrite undoes what a crash has left of a write to a file. The next write does so too.
func (t Task) CleanUpWrite(path string) {
	defer t.lock()()
	at, err := t.walk(path, walk{keepLink: true})
	if err != nil {
		return
	}
	defer at.dir.Close()
	_ = at.dir.Remove(t.draftName(at.name))
	if mount := t.secretsMount(at); mount != nil {
		mount.shrink()
		mount.close()
	}
}

// WriteSecret writes secrets/NAME so that only the task can read it.
func (t Task) WriteSecret(name string, data []byte) error {
	owner, err := t.Owner()
	if err != nil {
		return err
	}
	mode := fs.FileMode(0o600)
	if owner.Foreign {
		mode = 0o644
	}
	return t.WriteFile(secrets+"/"+name, data, mode, owner)
}
