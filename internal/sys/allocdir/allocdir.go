// Package allocdir creates the directories of allocations, and is the only way to access
// them. Tasks can write there and the agent may be root, so every path is resolved one
// step at a time from open directory handles, and unexpected file types are refused.
//
//	ALLOC/alloc/{data,logs,tmp}      shared by the allocation's tasks
//	ALLOC/TASK/{local,secrets,tmp}   one task's own
//
// ALLOC is closed to all but the agent and the users of its tasks.
package allocdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/troupe/troupe/messages"
)

// Errors to test for with errors.Is, besides fs.ErrNotExist. Retrying fixes none of them.
var (
	ErrEscapes  = errors.New("the path leads outside the directories that may be used")
	ErrSecret   = errors.New("secrets are never served")
	ErrFileType = errors.New("unexpected kind of file")
	ErrTooLarge = errors.New("the file is too large")
	ErrName     = errors.New("not usable as a directory name")
)

// IsPermanent reports whether err is one of the errors above, or says that a path can never be used.
func IsPermanent(err error) bool {
	return IsRefused(err) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ENAMETOOLONG) || errors.Is(err, syscall.ELOOP) || errors.Is(err, syscall.EINVAL)
}

// IsRefused reports whether err is one of the errors above.
func IsRefused(err error) bool {
	refusals := []error{ErrEscapes, ErrSecret, ErrFileType, ErrTooLarge, ErrName}
	return slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) })
}

const (
	shared  = "alloc"
	secrets = "secrets"
	// sharedLink is the target of the symbolic link from a task's directory to the shared one.
	sharedLink = "../" + shared
)

// StagingPrefix starts the names of the directories, at the top of an allocation, that artifacts are downloaded to.
const StagingPrefix = ".artifact-"

// Dir is the absolute path that holds a directory for each allocation.
type Dir string

// Alloc is one allocation's directory. It holds nothing open.
type Alloc struct {
	dir Dir
	id  string
}

// Task is one task's view of its allocation: its own directory and the shared one.
type Task struct {
	alloc Alloc
	name  string
}

// Alloc returns an allocation's directory, which need not exist.
func (d Dir) Alloc(id messages.AllocID) Alloc { return Alloc{d, string(id)} }

// TaskAt undoes [Task.Path].
func TaskAt(path string) Task {
	alloc := filepath.Dir(path)
	return Dir(filepath.Dir(alloc)).Alloc(messages.AllocID(filepath.Base(alloc))).Task(filepath.Base(path))
}

// Alloc returns the directory of the task's allocation.
func (t Task) Alloc() Alloc { return t.alloc }

// Task returns a task's directory, which need not exist.
func (d Dir) Task(ref messages.TaskRef) Task { return d.Alloc(ref.Alloc).Task(ref.Name) }

// Task returns a task's directory, which need not exist.
func (a Alloc) Task(name string) Task { return Task{a, name} }

// Path returns the allocation's directory on the host.
func (a Alloc) Path() string { return filepath.Join(string(a.dir), a.id) }

// Exists reports whether the allocation's directory is there, or may be.
func (a Alloc) Exists() bool {
	_, err := os.Lstat(a.Path())
	return !errors.Is(err, fs.ErrNotExist)
}

// SharedPath returns the shared alloc/ on the host.
func (a Alloc) SharedPath() string { return filepath.Join(a.Path(), shared) }

// Path returns the task's directory on the host.
func (t Task) Path() string { return filepath.Join(t.alloc.Path(), t.name) }

// StagingPath returns where the task's artifacts are downloaded. No task can reach it.
func (t Task) StagingPath() string { return filepath.Join(t.alloc.Path(), StagingPrefix+t.name) }

// OpenTop opens the allocation's own directory, for files whose names begin with [ReservedPrefix].
func (a Alloc) OpenTop() (*os.Root, error) { return a.open() }

// OpenShared opens the shared alloc/, which no task can replace.
func (a Alloc) OpenShared() (*os.Root, error) { return a.open(shared) }

// OpenLogs opens alloc/logs. Use [OpenRegular] for the files in it.
func (a Alloc) OpenLogs() (*os.Root, error) { return a.open(shared, "logs") }

// open opens the allocation's directory, or the one that names lead to from there, through no link.
func (a Alloc) open(names ...string) (*os.Root, error) {
	if err := checkName(a.id); err != nil {
		return nil, err
	}
	dir, err := os.OpenRoot(a.Path())
	for i := 0; i < len(names) && err == nil; i++ {
		parent := dir
		dir, err = openDir(parent, names[i])
		parent.Close()
	}
	return dir, pathError("open", filepath.Join(a.Path(), filepath.Join(names...)), err)
}

// taskNames lists the directories beside the shared one.
func (a Alloc) taskNames() (names []string, err error) {
	entries, err := os.ReadDir(a.Path())
	for _, entry := range entries {
		if entry.IsDir() && entry.Name() != shared && !strings.HasPrefix(entry.Name(), ReservedPrefix) {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

func (t Task) check() error {
	if t.name == shared || strings.HasPrefix(t.name, StagingPrefix) || strings.HasPrefix(t.name, ReservedPrefix) {
		return fmt.Errorf("%q is %w", t.name, ErrName)
	}
	return checkName(t.name)
}

func checkName(name string) error {
	if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") {
		return fmt.Errorf("%q is %w", name, ErrName)
	}
	return nil
}

// pathError wraps err with the whole path as the caller gave it, not the step of it that failed.
func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	} else if inner, ok := errors.AsType[*os.LinkError](err); ok {
		err = inner.Err
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}
