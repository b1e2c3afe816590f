package troupe

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/engine/request"
	"github.com/troupe/troupe/internal/sys/logs"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/effect"
)

// Exec runs a command as a running task's user, inside its isolation, and returns its
// exit code. The end of ctx, or of the node, kills it. Output with no writer is dropped.
func (n *Node) Exec(ctx context.Context, ref TaskRef, command driver.Command) (int, error) {
	task, err := n.Task(ctx, ref)
	if err != nil {
		return 0, err
	}
	if len(command.Args) == 0 {
		return 0, request.Invalid("there is no command to run")
	}
	if command.Stdout == nil {
		command.Stdout = io.Discard
	}
	if command.Stderr == nil {
		command.Stderr = io.Discard
	}
	if task.Phase.Alive() {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(n.loop.Context(), cancel)()
		code, err := n.world.host.Exec(ctx, effect.RunRef{Task: task.Task, Run: task.Run, Driver: task.Driver}, command)
		if err != nil && n.loop.Context().Err() != nil {
			return 0, ErrClosed
		} else if !errors.Is(err, driver.ErrNotFound) {
			return code, err
		}
	}
	return 0, request.Conflict("task %q of allocation %s is not running", task.Task.Name, ref.Alloc.Short())
}

// LogOptions choose a part of a task's output. The zero value is all of stdout so far.
type LogOptions struct {
	Stderr bool
	// Offset counts bytes from the start of what rotation has kept or, with FromEnd, back from the end.
	Offset  int64
	FromEnd bool
	// Follow waits for more output, across restarts, until the allocation has finished,
	// the node has closed or the context ends.
	Follow bool
	// Skipped, if set, is called by Read in the place of files that rotation has
	// deleted before a slow reader came to them.
	Skipped func(files int)
}

// Logs returns a task's output, across its rotated files. The caller closes it, but
// not during a Read: the end of ctx is what interrupts one.
func (n *Node) Logs(ctx context.Context, ref TaskRef, options LogOptions) (io.ReadCloser, error) {
	task, err := n.Task(ctx, ref)
	if err != nil {
		return nil, err
	}
	if options.Offset < 0 {
		return nil, request.Invalid("the offset is %d, but must not be negative", options.Offset)
	}
	log := logs.Log{Alloc: n.allocDir(ref.Alloc), Task: task.Task.Name, Stream: logs.Stdout}
	if options.Stderr {
		log.Stream = logs.Stderr
	}
	if options.Follow {
		return n.follow(ctx, ref.Alloc, log, options)
	}
	if task.Phase != messages.TaskRunning {
		_ = n.world.keeper.Flush(ctx, task.Task) // its last words may still be in the pipe
	}
	reader, err := logs.Open(ctx, log, logs.Options{Offset: options.Offset, FromEnd: options.FromEnd, Skipped: options.Skipped})
	if errors.Is(err, fs.ErrNotExist) { // nothing has run yet
		return io.NopCloser(strings.NewReader("")), nil
	} else if err != nil {
		return nil, err
	}
	return reader, nil
}

func (n *Node) follow(ctx context.Context, id AllocID, log logs.Log, options LogOptions) (io.ReadCloser, error) {
	ctx, cancel := context.WithCancel(ctx)
	f := &follower{cancel: cancel}
	finished := make(chan struct{})
	go func() {
		if _, err := n.WaitAlloc(ctx, id, nil); err == nil || ctx.Err() == nil {
			close(finished)
		}
	}()
	from := logs.Options{Offset: options.Offset, FromEnd: options.FromEnd, Skipped: options.Skipped, Follow: n.world.logs, Until: finished}
	var err error
	if f.reader, err = logs.Open(ctx, log, from); errors.Is(err, fs.ErrNotExist) {
		// The directory is yet to be made, so all that it will hold is new.
		if from.FromEnd {
			from.Offset, from.FromEnd = 0, false
		}
		f.open = func() (reader *logs.Reader, err error) {
			_, waitErr := n.WaitAlloc(ctx, id, func(a Alloc) bool {
				reader, err = logs.Open(ctx, log, from)
				return !errors.Is(err, fs.ErrNotExist) || a.State.Final()
			})
			if reader == nil && (waitErr != nil || errors.Is(err, fs.ErrNotExist)) {
				return nil, cmp.Or(ctx.Err(), io.EOF)
			}
			return reader, err
		}
	} else if err != nil {
		cancel()
		return nil, err
	}
	return f, nil
}

// follower reads a log that may not exist yet.
type follower struct {
	reader *logs.Reader
	open   func() (*logs.Reader, error) // waits for it
	cancel context.CancelFunc
}

func (f *follower) Read(p []byte) (_ int, err error) {
	if f.reader == nil {
		if f.reader, err = f.open(); err != nil {
			return 0, err
		}
	}
	return f.reader.Read(p)
}

func (f *follower) Close() error {
	f.cancel()
	if f.reader == nil {
		return nil
	}
	return f.reader.Close()
}

// Check is the latest outcome of a check.
type Check struct {
	ID, Name, Service string
	Task              string // empty for a check of a group's service
	// Status is empty unless the node knows it. It asks Consul only while a rollout or
	// check_restart depends on the answer.
	Status messages.CheckStatus
	// Output is set for the checks that the node runs itself: scripts, and those of built-in services.
	Output string
}

// Checks lists the checks of an allocation's running services.
func (n *Node) Checks(ctx context.Context, id AllocID) (checks []Check, err error) {
	alloc, err := n.Alloc(ctx, id)
	for _, endpoint := range alloc.Services.Endpoints {
		for _, probe := range endpoint.Probes {
			checks = append(checks, Check{
				ID: probe.ID, Name: probe.Check.Name, Service: endpoint.Service.Name, Task: endpoint.Task,
				Status: alloc.Services.Checks[probe.ID], Output: n.world.host.CheckOutput(probe.ID),
			})
		}
	}
	return checks, err
}
