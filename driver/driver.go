// Package driver is the contract between Troupe and whatever runs a task.
// Troupe brings raw_exec, exec, java and docker; an embedder adds its own through the
// node's Config.
//
// A driver makes one attempt at each call and decides nothing: retries,
// restarts and kill timeouts are the node's. Every method may be called again
// for the same ID, also by a later agent process, and from many goroutines.
// Package drivertest checks that a driver keeps this contract.
package driver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"
)

// Driver runs tasks.
type Driver interface {
	// Traits describes the driver. It is cheap and constant.
	Traits() Traits

	// Validate checks a task's config block when its job is submitted. Texts may
	// still hold ${...} references.
	Validate(config json.RawMessage) error

	// Start starts a run, or returns the run that has this ID already. The run
	// outlives ctx. A plain error counts against the restart policy; see
	// ErrFatal, ErrTemporary and ErrNodeTrouble for the others.
	Start(ctx context.Context, task *Task) (Handle, error)

	// Inspect finds a run, whether it is running or has ended. It returns
	// ErrNotFound if the run never started or has been removed.
	Inspect(ctx context.Context, id ID) (Handle, error)

	// Wait returns once the run has ended and nothing of it runs any more, or when ctx ends.
	// An error together with an Unknown exit says that the run has ended, and that a later call may tell how.
	Wait(ctx context.Context, id ID) (Exit, error)

	// Signal signals the run's main process. It returns ErrNotFound if that has ended.
	Signal(ctx context.Context, id ID, sig syscall.Signal) error

	// Kill ends every process of the run at once. A run that has ended is no error.
	Kill(ctx context.Context, id ID) error

	// Exec runs a command as the task's user, inside its isolation and with its
	// environment, and returns the exit code. The end of ctx kills the command.
	// It returns ErrNotFound if the run has ended, and ErrNodeTrouble if ctx ends
	// before the command could be started.
	Exec(ctx context.Context, id ID, cmd Command) (int, error)

	// Remove kills what is left of a run and forgets it. An unknown run is no error.
	Remove(ctx context.Context, id ID) error

	// List returns the runs of this node that have not been removed.
	List(ctx context.Context) ([]ID, error)
}

// Checker is a Driver that can do a dry run. The node asks it before it stops a healthy
// task for a restart or an update, and leaves the task running while it gets an error.
// So a Checker returns nil where it cannot tell.
type Checker interface {
	// CheckNode returns what would keep the driver from starting any task now.
	CheckNode(ctx context.Context) error

	// CheckStart returns the error that Start would. The task's previous run is still
	// running, and must not be disturbed. Stdout and Stderr are empty.
	CheckStart(ctx context.Context, task *Task) error
}

// Pinger is a Driver that can tell cheaply whether it works. While an unfinished task needs a driver, the
// node asks it every five seconds, and when a call has failed with ErrNodeTrouble. Two failures in a row are
// trouble of the node, during which the state of the driver's runs counts as unknown. Nothing is restarted or
// killed for it.
//
// Any other driver is asked to Inspect a run that does not exist, where only ErrNodeTrouble,
// ErrTemporary and a late answer are failures, and then for its CheckNode if it is a Checker.
type Pinger interface {
	// Ping returns an error if the driver cannot tell now which of its runs have ended.
	Ping(ctx context.Context) error
}

// OOMWatcher is a Driver that can tell when a run loses a process for lack of memory, and goes on.
type OOMWatcher interface {
	// WatchOOM returns at once. Until stop is called, it reports the run's count when that rises, or is
	// above 0 already. It does not report a kill that ends the run. A count may be repeated.
	WatchOOM(id ID, report func(OOM)) (stop func())
}

// OOM counts the processes of a run that have been killed for lack of memory since its start.
type OOM struct {
	Kills   int
	LimitMB int // 0 if the run has no limit of its own
}

// StopSignaler is a Driver whose stop signal differs from run to run, as an image's may.
type StopSignaler interface {
	// SignalStop asks a run whose task has no kill_signal to stop. Its errors are those of Signal.
	SignalStop(ctx context.Context, id ID) error
}

// AllocLister is a Driver that can list one allocation's runs at less cost than all of them.
type AllocLister interface {
	// ListAlloc is List for one allocation. The node ignores any other runs in the answer.
	ListAlloc(ctx context.Context, alloc string) ([]ID, error)
}

// ImageCollector is a Driver with the Image trait that can remove the images it has fetched. The node decides when.
type ImageCollector interface {
	// WatchImages returns those that no run uses, in a stable order, as soon as they are not the known ones.
	WatchImages(ctx context.Context, known []Image) ([]Image, error)

	// RemoveImage removes one of them. It does nothing if the image is gone, or has been used since.
	RemoveImage(ctx context.Context, image Image) error
}

