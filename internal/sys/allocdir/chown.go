package allocdir

import (
	"errors"
	"io/fs"
	"os"
	"sync"
	"syscall"
)

// chownMu serialises chowns. Otherwise two tasks that had the same user could each
// skip alloc/data, seeing that the other still needs it.
var chownMu sync.Mutex

// chownStickyData gives the sticky data that [Alloc.Inherit] moved here to the task's new owner.
// The task's directory keeps its former owner until the end, so an interrupted call can be repeated.
func (t Task) chownStickyData(top *os.Root, owner Owner) error {
	if _, err := top.Lstat(t.name + "/" + shared); err == nil || self.UID != 0 { // It has been prepared.
		return nil
	}
	former, err := t.Owner()
	if errors.Is(err, fs.ErrNotExist) || err == nil && former == owner {
		return nil
	} else if err != nil {
		return err
	}
	chownMu.Lock()
	defer chownMu.Unlock()
	// A foreign owner's real user is unknown. And root, which can use any file, may run as the unknown user that made these.
	if !owner.Foreign && (owner.UID != 0 || !former.Foreign) {
		inData, err := t.dataOwners(former)
		if err != nil {
			return err
		}
		inLocal := func(uid int) bool { return uid == former.UID || former.Foreign }
		if err := errors.Join(t.alloc.chownTree(t.name, "local", inLocal, owner), t.alloc.chownTree(shared, "data", inData, owner)); err != nil {
			return err
		}
	}
	if info, err := top.Lstat(t.name + "/local"); err == nil && info.IsDir() {
		if err := top.Lchown(t.name+"/local", owner.UID, owner.GID); err != nil {
			return err
		}
	}
	return top.Lchown(t.name, owner.UID, owner.GID)
}

// dataOwners returns a test for the uids whose files in alloc/data were this task's, and that no other task runs as.
func (t Task) dataOwners(former Owner) (func(uid int) bool, error) {
	names, err := t.alloc.taskNames()
	if err != nil {
		return nil, err
	}
	needed, anyUser := map[int]bool{}, former.Foreign
	for _, name := range names {
		other, err := t.alloc.Task(name).Owner()
		if ignoreSkipped(err) != nil {
			return nil, err
		}
		if err == nil && name != t.name {
			needed[other.UID] = other.UID != 0 // Root can write them whoever owns them.
			anyUser = anyUser && !other.Foreign
		}
	}
	return func(uid int) bool { return !needed[uid] && (uid == former.UID || anyUser) }, nil
}

// chownTree changes the owner of the directories and regular files below parent/name. It does so
// through open files, because other tasks may be running.
func (a Alloc) chownTree(parent, name string, from func(uid int) bool, to Owner) error {
	seen := map[uint64]uint64{} // for each inode with several hard links, how many have been seen
	atTop := true
	return treeWalk{op: "chown", visit: func(dir *os.Root, entry fs.FileInfo) (bool, error) {
		if atTop { // It keeps its owner.
			atTop = false
			return true, nil
		}
		f, info, err := openEntry(dir, entry.Name(), os.O_RDONLY, entry.IsDir())
		if err != nil {
			return true, ignoreSkipped(err)
		}
		defer f.Close()
		stat := info.Sys().(*syscall.Stat_t)
		if !from(int(stat.Uid)) {
			return true, nil
		}
		// A file with a hard link outside the tree could be any file of the host, so wait until all its links are seen.
		if !info.IsDir() && stat.Nlink > 1 {
			if seen[stat.Ino]++; seen[stat.Ino] < uint64(stat.Nlink) { //nolint:unconvert // Its type differs between systems.
				return true, nil
			}
		}
		return true, f.Chown(to.UID, to.GID)
	}}.walkIn(a, parent, name)
}

// ignoreSkipped drops the error for a file that has gone, or whose type makes its owner irrelevant.
func ignoreSkipped(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrFileType) || errors.Is(err, errSwapped) {
		return nil
	}
	return err
}
