package taskio

import (
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path"
	"strings"

	"github.com/hashicorp/nomad/api"
)

// CleanPath turns a user's path in an allocation's directory into a name for package fs.
// The directory itself refuses secrets, and links that lead out.
func CleanPath(given string) (string, error) {
	name := path.Clean(strings.TrimLeft(given, "/"))
	if !fs.ValidPath(name) {
		return "", Errorf(http.StatusForbidden, "the path %.200q is not inside the allocation's directory", given)
	}
	return name, nil
}

func fileInfo(info fs.FileInfo) api.AllocFileInfo {
	return api.AllocFileInfo{Name: info.Name(), IsDir: info.IsDir(), Size: info.Size(), FileMode: info.Mode().String(), ModTime: info.ModTime()}
}

// Stat describes a file, with the type of its content.
func Stat(dir fs.FS, name string) (api.AllocFileInfo, error) {
	info, err := fs.Stat(dir, name)
	if err != nil {
		return api.AllocFileInfo{}, err
	}
	shown := fileInfo(info)
	if !info.Mode().IsRegular() {
		return shown, nil
	}
	if file, err := dir.Open(name); err == nil {
		defer file.Close()
		head, _ := io.ReadAll(io.LimitReader(file, 512)) // A failed read only makes the type less exact.
		shown.ContentType = http.DetectContentType(head)
	}
	return shown, nil
}

// List describes the entries of a directory.
func List(dir fs.FS, name string) ([]api.AllocFileInfo, error) {
	if info, err := fs.Stat(dir, name); err == nil && !info.IsDir() {
		return nil, Errorf(http.StatusBadRequest, "%q is not a directory", name)
	}
	entries, err := fs.ReadDir(dir, name)
	shown := []api.AllocFileInfo{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil { // It may have gone since.
			shown = append(shown, fileInfo(info))
		}
	}
	return shown, err
}

// SkippedEvent is the format of the FileEvent for log files that were rotated away unread.
const SkippedEvent = "%d files skipped"

// InexactEvent is the FileEvent for a log that may begin before the time or the run that was asked for.
const InexactEvent = "inexact start"

// Frames turns a file or a log into Nomad's stream frames. Give its Position, Skipped and
// Truncated to the reader's options, and then the reader to Copy.
type Frames struct {
	// File is the name in an event that comes before any data.
	File string

	offset int64
	send   func(api.StreamFrame) error
}

// Position notes where the next frame's data ends.
func (f *Frames) Position(file string, offset int64) { f.File, f.offset = file, offset }

// Skipped tells of a gap in a log.
func (f *Frames) Skipped(files int) { f.event(fmt.Sprintf(SkippedEvent, files)) }

// Inexact tells that a log may begin too early.
func (f *Frames) Inexact() { f.event(InexactEvent) }

// Truncated tells that a file begins again.
func (f *Frames) Truncated() { f.event("file truncated") }

func (f *Frames) event(what string) {
	_ = f.send(api.StreamFrame{File: f.File, FileEvent: what}) // The next write fails too.
}

// Copy sends all that a reader gives. With endsWhenDeleted, it tells of the reader's end as of a deletion.
func (f *Frames) Copy(send func(api.StreamFrame) error, from io.Reader, endsWhenDeleted bool) error {
	f.send = send
	_, err := io.Copy(writerFunc(func(data []byte) error {
		return send(api.StreamFrame{File: f.File, Offset: f.offset, Data: data})
	}), from)
	if limited, ok := from.(*io.LimitedReader); err == nil && endsWhenDeleted && (!ok || limited.N > 0) {
		f.event("file deleted")
	}
	return err
}

type writerFunc func([]byte) error

func (w writerFunc) Write(data []byte) (int, error) {
	if err := w(data); err != nil {
		return 0, err
	}
	return len(data), nil
}
