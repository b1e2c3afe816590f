package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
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

// Open opens the store at path for this caller alone, and creates it if there
// is none. It reads the whole file first, so damage is found now and not later.
//
// The node's id, and the records with the lasting keys, are copied to a file beside
// it and outlive its loss. Such records should be small and seldom change.
func Open(path string, lasting ...string) (*Store, error) {
	s := &Store{path: path, lasting: lasting}
	if err := s.open(); err != nil {
		return nil, explain("open", path, err)
	}
	return s, nil
}

func (s *Store) open() error {
	info, err := os.Stat(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		var from remnant
		from, s.replacement = s.readRemnant()
		if err := create(s.path, from); err != nil {
			return err
		}
		info, err = os.Stat(s.path)
	}
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return errors.New("it is not a regular file; move it away, or use another data directory")
	case info.Size() == 0:
		return damage("it is empty")
	}
	// Opening for writing can itself write, so it comes after the inspection.
	if s.identity, err = inspect(s.path, info.Size()); err != nil {
		return err
	}
	if err := os.Chmod(s.path, fileMode); err != nil {
		return err
	}
	if s.db, err = openBolt(s.path, false); err != nil {
		return err
	}
	_ = s.keepRemnant()
	return nil
}

// create makes the file appear complete or not at all, so that a crash at the
// first start never looks like damage.
func create(path string, from remnant) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(dir, "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	draft.Close()
	db, err := openBolt(draft.Name(), false)
	if err != nil {
		return err
	}
	if err := errors.Join(db.Update(func(tx *bbolt.Tx) error { return initialise(tx, from) }), db.Close()); err != nil {
		return err
	}
	// Unlike a rename, a link cannot replace the file of a node that won the race.
	if err := os.Link(draft.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	parent, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer parent.Close()
	return parent.Sync()
}

func inspect(path string, size int64) (identity Identity, err error) {
	db, err := openBolt(path, true)
	if err != nil {
		return Identity{}, err
	}
	defer db.Close()
	file, err := os.Open(path)
	if err != nil {
		return Identity{}, err
	}
	defer file.Close()
	err = guard(func() error {
		return db.View(func(tx *bbolt.Tx) (err error) {
			if tx.Size() > size {
				return damage("it is cut short")
			}
			if err := checkPages(tx, file); err != nil {
				return err
			}
			identity, err = verify(tx)
			return err
		})
	})
	return identity, err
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
		return nil, fmt.Errorf("%w; stop that node, or use another data directory", ErrLocked)
	case errors.Is(err, ErrDamaged):
		// bbolt panicked with the file mapped, and the mapping would keep the lock.
		_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN)
		file.Close()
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
	return fmt.Errorf("%w (%s); restore it from a backup, or move it away to start with no jobs or variables: "+
		"the next start then ends all running tasks, deregisters their services, and deletes their directories and logs", ErrDamaged, fmt.Sprintf(format, args...))
}

func explain(verb, path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s the state file %s: %w", verb, path, err)
}
