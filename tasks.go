package troupe

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"time"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/logs"
)

// Exec runs a command as a running task's user, inside its isolation, and returns its
// exit code. The end of ctx, or of the node, kills it. Output with no writer is dropped.
func (n *Node) Exec(ctx context.Context, ref TaskRef, command driver.Command) (int, error) {
	task, err := n.liveTask(ctx, ref)
	if err != nil {
		return 0, err
	}
	if err := n.CheckExec(ctx, ref.Alloc); err != nil {
		return 0, err
	}
	if len(command.Args) == 0 {
		return 0, errorf(ErrInvalid, "there is no command to run")
	}
	code, err := n.live.Exec(ctx, task, command)
	if errors.Is(err, driver.ErrNotFound) {
		return 0, errorf(ErrConflict, "task %q of allocation %s is not running", task.Task.Name, ref.Alloc.Short())
	}
	return code, err
}

// CheckExec returns the error with which [Node.Exec] would refuse the [Caller] of ctx, or nil. It judges
// the whole job, since one task could leave a program for another in a directory that they share.
func (n *Node) CheckExec(ctx context.Context, id AllocID) error {
	alloc, err := n.Alloc(ctx, id)
	if err != nil {
		return err
	}
	return n.checkUse(ctx, alloc.Job)
}

// ActionCommand returns the command and the arguments of one of a task's action blocks, for [Node.Exec].
// They are those of the version that the allocation has, with any credentials in the clear.
func (n *Node) ActionCommand(ctx context.Context, ref TaskRef, name string) ([]string, error) {
	alloc, err := n.Alloc(ctx, ref.Alloc)
	if err = cmp.Or(err, n.CheckExec(ctx, ref.Alloc)); err != nil {
		return nil, err
	}
	task, err := alloc.findTask(ref.Name)
	if err != nil {
		return nil, err
	}
	if action := alloc.Job.Group(alloc.Group).Task(task.Task.Name).Action(name); action != nil {
		return convert(append([]string{action.Command}, action.Args...), n.backend.Secrets().Reveal), nil
	}
	// What an earlier release has stored has its actions only in its source.
	_, id := alloc.Job.Origin()
	saved, err := n.savedSource(alloc.Job.Key, id)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return nil, err
	}
	for _, action := range saved.actions(alloc.Group, task.Task.Name) {
		if action.Name == name {
			return append([]string{action.Command}, action.Args...), nil
		}
	}
	return nil, errorf(ErrNotFound, "task %q has no action %.80q", task.Task.Name, name)
}

// liveTask is [Node.Task] for the calls that a simulated node does not support.
func (n *Node) liveTask(ctx context.Context, ref TaskRef) (Task, error) {
	if n.live == nil {
		return Task{}, errSimulated
	}
	return n.Task(ctx, ref)
}

// LogOptions choose a part of a task's output. The zero value is all of stdout so far.
type LogOptions struct {
	Stderr bool
	// Since, if set, leaves out the lines that were written before then, to about a second.
	Since time.Time
	// Run, if set, chooses the output of the task's run with this number alone. It cannot be followed.
	Run int
	// Offset counts bytes from the start of what rotation has kept of that or, with FromEnd, back from its end.
	Offset  int64
	FromEnd bool
	// Lines, if set, leaves out all but that many last lines of the rest.
	Lines int
	// Inexact, if set, is called by the first Read if the output may begin with more than Since or Run ask for.
	// An earlier release kept no times and runs, and the times of a long log's older lines are coarser.
	Inexact func()
	// Follow waits for more output, across restarts, until the allocation has finished,
	// the node has closed or the context ends.
	Follow bool
	// Skipped, if set, is called by Read with the number of files that rotation
	// deleted before a slow reader reached them.
	Skipped func(files int)
	// Position, if set, is called by each Read that returns bytes, with their file as
	// [Node.Files] names it, and the offset in it at which they end.
	Position func(file string, offset int64)
}

// Logs returns a task's output, across its rotated files. The caller closes it, but
// not during a Read: the end of ctx is what interrupts one.
func (n *Node) Logs(ctx context.Context, ref TaskRef, options LogOptions) (io.ReadCloser, error) {
	task, err := n.liveTask(ctx, ref)
	if err != nil {
		return nil, err
	}
	if err := checkOffset(options.Offset); err != nil {
		return nil, err
	}
	switch {
	case options.Run < 0 || options.Lines < 0:
		return nil, errorf(ErrInvalid, "the run is %d and the number of lines %d, but neither may be negative", options.Run, options.Lines)
	case options.Run != 0 && options.Follow:
		return nil, errorf(ErrInvalid, "the output of one run cannot be followed; follow that of the task")
	case options.Run > task.Run:
		return nil, errorf(ErrNotFound, "task %q of allocation %s has had no run %d; its latest is %d", task.Task.Name, ref.Alloc.Short(), options.Run, task.Run)
	}
	stream := logs.Stdout
	if options.Stderr {
		stream = logs.Stderr
	}
	from := logs.Options{
		Since: options.Since, Run: options.Run, Offset: options.Offset, FromEnd: options.FromEnd, Lines: options.Lines,
		Inexact: options.Inexact, Skipped: options.Skipped, Position: options.Position,
	}
	return n.live.Logs(ctx, task, stream, from, options.Follow)
}

// Files returns an allocation's directory. It serves nothing in a task's secrets/ and
// nothing outside, through links either; those give [fs.ErrPermission]. Its regular
// files are [io.Seeker] and [io.ReaderAt].
func (n *Node) Files(ctx context.Context, id AllocID) (fs.FS, error) {
	if n.live == nil {
		return nil, errSimulated
	}
	if _, err := n.Alloc(ctx, id); err != nil {
		return nil, err
	}
	return n.live.Files(id), nil
}

// FileOptions choose a part of a file. The zero value is all that it holds when it is opened.
type FileOptions struct {
	// Offset counts bytes from the start or, with FromEnd, back from the end.
	Offset  int64
	FromEnd bool
	// Follow waits for more. It ends with [io.EOF] once the file has been deleted or
	// replaced, and with an error once the node has closed or the context ends.
	Follow bool
	// Position is as in [LogOptions].
	Position func(file string, offset int64)
	// Truncated, if set, is called by Read when a followed file has shrunk. It is then read from its start.
	Truncated func()
}

// OpenFile reads or follows a regular file of [Node.Files]. The caller closes it, but
// not during a Read: the end of ctx is what interrupts one.
func (n *Node) OpenFile(ctx context.Context, id AllocID, name string, options FileOptions) (io.ReadCloser, error) {
	dir, err := n.Files(ctx, id)
	if err = cmp.Or(err, checkOffset(options.Offset)); err != nil {
		return nil, err
	}
	return logs.OpenFile(ctx, openFS{dir, n}, name, logs.FileOptions(options))
}

// openFS is an allocation's directory for as long as the node is open.
type openFS struct {
	fs.FS
	node *Node
}

func (o openFS) Stat(name string) (fs.FileInfo, error) {
	if err := o.node.backend.Err(); err != nil {
		return nil, err
	}
	return fs.Stat(o.FS, name)
}

func checkOffset(offset int64) error {
	if offset < 0 {
		return errorf(ErrInvalid, "the offset is %d, but must not be negative", offset)
	}
	return nil
}
