package client

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/sys/taskio"
)

// Logs returns a task's output. The caller closes it.
func (c *Client) Logs(ctx context.Context, task troupe.TaskRef, options troupe.LogOptions) (io.ReadCloser, error) {
	query := url.Values{
		"task": {task.Name}, "follow": {strconv.FormatBool(options.Follow)}, "offset": {strconv.FormatInt(options.Offset, 10)},
		"run": {strconv.Itoa(options.Run)}, "lines": {strconv.Itoa(options.Lines)},
	}
	if options.Stderr {
		query.Set("type", "stderr")
	}
	if options.FromEnd {
		query.Set("origin", "end")
	}
	setSince(query, options.Since)
	response, err := c.open(ctx, http.MethodGet, "/v1/client/fs/logs/"+string(task.Alloc), query, nil)
	if err != nil {
		return nil, err
	}
	return &framedLog{
		Closer: response.Body, frames: json.NewDecoder(response.Body), skipped: options.Skipped, inexact: options.Inexact,
		ended: func(err error) error {
			if options.Follow {
				return c.cutShort(ctx, err)
			}
			return err
		},
	}, nil
}

// framedLog reads the data of a stream's frames.
type framedLog struct {
	io.Closer
	frames  *json.Decoder
	skipped func(files int)
	inexact func()
	ended   func(error) error
	unread  []byte
}

func (l *framedLog) Read(p []byte) (int, error) {
	for len(l.unread) == 0 {
		var frame nomad.StreamFrame
		if err := l.frames.Decode(&frame); err != nil {
			return 0, l.ended(err)
		}
		var files int
		if _, err := fmt.Sscanf(frame.FileEvent, taskio.SkippedEvent, &files); err == nil && l.skipped != nil {
			l.skipped(files)
		}
		if frame.FileEvent == taskio.InexactEvent && l.inexact != nil {
			l.inexact()
		}
		l.unread = frame.Data
	}
	n := copy(p, l.unread)
	l.unread = l.unread[n:]
	return n, nil
}
