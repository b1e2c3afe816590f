package live

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"

	"github.com/troupe/troupe/internal/sys/logs"
	"github.com/troupe/troupe/messages"
)

// ReadLog returns what a task has written so far.
func (n *Node) ReadLog(ctx context.Context, task messages.TaskStatus, stream logs.Stream, from logs.Options) (io.ReadCloser, error) {
	if task.Phase != messages.TaskRunning {
		_ = n.keeper.Flush(ctx, task.Task) // its last output may still be in the pipe
	}
	reader, err := logs.Open(ctx, logs.Log{Alloc: n.allocs().Alloc(task.Task.Alloc), Task: task.Task.Name, Stream: stream}, from)
	if errors.Is(err, fs.ErrNotExist) { // nothing has run yet
		return io.NopCloser(strings.NewReader("")), nil
	} else if err != nil {
		return nil, err
	}
	return reader, nil
}

// FollowLog returns a task's output as it is written, until the allocation finishes, the node stops or ctx ends.
func (n *Node) FollowLog(ctx context.Context, task messages.TaskRef, stream logs.Stream, from logs.Options) (io.ReadCloser, error) {
	ctx, cancel := context.WithCancel(ctx)
	finished := make(chan struct{})
	go func() {
		if n.waitUntilFinishedOr(ctx, task.Alloc, func() bool { return false }); ctx.Err() == nil {
			close(finished)
		}
	}()
	from.Follow, from.Until = n.logs, finished
	log, f := logs.Log{Alloc: n.allocs().Alloc(task.Alloc), Task: task.Name, Stream: stream}, &follower{cancel: cancel}
	var err error
	if f.reader, err = logs.Open(ctx, log, from); errors.Is(err, fs.ErrNotExist) {
		// The log does not exist yet, so everything in it will be new.
		if from.FromEnd {
			from.Offset, from.FromEnd = 0, false
		}
		f.open = func() (reader *logs.Reader, err error) {
			n.waitUntilFinishedOr(ctx, task.Alloc, func() bool {
				reader, err = logs.Open(ctx, log, from)
				return !errors.Is(err, fs.ErrNotExist)
			})
			if errors.Is(err, fs.ErrNotExist) {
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

// waitUntilFinishedOr also returns when the allocation is removed, the node stops or ctx ends.
func (n *Node) waitUntilFinishedOr(ctx context.Context, id messages.AllocID, ready func() bool) {
	_ = n.Wait(ctx, func() (bool, error) {
		alloc, ok := n.view.Alloc(id)
		return ready() || !ok || alloc.Status.State.Final(), nil
	})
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
