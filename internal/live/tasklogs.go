package live

import (
	"context"
	"io"

	"github.com/troupe/troupe/internal/sys/logs"
	"github.com/troupe/troupe/messages"
)

// ReadLog returns what a task has written so far.
func (n *Node) ReadLog(ctx context.Context, task messages.TaskStatus, stream logs.Stream, from logs.Options) (io.ReadCloser, error) {
	if task.Phase != messages.TaskRunning {
		_ = n.keeper.Flush(ctx, task.Task) // its last output may still be in the pipe
	}
	return n.openLog(ctx, task.Task, stream, from)
}

func (n *Node) openLog(ctx context.Context, task messages.TaskRef, stream logs.Stream, from logs.Options) (io.ReadCloser, error) {
	reader, err := logs.Open(ctx, logs.Log{Alloc: n.allocs().Alloc(task.Alloc), Task: task.Name, Stream: stream}, from)
	if err != nil {
		return nil, err
	}
	return reader, nil
}

// FollowLog returns a task's output as it is written, until the allocation finishes, the node stops or ctx ends.
func (n *Node) FollowLog(ctx context.Context, task messages.TaskRef, stream logs.Stream, from logs.Options) (io.ReadCloser, error) {
	ctx, cancel := context.WithCancel(ctx)
	finished := make(chan struct{})
	go func() {
		_ = n.Wait(ctx, func() (bool, error) { // An error, too, means that no more will come.
			alloc, ok := n.view.Alloc(task.Alloc)
			return !ok || alloc.Status.State.Final(), nil
		})
		if ctx.Err() == nil {
			close(finished)
		}
	}()
	from.Follow, from.Until = n.logs, finished
	reader, err := n.openLog(ctx, task, stream, from)
	if err != nil {
		cancel()
		return nil, err
	}
	return follower{reader, cancel}, nil
}

// follower stops waiting for the allocation when it is closed.
type follower struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (f follower) Close() error {
	f.cancel()
	return f.ReadCloser.Close()
}
