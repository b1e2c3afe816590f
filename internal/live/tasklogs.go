package live

import (
	"context"
	"io"

	"github.com/troupe/troupe/internal/sys/logs"
	"github.com/troupe/troupe/messages"
)

// Logs returns what a task has written so far. With follow, it goes on until the
// allocation finishes, the node stops or ctx ends.
func (n *Node) Logs(ctx context.Context, task messages.TaskStatus, stream logs.Stream, from logs.Options, follow bool) (io.ReadCloser, error) {
	ref := task.Task
	ctx, cancel := context.WithCancel(ctx)
	if follow {
		finished := make(chan struct{})
		from.Follow, from.Until = n.logs, finished
		go func() {
			_ = n.Wait(ctx, func() (bool, error) { // An error, too, means that no more will come.
				alloc, ok := n.view.Alloc(ref.Alloc)
				return !ok || alloc.Status.State.Final(), nil
			})
			if ctx.Err() == nil {
				close(finished)
			}
		}()
	} else if task.Phase != messages.TaskRunning {
		_ = n.keeper.Flush(ctx, ref) // Its last output may still be in the pipe.
	}
	reader, err := logs.Open(ctx, logs.Log{Alloc: n.allocs().Alloc(ref.Alloc), Task: ref.Name, Stream: stream}, from)
	if err != nil {
		cancel()
		return nil, err
	}
	return logReader{reader, cancel}, nil
}

// logReader stops waiting for the allocation when it is closed.
type logReader struct {
	*logs.Reader
	cancel context.CancelFunc
}

func (r logReader) Close() error {
	r.cancel()
	return r.Reader.Close()
}
