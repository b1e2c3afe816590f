package calls

import (
	"cmp"
	"io"
	"io/fs"
	"net/http"

	"github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe/internal/sys/logs"
	"github.com/troupe/troupe/internal/sys/taskio"
	"github.com/troupe/troupe/internal/world/nomad/acl"
)

// FileRequest names a file of an allocation.
type FileRequest struct {
	AllocRequest
	Path string
}

// allowFile returns the request's path as package fs has it, if the caller may read files.
func (c *call) allowFile(r FileRequest) (string, error) {
	if _, err := c.allowAlloc(r.AllocRequest, acl.ReadFS); err != nil {
		return "", err
	}
	return taskio.CleanPath(r.Path)
}

func browse[T any](c *call, r FileRequest, describe func(fs.FS, string) (T, error)) (none T, err error) {
	name, err := c.allowFile(r)
	if err != nil {
		return none, err
	}
	dir, err := c.Node.Files(c.ctx, r.AllocID)
	if err != nil {
		return none, err
	}
	return describe(dir, name)
}

func listFiles(c *call, r FileRequest) (result struct{ Files []api.AllocFileInfo }, err error) {
	result.Files, err = browse(c, r, taskio.List)
	return result, err
}

func statFile(c *call, r FileRequest) (result struct{ Info api.AllocFileInfo }, err error) {
	result.Info, err = browse(c, r, taskio.Stat)
	return result, err
}

// Part chooses a part of a file or of a log, and its form.
type Part struct {
	Origin            string
	Offset            int64
	Follow, PlainText bool
}

func (p Part) check() error {
	if p.Offset < 0 || p.Origin != "" && p.Origin != "start" && p.Origin != "end" {
		return taskio.Errorf(http.StatusBadRequest, "the offset is %d from %.40q, but must be 0 or more from start or end", p.Offset, p.Origin)
	}
	return nil
}

func streamFile(c *call, r struct {
	FileRequest
	Part
	Limit int64
}) error {
	c.watchCaller()
	name, err := c.allowFile(r.FileRequest)
	if err = cmp.Or(err, r.check()); err != nil {
		return err
	}
	frames := &taskio.Frames{File: name}
	file, err := c.Node.ReadFile(c.ctx, r.AllocID, name, logs.FileOptions{
		Offset: r.Offset, FromEnd: r.Origin == "end", Follow: r.Follow, Position: frames.Position, Truncated: frames.Truncated,
	})
	if err != nil {
		return err
	}
	defer file.Close()
	if r.Limit > 0 {
		return c.sendFrames(r.Part, frames, io.LimitReader(file, r.Limit), r.Follow)
	}
	return c.sendFrames(r.Part, frames, file, r.Follow)
}

func streamLogs(c *call, r struct {
	AllocRequest
	Part
	Task, LogType string
}) error {
	c.watchCaller()
	a, err := c.allowAlloc(r.AllocRequest, acl.ReadLogs, acl.ReadFS)
	if err != nil {
		return err
	}
	task, err := a.task(r.Task)
	if err = cmp.Or(err, r.check()); err != nil {
		return err
	}
	if stream := logs.Stream(r.LogType); stream != logs.Stdout && stream != logs.Stderr {
		return taskio.Errorf(http.StatusBadRequest, "the type of log is %.40q, but must be stdout or stderr", r.LogType)
	}
	frames := new(taskio.Frames)
	log, err := c.Node.ReadLogs(c.ctx, task.Task, LogOptions{
		Stderr: r.LogType == "stderr", Offset: r.Offset, FromEnd: r.Origin == "end", Follow: r.Follow, Position: frames.Position, Skipped: frames.Skipped,
	})
	if err != nil {
		return err
	}
	defer log.Close()
	return c.sendFrames(r.Part, frames, log, false)
}

func (c *call) sendFrames(p Part, frames *taskio.Frames, from io.Reader, endsWhenDeleted bool) error {
	if p.PlainText {
		return frames.Copy(func(frame api.StreamFrame) error { return c.send(piece{Payload: frame.Data}) }, from, endsWhenDeleted)
	}
	// A server begins its answer with the first frame, and the nomad command opens stderr only once stdout has begun.
	if p.Follow {
		_ = c.sendJSON(api.StreamFrame{}) // A failure ends the call.
		defer c.keepAlive()()
	}
	return frames.Copy(func(frame api.StreamFrame) error { return c.sendJSON(frame) }, from, endsWhenDeleted)
}
