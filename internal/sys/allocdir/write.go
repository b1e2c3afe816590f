package allocdir

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/troupe/troupe/internal/sys/wait"
)

// writing serialises a task's writes, since they share temporary names and the space in secrets/.
var writing wait.Locks[Task]

// tempName is the same for each write of a file, so that the next write removes what a crash has left.
func (t Task) tempName(file string) string {
	sum := sha256.Sum256([]byte(t.name + "/" + file))
	return fmt.Sprintf("%s%x", ReservedPrefix, sum[:12])
}

// WriteFile replaces a file atomically, with its mode and owner already set. A power cut
// leaves the old file or the new one, and the new one once WriteFile has returned.
// Missing directories are made for the same owner. A link in the file's place is
// replaced, not followed. For a file that a container mounts, see [Task.OpenSource].
func (t Task) WriteFile(path string, data []byte, mode fs.FileMode, owner Owner) error {
	defer writing.Lock(t)()
	at, err := t.walk(path, walk{keepLink: true, create: &owner})
	if err != nil {
		return pathError("write", path, err)
	}
	defer at.dir.Close()
	if info, err := at.stat(); err == nil && info.IsDir() {
		return pathError("write", path, fmt.Errorf("%w: it is a directory", ErrFileType))
	}
	temp := t.tempName(at.name)
	if mount := t.secretsMount(at); mount != nil {
		_ = at.dir.Remove(temp)
		defer mount.close()
		defer mount.shrink()
		if err := mount.makeRoom(at, int64(len(data))); err != nil {
			return pathError("write", path, err)
		}
	}
	if done, err := t.alloc.overwriteMounted(at, data, mode, owner); done {
		return pathError("write", path, classifyNoSpace(at.dir, len(data), err))
	}
	create := func() error { return Create(at.dir, temp, bytes.NewReader(data), mode, owner, true) }
	if err = create(); errors.Is(err, fs.ErrExist) {
		_ = at.dir.Remove(temp)
		err = create()
	}
	if err == nil {
		err = at.dir.Rename(temp, at.name)
	}
	if err != nil {
		_ = at.dir.Remove(temp)
		return pathError("write", path, classifyNoSpace(at.dir, len(data), err))
	}
	return pathError("write", path, SyncRoot(at.dir))
}

// Create writes a file that must not exist yet, not even as a link. It stays private until it is complete.
func Create(dir *os.Root, name string, content io.Reader, mode fs.FileMode, owner Owner, sync bool) error {
	f, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL|syscall.O_NONBLOCK, 0o600) // as in openSelf
	if err != nil {
		return err
	}
	if _, err = io.Copy(f, content); err == nil {
		err = setOwnerAndMode(f, mode, owner)
	}
	if err == nil && sync {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// classifyNoSpace turns ENOSPC into ErrTooLarge if the file could never fit in its file system.
func classifyNoSpace(dir *os.Root, size int, err error) error {
	f, openErr := openSelf(dir)
	if openErr != nil {
		return err
	}
	defer f.Close()
	var stat syscall.Statfs_t
	if !errors.Is(err, syscall.ENOSPC) || syscall.Fstatfs(int(f.Fd()), &stat) != nil {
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

// CleanUpWrite removes what a crash during a WriteFile of path has left. The next WriteFile does so too.
func (t Task) CleanUpWrite(path string) {
	defer writing.Lock(t)()
	at, err := t.walk(path, walk{keepLink: true})
	if err != nil {
		return
	}
	defer at.dir.Close()
	_ = at.dir.Remove(t.tempName(at.name))
	if mount := t.secretsMount(at); mount != nil {
		mount.shrink()
		mount.close()
	}
}

// WriteSecret writes secrets/NAME so that only the task can read it.
func (t Task) WriteSecret(name string, data []byte) error {
	return t.writePrivate(secrets+"/"+name, data)
}

// KeepPrivate makes a file that only the task can read. One that has the content already is left alone, since the task may watch it.
func (t Task) KeepPrivate(path string, data []byte) error {
	if have, err := t.ReadFile(path, int64(len(data))); err == nil && bytes.Equal(have, data) {
		return nil
	}
	return t.writePrivate(path, data)
}

func (t Task) writePrivate(path string, data []byte) error {
	owner, err := t.Owner()
	if err != nil {
		return err
	}
	mode := fs.FileMode(0o600)
	if owner.Foreign {
		mode = 0o644
	}
	return t.WriteFile(path, data, mode, owner)
}