// Image is an image that a driver has fetched. It holds nothing secret.
type Image struct {
	ID   string
	Uses int // changes with each use, and survives a restart of the agent
}

// Errors that the node distinguishes, with errors.Is.
var (
	// ErrNotFound says that there is no such run, or that it has ended.
	ErrNotFound = errors.New("the task is not running")
	// ErrFatal marks an error that no retry can fix, such as a missing program.
	ErrFatal = errors.New("fatal")
	// ErrTemporary marks an error that is worth retrying soon, such as a broken
	// download. A start that keeps failing with one counts against the restart policy.
	ErrTemporary = errors.New("temporary")
	// ErrNodeTrouble marks an error that any task would get, such as an engine that
	// does not answer. The node waits it out: it uses up no restart, fails no check
	// and gets no task killed. See IsNodeTrouble.
	ErrNodeTrouble = errors.New("node trouble")
)

// Fatal marks err as ErrFatal and keeps its text.
func Fatal(err error) error { return marked{err, ErrFatal} }

// Temporary marks err as ErrTemporary and keeps its text.
func Temporary(err error) error { return marked{err, ErrTemporary} }

// NodeTrouble marks err as ErrNodeTrouble and as ErrTemporary, and keeps its text.
func NodeTrouble(err error) error { return marked{Temporary(err), ErrNodeTrouble} }

var nodeTroubles = []error{
	ErrNodeTrouble,
	syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.ENOBUFS, syscall.EAGAIN,
	syscall.ENOSPC, syscall.EDQUOT, syscall.EROFS, syscall.EIO,
}

// IsNodeTrouble reports whether err is marked as ErrNodeTrouble, or wraps an error by
// which the system says that it lacks descriptors, memory, processes or a disk that
// works. That takes precedence over any other mark.
func IsNodeTrouble(err error) bool {
	return slices.ContainsFunc(nodeTroubles, func(trouble error) bool { return errors.Is(err, trouble) })
}

type marked struct{ err, mark error }

func (m marked) Error() string   { return m.err.Error() }
func (m marked) Unwrap() []error { return []error{m.err, m.mark} }

// Traits are what the node must know about a driver.
type Traits struct {
	// Isolated drivers show a task its directories as /alloc, /local and
	// /secrets. Other tasks get the host's paths.
	Isolated bool
	// Image drivers bring an environment of their own, and get none of the host's.
	Image bool
	// StopSignal is sent to stop a task that has no kill_signal. Zero means SIGINT.
	StopSignal syscall.Signal
	// DefaultUser is the host's user as whom the driver runs a task that names none, and
	// who owns that task's files. Empty means the agent's own.
	DefaultUser string
	// EnvoyImage says that the config has the keys image and command, as docker's does. The node
	// then sets a Connect proxy's image, and takes a proxy without a command to be Envoy.
	EnvoyImage bool
	// QuickStart says that Start downloads nothing, so the node may limit how many starts run at once.
	QuickStart bool
	// LimitsMemory says that a task cannot use more than its Resources allow. The memory that
	// its job states then counts against the node's.
	LimitsMemory bool
}

// ID names one run of a task. Each restart is a new run.
type ID struct {
	Alloc string
	Task  string
	Run   int
}

func (id ID) String() string { return fmt.Sprintf("%s/%s#%d", id.Alloc, id.Task, id.Run) }

// Handle describes a run that has started.
type Handle struct {
	PID     int    // on the host; 0 if there is none
	Address string // the run's own IP address, if the driver gave it one
	// Advertise says that others reach the run at Address, so that its services have it by default.
	Advertise bool
}

// Exit is how a run ended.
type Exit struct {
	Code    int
	Signal  syscall.Signal // the signal that ended it, or 0
	OOM     bool           // it was killed for exceeding its memory limit
	Unknown bool           // nobody saw it end, so the other fields mean nothing

	// ChildOOM says that one of its processes was killed for lack of memory, and
	// that the run ended in another way. It does not make the run a failure.
	ChildOOM bool
}

// Command is a command to run inside a task.
type Command struct {
	Args           []string
	Stdin          io.Reader // may be nil
	Stdout, Stderr io.Writer
	TTY            bool
	Resize         <-chan Size // may be nil

	// Started may be nil. A driver that can be slow to start the command calls it once
	// the command has started, so that the wait does not count against a script's time-out.
	Started func()
}

// Size is the size of a terminal.
type Size struct {
	Rows, Columns uint16
}
