package api

import (
	"cmp"
	"io"
	"io/fs"
	"math"
	"net/http"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/sys/taskio"
)

// rawContent is never a type that a browser would run: tasks choose what their files hold.
const rawContent = "text/plain; charset=utf-8"

// pathFile is the file that a route is about, in its allocation's directory.
func pathFile(c *call) (string, error) { return taskio.CleanPath(c.query.Get("path")) }

func pathDir(c *call) (fs.FS, error) { return c.node.Files(c.ctx, troupe.AllocID(c.name)) }

func statFile(c *call, name string, dir fs.FS) error { return c.respondOrFail(taskio.Stat(dir, name)) }

func listFiles(c *call, name string, dir fs.FS) error { return c.respondOrFail(taskio.List(dir, name)) }

// limitParam reads how many bytes to send at most. Nomad's clients say "all" with 0 or -1.
func (c *call) limitParam() int64 {
	if c.query.Get("limit") == "-1" {
		return math.MaxInt64
	}
	return cmp.Or(c.intParam("limit"), math.MaxInt64)
}

func (c *call) openFile(name string, options troupe.FileOptions) (io.ReadCloser, error) {
	if err := cmp.Or(c.err, c.acquireStream()); err != nil {
		return nil, err
	}
	return c.node.OpenFile(c.ctx, troupe.AllocID(c.name), name, options)
}

func readFile(c *call, name string) error {
	limit := c.limitParam()
	file, err := c.openFile(name, troupe.FileOptions{Offset: c.intParam("offset")})
	if err != nil {
		return err
	}
	defer file.Close()
	c.startResponse(http.StatusOK, rawContent)
	_, err = io.Copy(c.w, io.LimitReader(file, limit))
	return err
}

func (c *call) streamFrames(frames *taskio.Frames, from io.Reader, endsWhenDeleted bool) error {
	return c.stream("application/json", "{}\n", func(s *stream) error {
		return frames.Copy(func(frame nomad.StreamFrame) error { return s.send(frame) }, from, endsWhenDeleted)
	})
}

func streamFile(c *call, name string) error {
	frames := &taskio.Frames{File: name}
	options := troupe.FileOptions{
		Offset: c.intParam("offset"), FromEnd: c.choiceParam("origin", "start", "end"), Follow: c.boolParam("follow", true),
		Position: frames.Position, Truncated: frames.Truncated,
	}
	file, err := c.openFile(name, options)
	if err != nil {
		return err
	}
	defer file.Close()
	return c.streamFrames(frames, file, options.Follow)
}

func streamLogs(c *call) error {
	options := troupe.LogOptions{
		Stderr: c.choiceParam("type", "stdout", "stderr"), Follow: c.boolParam("follow", false),
		Offset: c.intParam("offset"), FromEnd: c.choiceParam("origin", "start", "end"),
		Since: c.timeParam("since"), Run: int(c.intParam("run")), Lines: int(c.intParam("lines")),
	}
	plain, frames := c.boolParam("plain", false), new(taskio.Frames)
	task, err := pathTask(c)
	if err := cmp.Or(c.err, err, c.acquireStream()); err != nil {
		return err
	}
	if !plain {
		options.Position, options.Skipped, options.Inexact = frames.Position, frames.Skipped, frames.Inexact
	}
	logs, err := c.node.Logs(c.ctx, task.Task, options)
	if err != nil {
		return err
	}
	defer logs.Close()
	if !plain {
		return c.streamFrames(frames, logs, false)
	}
	return c.stream(rawContent, "", func(s *stream) error {
		_, err := io.Copy(s, logs)
		return err
	})
}
