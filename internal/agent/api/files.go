package api

import (
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"math"
	"net/http"
	"os"
	"path"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/sys/wait"
)

const (
	// rawContent is never a type that a browser would run: tasks choose what their files hold.
	rawContent = "text/plain; charset=utf-8"
	// followInterval is how often a followed file is polled.
	followInterval = 250 * time.Millisecond
)

// withFile makes the handler of a route about a path in an allocation's directory. The
// directory itself refuses secrets, and links that lead out.
func withFile(handle func(c *call, dir fs.FS, name string) error) handler {
	return func(c *call) error {
		name := path.Clean(strings.TrimLeft(c.query.Get("path"), "/"))
		if !fs.ValidPath(name) {
			return errorWithStatus(http.StatusForbidden, "the path %.200q is not inside the allocation's directory", c.query.Get("path"))
		}
		dir, err := c.node.Files(c.ctx, troupe.AllocID(c.name))
		if err != nil {
			return err
		}
		return handle(c, dir, name)
	}
}

func fileInfo(info fs.FileInfo) nomad.AllocFileInfo {
	return nomad.AllocFileInfo{Name: info.Name(), IsDir: info.IsDir(), Size: info.Size(), FileMode: info.Mode().String(), ModTime: info.ModTime()}
}

func statFile(c *call, dir fs.FS, name string) error {
	info, err := fs.Stat(dir, name)
	if err != nil {
		return err
	}
	shown := fileInfo(info)
	if file, _, err := openRegular(dir, name); err == nil {
		defer file.Close()
		head, _ := io.ReadAll(io.LimitReader(file, 512)) // A failed read only makes the type less exact.
		shown.ContentType = http.DetectContentType(head)
	}
	return c.respond(shown)
}

func listFiles(c *call, dir fs.FS, name string) error {
	if info, err := fs.Stat(dir, name); err == nil && !info.IsDir() {
		return badRequest("%q is not a directory", name)
	}
	entries, err := fs.ReadDir(dir, name)
	if err != nil {
		return err
	}
	shown := []nomad.AllocFileInfo{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil { // It may have gone since.
			shown = append(shown, fileInfo(info))
		}
	}
	return c.respond(shown)
}

type regularFile interface {
	fs.File
	io.ReaderAt
}

func openRegular(dir fs.FS, name string) (regularFile, fs.FileInfo, error) {
	file, err := dir.Open(name)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if regular, ok := file.(regularFile); ok && err == nil && info.Mode().IsRegular() {
		return regular, info, nil
	}
	file.Close()
	return nil, nil, cmp.Or(err, badRequest("%q is not a regular file", name))
}

// limitParam reads how many bytes to send at most. Nomad's clients say "all" with 0 or -1.
func (c *call) limitParam() int64 {
	if c.query.Get("limit") == "-1" {
		return math.MaxInt64
	}
	return cmp.Or(c.intParam("limit"), math.MaxInt64)
}

func readFile(c *call, dir fs.FS, name string) error {
	offset, limit := c.intParam("offset"), c.limitParam()
	if err := cmp.Or(c.err, c.acquireStream()); err != nil {
		return err
	}
	file, info, err := openRegular(dir, name)
	if err != nil {
		return err
	}
	defer file.Close()
	c.startResponse(http.StatusOK, rawContent)
	_, err = io.Copy(c.w, io.NewSectionReader(file, offset, min(limit, max(0, info.Size()-offset))))
	return err
}

// frames sends what is written to it as Nomad's stream frames.
type frames struct {
	to     *stream
	file   string
	offset int64
}

func (f *frames) Write(data []byte) (int, error) {
	f.offset += int64(len(data))
	return len(data), f.to.send(nomad.StreamFrame{File: f.file, Offset: f.offset, Data: data})
}

func (f *frames) event(what string) error {
	return f.to.send(nomad.StreamFrame{File: f.file, FileEvent: what})
}

func (c *call) streamFrames(file string, offset int64, produce func(*frames) error) error {
	return c.stream("application/json", "{}\n", func(s *stream) error { return produce(&frames{s, file, offset}) })
}

func streamFile(c *call, dir fs.FS, name string) error {
	offset, fromEnd, follow := c.intParam("offset"), c.choiceParam("origin", "start", "end"), c.boolParam("follow", true)
	if err := cmp.Or(c.err, c.acquireStream()); err != nil {
		return err
	}
	file, info, err := openRegular(dir, name)
	if err != nil {
		return err
	}
	defer file.Close()
	if offset = min(offset, info.Size()); fromEnd {
		offset = info.Size() - offset
	}
	return c.streamFrames(name, offset, func(out *frames) error {
		for buffer := make([]byte, 32<<10); ; {
			// Stat before reading, so that the last bytes of a deleted file are sent too.
			now, gone := fs.Stat(dir, name)
			if _, err := io.CopyBuffer(out, io.NewSectionReader(file, out.offset, math.MaxInt64), buffer); err != nil || !follow {
				return err
			}
			own, err := file.Stat()
			switch {
			case err != nil:
				return err
			case gone != nil || !os.SameFile(now, own):
				return out.event("file deleted")
			case own.Size() < out.offset:
				out.offset, err = 0, out.event("file truncated")
			default:
				err = wait.Sleep(c.ctx, followInterval)
			}
			if err != nil {
				return err
			}
		}
	})
}

// SkippedEvent is the format of the FileEvent for log files that were rotated away unread.
const SkippedEvent = "%d files skipped"

func streamLogs(c *call) error {
	options := troupe.LogOptions{
		Stderr: c.choiceParam("type", "stdout", "stderr"), Follow: c.boolParam("follow", false),
		Offset: c.intParam("offset"), FromEnd: c.choiceParam("origin", "start", "end"),
	}
	plain := c.boolParam("plain", false)
	task, err := pathTask(c)
	if err := cmp.Or(c.err, err, c.acquireStream()); err != nil {
		return err
	}
	var framed *frames
	options.Skipped = func(files int) {
		if framed != nil {
			_ = framed.event(fmt.Sprintf(SkippedEvent, files)) // The next write fails too.
		}
	}
	logs, err := c.node.Logs(c.ctx, task.Task, options)
	if err != nil {
		return err
	}
	defer logs.Close()
	copyTo := func(w io.Writer) error {
		_, err := io.Copy(w, logs)
		return err
	}
	if plain {
		return c.stream(rawContent, "", func(s *stream) error { return copyTo(s) })
	}
	start := options.Offset
	if options.FromEnd {
		start = 0
	}
	name := fmt.Sprintf("alloc/logs/%s.%s", task.Task.Name, cmp.Or(c.query.Get("type"), "stdout"))
	return c.streamFrames(name, start, func(out *frames) error {
		framed = out
		return copyTo(out)
	})
}
