package allocdir

import (
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// limitNote is the configured size of a task's secrets/. It exists while the mount is larger than that.
	limitNote note = "size"
	// maxGrowth bounds a mount, in multiples of its limit: one for the files, one for old
	// versions that the task still has open, and one for a temporary file.
	maxGrowth = 3
	// maxCounted bounds a walk of what a task has put in secrets/.
	maxCounted = 4096
)

// secretsMount is a task's tmpfs. It grows while it has to hold two versions of a file.
type secretsMount struct {
	task  Task
	root  *os.Root
	file  *os.File // of root
	limit int64
	grown bool
}

// secretsMount returns the tmpfs that contains at, or nil. The task's lock must be held.
func (t Task) secretsMount(at dirEntry) *secretsMount {
	if len(at.parts) < 3 || at.parts[0] != t.name || at.parts[1] != secrets || self.UID != 0 {
		return nil
	}
	root, err := t.alloc.open(t.name, secrets)
	if err != nil {
		return nil
	}
	file, err := openSelf(root)
	if err != nil {
		root.Close()
		return nil
	}
	m := &secretsMount{task: t, root: root, file: file, limit: int64(t.readNote(limitNote))}
	size, _ := m.space()
	if mounted, _ := t.isMount(root); !mounted || size == 0 {
		m.close()
		return nil
	}
	if m.grown = m.limit > 0; !m.grown {
		m.limit = size
	}
	return m
}

func (m *secretsMount) close() {
	m.file.Close()
	m.root.Close()
}

// space returns the mount's size and use in bytes, or zeros if it is not a tmpfs.
func (m *secretsMount) space() (size, used int64) {
	var stat unix.Statfs_t
	if unix.Fstatfs(int(m.file.Fd()), &stat) != nil || stat.Type != unix.TMPFS_MAGIC {
		return 0, 0
	}
	return int64(stat.Blocks) * int64(stat.Bsize), int64(stat.Blocks-stat.Bfree) * int64(stat.Bsize) //nolint:unconvert // Its type differs between systems.
}

// makeRoom grows the mount for a temporary file, if the files will be within the limit once that has replaced at.
func (m *secretsMount) makeRoom(at dirEntry, length int64) error {
	if length > m.limit {
		return tooLarge(length, m.limit)
	}
	page := int64(os.Getpagesize())
	need := (length + page - 1) / page * page
	size, used := m.space()
	if used+need <= m.limit {
		return nil
	}
	var old int64
	if info, err := at.dir.Lstat(at.name); err == nil {
		old = diskUsage(info)
	}
	if used+need > maxGrowth*m.limit || used-old+need > m.limit && m.linkedBytes(used)-old+need > m.limit {
		return syscall.ENOSPC
	}
	if !m.grown { // A full disk must not keep a secret from being renewed, so this goes on without the note.
		_, m.grown = m.task.writeNote(limitNote, int(m.limit)), true
	}
	return m.resize(size + need)
}

func diskUsage(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Blocks * 512 }

// linkedBytes returns the bytes in files that still have a name. The rest of used is in replaced files that the task has open.
func (m *secretsMount) linkedBytes(used int64) (total int64) {
	seen := 0
	err := fs.WalkDir(m.root.FS(), ".", func(path string, _ fs.DirEntry, err error) error {
		if seen++; seen > maxCounted {
			return ErrTooLarge
		}
		if info, err := m.root.Lstat(path); err == nil {
			total += diskUsage(info)
		}
		return err
	})
	if err != nil {
		return used
	}
	return min(total, used)
}

// shrink resizes the mount back to the limit. The kernel refuses a size below what is in use,
// so the space of an old version that the task has open is reclaimed by a later call.
func (m *secretsMount) shrink() {
	if !m.grown {
		return
	}
	if m.resize(m.limit) == nil {
		_ = m.task.removeNote(limitNote)
	} else if _, used := m.space(); used > 0 {
		_ = m.resize(max(used, m.limit))
	}
}

func (m *secretsMount) resize(size int64) error {
	return unix.Mount("", fmt.Sprint("/proc/self/fd/", m.file.Fd()), "", unix.MS_REMOUNT|secretsFlags, fmt.Sprint("size=", size))
}
