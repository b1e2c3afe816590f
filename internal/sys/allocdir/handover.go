package allocdir

import (
	"errors"
	"io/fs"
	"os"
	"sync"
	"syscall"
)

// handingOver keeps two tasks that leave the same user from each leaving alloc/data to the other.
var handingOver sync.Mutex

// handOver gives the sticky data that [Alloc.Inherit] brought to the task's new owner.
// Until it has done so, the task's directory names the former one, so it can be repeated.
func (t Task) handOver(top *os.Root, owner Owner) error {
	if _, err := top.Lstat(t.name + "/" + shared); err == nil || self.UID != 0 { // It has been prepared.
		return nil
	}
	former, err := t.Owner()
	if errors.Is(err, fs.ErrNotExist) || err == nil && former == owner {
		return nil
	} else if err != nil {
		return err
	}
	handingOver.Lock()
	defer handingOver.Unlock()
	if !owner.Foreign { // Otherwise there is no telling who will want the files.
		inData, err := t.leftInData(top, former)
		if err != nil {
			return err
		}
		inLocal := func(uid int) bool { return uid == former.UID || former.Foreign }
		if err := errors.Join(transferBelow(top, t.name, "local", inLocal, owner), transferBelow(top, shared, "data", inData, owner)); err != nil {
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

// leftInData tells whose files in alloc/data were this task's, and no other task needs.
func (t Task) leftInData(top *os.Root, former Owner) (func(uid int) bool, error) {
	names, err := taskNames(top)
	if err != nil {
		return nil, err
	}
	needed, anyUser := map[int]bool{}, former.Foreign
	for _, name := range names {
		other, err := t.alloc.Task(name).Owner()
		if unlessSkipped(err) != nil {
			return nil, err
		}
		if err == nil && name != t.name {
			needed[other.UID] = other.UID != 0 // Root can write them whoever has them.
			anyUser = anyUser && !other.Foreign
		}
	}
	return func(uid int) bool { return !needed[uid] && (uid == former.UID || anyUser) }, nil
}

// transfer changes the owner of directories and regular files. It does so through
// open files, because other tasks may be running.
type transfer struct {
	from  func(uid int) bool
	to    Owner
	names map[uint64]uint64 // how many have been met of each inode that has several
}

func transferBelow(top *os.Root, parent, name string, from func(uid int) bool, to Owner) error {
	above, err := enter(top, parent)
	if err != nil {
		return err
	}
	defer above.Close()
	t, atTop := transfer{from, to, map[uint64]uint64{}}, true
	return tree{op: "chown", visit: func(dir *os.Root, entry fs.FileInfo) (bool, error) {
		if atTop { // It keeps its owner.
			atTop = false
			return true, nil
		}
		return true, unlessSkipped(t.entry(dir, entry))
	}}.walk(above, name)
}

func (t transfer) entry(dir *os.Root, entry fs.FileInfo) error {
	if !entry.IsDir() {
		f, _, err := OpenRegular(dir, entry.Name(), os.O_RDONLY)
		if err != nil {
			return err
		}
		defer f.Close()
		return t.file(f)
	}
	inner, err := enter(dir, entry.Name())
	if err != nil {
		return err
	}
	defer inner.Close()
	f, err := inner.Open(".")
	if err != nil {
		return err
	}
	defer f.Close()
	return t.file(f)
}

func (t transfer) file(f *os.File) error {
	info, err := f.Stat()
	if err != nil {
		return err
	}
	stat := info.Sys().(*syscall.Stat_t)
	if !t.from(int(stat.Uid)) {
		return nil
	}
	// With a name elsewhere, it may be any file of the host.
	if !info.IsDir() && stat.Nlink > 1 {
		if t.names[stat.Ino]++; t.names[stat.Ino] < uint64(stat.Nlink) { //nolint:unconvert // Its type differs between systems.
			return nil
		}
	}
	return f.Chown(t.to.UID, t.to.GID)
}

// unlessSkipped passes over what has gone, or is of a kind whose owner does not matter.
func unlessSkipped(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrFileType) || errors.Is(err, errSwapped) {
		return nil
	}
	return err
}
