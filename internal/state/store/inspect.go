package store

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/google/uuid"

	"go.etcd.io/bbolt"

	"github.com/troupe/troupe/messages/effect"
)

// Inspection describes the state file, which it has read without changing anything.
// It locks the file's directory until it is closed, even if the file is deleted.
type Inspection struct {
	// Missing says that there is no file.
	Missing bool
	// Damage is an [ErrDamaged], or nil.
	Damage error
	// Foreign says that the directory was last used by a node with another id.
	Foreign bool
	// NewID is the node's id if the directory has none. The default is a random one.
	NewID uuid.UUID

	path     string
	records  map[string][]byte // the Records bucket; empty if the file is missing or damaged
	identity Identity
	lock     *os.File // nil once Open has passed it to a Store
}

// Inspect reads and verifies the whole file, so that damage is found at startup.
func Inspect(path string) (*Inspection, error) {
	lock, err := lockDir(filepath.Dir(path))
	if err != nil {
		return nil, wrapError("open", path, err)
	}
	found := &Inspection{path: path, lock: lock}
	if err := found.read(); errors.Is(err, ErrDamaged) {
		found.Damage, found.records = err, nil
	} else if err != nil {
		found.Close()
		return nil, wrapError("open", path, err)
	}
	return found, nil
}

func (i *Inspection) read() error {
	info, err := os.Stat(i.path)
	switch i.Missing = errors.Is(err, fs.ErrNotExist); {
	case i.Missing:
		return nil
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return errors.New("it is not a regular file; move it away, or use another data directory")
	case info.Size() == 0:
		return damaged("it is empty")
	}
	db, file, err := openBolt(i.path, true)
	if err != nil {
		return err
	}
	defer db.Close()
	return catchFaults(func() error {
		return db.View(func(tx *bbolt.Tx) (err error) {
			if tx.Size() > info.Size() {
				return damaged("it is cut short")
			}
			if err := checkPages(tx, file); err != nil {
				return err
			}
			if i.identity, err = verify(tx); err != nil {
				return err
			}
			last, used := readIdentityFile(i.path)
			i.Foreign = used && last.NodeID.String() != i.identity.NodeID
			i.records, err = copyAll(Records.in(tx))
			return err
		})
	})
}

// Records returns the actors' records, sorted by key. After Open, it includes those
// that were restored from the identity file.
func (i *Inspection) Records() (records []effect.Record) {
	for _, key := range slices.Sorted(maps.Keys(i.records)) {
		records = append(records, effect.Record{Key: key, Value: i.records[key]})
	}
	return records
}

// IDs returns the id in the file, and that of the node that last used the directory. Each is empty if
// it is unknown. Open takes the first that there is.
func (i *Inspection) IDs() (stored, last string) {
	if file, used := readIdentityFile(i.path); used {
		last = file.NodeID.String()
	}
	return i.identity.NodeID, last
}

// MoveTo moves the file into another directory, so that Open makes a new one.
func (i *Inspection) MoveTo(dir string) error {
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		err = os.Rename(i.path, filepath.Join(dir, filepath.Base(i.path)))
	}
	if err == nil {
		*i = Inspection{Missing: true, NewID: i.NewID, path: i.path, lock: i.lock}
	}
	return wrapError("move", i.path, err)
}

// Close unlocks the directory, unless Open has passed the lock to a Store.
func (i *Inspection) Close() {
	if i.lock != nil {
		unlock(i.lock)
		i.lock = nil
	}
}

func lockDir(path string) (*os.File, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(lockWait); ; time.Sleep(lockWait / 10) {
		// Where a directory cannot be locked, as on NFS, only bbolt's lock on the file applies.
		if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
			return dir, nil
		}
		if time.Now().After(deadline) {
			dir.Close()
			return nil, ErrLocked
		}
	}
}

// unlock releases the lock explicitly, because a memory mapping or a forked child would keep it after Close.
func unlock(f *os.File) {
	_ = syscall.Flock(int(f.Fd()), syscall.LOCK_UN)
	f.Close()
}
