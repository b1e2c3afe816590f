package store

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/google/uuid"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/troupe/troupe/internal/sys/allocdir"
)

// The reasons for which Inspect or Open refuses a file. It leaves such a file untouched.
var (
	ErrLocked      = errors.New("another node is using it; stop that node, or use another data directory")
	ErrNewerFormat = errors.New("a newer Troupe wrote it")
	ErrDamaged     = errors.New("it is damaged")
)

const (
	fileMode = 0o600
	// initialSize is that of a new, sparse file. Each time that it doubles, a commit maps it anew and syncs once more.
	initialSize = 1 << 20
	// lockWait is how long to wait for the lock. A child of the previous owner still
	// shares it between fork and exec.
	lockWait = 250 * time.Millisecond
)

// Open opens the store that was inspected, and creates it if there is none.
//
// The node's id, and the records whose keys are in mirrored, are copied to the identity
// file, so they survive the loss of the store. Such records should be small and seldom change.
func (i *Inspection) Open(mirrored ...string) (*Store, error) {
	s := &Store{path: i.path, mirrored: mirrored}
	if err := s.open(i); err != nil {
		return nil, wrapError("open", i.path, err)
	}
	s.lock, i.lock = i.lock, nil
	return s, nil
}

func (s *Store) open(found *Inspection) (err error) {
	if found.Damage != nil {
		return found.Damage
	}
	last, used := readIdentityFile(s.path)
	if found.Missing {
		s.recreated, last.NodeID = used, cmp.Or(last.NodeID, found.NewID, uuid.New())
		var key [32]byte
		rand.Read(key[:])
		if err := create(s.path, last.NodeID, key, last.writes()); err != nil {
			return err
		}
		if err := found.read(); err != nil {
			return err
		}
	}
	s.identity = found.identity
	if err := os.Chmod(s.path, fileMode); err != nil {
		return err
	}
	if s.db, _, err = openBolt(s.path, false); err != nil {
		return err
	}
	if !found.Foreign { // A store restored from a backup may lack some mirrored records.
		maps.DeleteFunc(last.Records, func(key string, _ []byte) bool { return found.records[key] != nil })
		if s.Apply(last.writes()) == nil {
			maps.Copy(found.records, last.Records)
		}
	}
	_ = s.saveIdentityFile()
	return nil
}

// create makes the file atomically, so that a crash during the first start never
// looks like damage.
func create(path string, id uuid.UUID, key [32]byte, writes []Write) error {
	temp := path + ".new"
	_ = os.Remove(temp) // left by an earlier crash
	defer os.Remove(temp)
	db, _, err := openBolt(temp, false)
	if err != nil {
		return err
	}
	if err := errors.Join(db.Update(func(tx *bbolt.Tx) error { return initialise(tx, id, key, writes) }), db.Close()); err != nil {
		return err
	}
	return allocdir.SyncedRename(temp, path)
}

// openBolt also returns the file that db has open.
func openBolt(path string, readOnly bool) (db *bbolt.DB, file *os.File, err error) {
	options := &bbolt.Options{
		ReadOnly:        readOnly,
		Timeout:         lockWait,
		PreLoadFreelist: true,
		InitialMmapSize: initialSize,
		OpenFile: func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
			file, err = os.OpenFile(name, flag, mode)
			return file, err
		},
	}
	err = catchFaults(func() (err error) {
		db, err = bbolt.Open(path, fileMode, options)
		return err
	})
	var errno syscall.Errno
	switch {
	case err == nil || errors.As(err, &errno):
		return db, file, err
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, nil, ErrLocked
	case errors.Is(err, ErrDamaged):
		unlock(file) // bbolt panicked with the file mapped.
		return nil, nil, err
	default:
		return nil, nil, damaged("%v", err)
	}
}

// catchFaults turns the panic or memory fault that a bad page causes in bbolt into an error.
func catchFaults(access func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = damaged("%.200v", cause)
		}
	}()
	return access()
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w (%s)", ErrDamaged, fmt.Sprintf(format, args...))
}

func wrapError(verb, path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s the state file %s: %w", verb, path, err)
}
