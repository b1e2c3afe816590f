package allocdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"syscall"
)

// The top directory of an allocation keeps other users out, whatever modes its tasks give
// to the files below. It belongs to the agent. An isolated task has its directories mounted,
// and never passes through it. A task that uses the host's paths is admitted by its uid, in an
// ACL. Where the file system has no ACLs, it is admitted by a group of the allocation's own.
const (
	closedMode fs.FileMode = 0o700
	groupMode  fs.FileMode = 0o750

	// These ids are above those of accounts and of containers' ranges.
	firstGroup, groupCount = 0x7000_0000, 0x0ffe_0000
)

// accessMu is held from reading an ACL until it has been written back.
var accessMu sync.Mutex

// IsOpen reports whether every user can enter the allocation, as earlier releases let them.
func (a Alloc) IsOpen() bool {
	info, err := os.Stat(a.Path())
	return err == nil && info.Mode()&0o007 != 0
}

// Restrict closes the allocation to all but the agent and these users, whose processes may be running already.
// Without ACLs it can admit no such user, and returns [errors.ErrUnsupported] if there is one.
func (a Alloc) Restrict(uids ...int) error {
	accessMu.Lock()
	defer accessMu.Unlock()
	if uids = otherUsers(uids); len(uids) > 0 {
		return pathError("set the ACL of", a.Path(), writeACL(a.Path(), uids))
	}
	return os.Chmod(a.Path(), closedMode) // This masks every entry of an ACL.
}

// Users returns who uses the task's files: its owner, and the one to whom a task that
// starts as root has given local/.
func (t Task) Users() (uids []int) {
	for _, path := range []string{t.Path(), t.Path() + "/local"} {
		if info, err := os.Lstat(path); err == nil && info.IsDir() {
			uids = append(uids, ownerOfDir(info).UID)
		}
	}
	return uids
}

// Admit lets in the processes that these users start from now on, if they have the allocation's [Alloc.Group] too.
func (a Alloc) Admit(uids ...int) error {
	if uids = otherUsers(uids); len(uids) == 0 {
		return nil
	}
	accessMu.Lock()
	defer accessMu.Unlock()
	info, err := os.Stat(a.Path())
	if err != nil || info.Mode()&0o007 != 0 {
		return err
	}
	admitted, err := readACL(a.Path())
	if err == nil {
		if all := otherUsers(append(uids, admitted...)); len(all) > len(admitted) {
			err = writeACL(a.Path(), all)
		}
	}
	if errors.Is(err, errors.ErrUnsupported) {
		group := firstGroup + int(info.Sys().(*syscall.Stat_t).Ino%groupCount)
		if err = os.Chown(a.Path(), -1, group); err == nil {
			err = os.Chmod(a.Path(), groupMode)
		}
	}
	if err != nil {
		return fmt.Errorf("let the task's user into %s: %w; the data directory needs a file system with ACLs or with group ids of 31 bits", a.Path(), err)
	}
	return nil
}

// Group returns the supplementary group that an admitted process needs, if there is one.
func (a Alloc) Group() (gid int, needed bool) {
	info, err := os.Stat(a.Path())
	if err != nil {
		return 0, false
	}
	gid = ownerOfDir(info).GID
	return gid, gid >= firstGroup && gid < firstGroup+groupCount
}

// otherUsers returns the uids that need admitting, in order and each once.
func otherUsers(uids []int) []int {
	uids = slices.Compact(slices.Sorted(slices.Values(uids)))
	return slices.DeleteFunc(uids, func(uid int) bool { return uid == 0 || uid == self.UID })
}
