package store

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/troupe/troupe/internal/sys/allocdir"
)

// The reasons for which Open refuses a file. It leaves such a file untouched.
var (
	ErrLocked      = errors.New("another node is using it")
	ErrNewerFormat = errors.New("a newer Troupe wrote it")
	ErrDamaged     = errors.New("it is damaged")
)

const (
	fileMode = 0o600
	// lockWait covers a child of the last owner that has forked but not yet
	// executed, and so still shares the lock.
	lockWait = 250 * time.Millisecond
)

// Open opens the store at path for this caller alone, and creates it if there is none.
func Open(path string, lasting ...string) (*Store, error) {
	found, err := Inspect(path)
	if err != nil {
		return nil, err
	}
	defer found.Close()
	return found.Open(lasting...)
}

// Open opens the store that was inspected, and creates it if there is none.
//
// The node's id, and the records with the lasting keys, are copied to a file beside
// it and outlive its loss. Such records should be small and seldom change.
func (i *Inspection) Open(lasting ...string) (*Store, error) {
	s := &Store{path: i.path, lasting: lasting}
	if err := s.open(i); err != nil {
		return nil, explain("open", i.path, err)
	}
	s.lock, i.lock = i.lock, nil
	return s, nil
}

func (s *Store) open(found *Inspection) (err error) {
	if found.Damage != nil {
		return found.Damage
	}
	last, used := readRemnant(s.path)
	if found.Missing {
		s.replacement = used
		if err := create(s.path, last); err != nil {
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
	if s.db, err = openBolt(s.path, false); err != nil {
		return err
	}
	if !found.Foreign { // A store from a backup may lack some.
		_ = s.Apply(slices.DeleteFunc(last.writes(), func(w Write) bool { return found.Records[w.Key] != nil }))
	}
	_ = s.keepRemnant()
	return nil
}

// create makes the file appear complete or not at all, so that a crash at the
// first start never looks like damage.
func create(path string, from remnant) error {
	draft := path + ".new"
	_ = os.Remove(draft) // of an earlier crash
	defer os.Remove(draft)
	db, err := openBolt(draft, false)
	if err != nil {
		return err
	}
	if err := errors.Join(db.Update(func(tx *bbolt.Tx) error { return initialise(tx, from) }), db.Close()); err != nil {
		return err
	}
	return allocdir.SyncedRename(draft, path)
}

func openBolt(path string, readOnly bool) (db *bbolt.DB, err error) {
	var file *os.File
	options := &bbolt.Options{
		ReadOnly:        readOnly,
		Timeout:         lockWait,
		PreLoadFreelist: true,
		OpenFile: func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
			file, err = os.OpenFile(name, flag, mode)
			return file, err
		},
	}
	err = guard(func() (err error) {
		db, err = bbolt.Open(path, fileMode, options)
		return err
	})
	var errno syscall.Errno
	switch {
	case err == nil || errors.As(err, &errno):
		return db, err
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, errLocked
	case errors.Is(err, ErrDamaged):
		unlock(file) // bbolt panicked with the file mapped.
		return nil, err
	default:
		return nil, damage("%v", err)
	}
}

// guard turns bbolt's ways of meeting a bad page, a panic or a memory fault, into an error.
func guard(access func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = damage("%.200v", cause)
		}
	}()
	return access()
}

func damage(format string, args ...any) error {
	return fmt.Errorf("%w (%s)", ErrDamaged, fmt.Sprintf(format, args...))
}

func explain(verb, path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s the state file %s: %w", verb, path, err)
}
