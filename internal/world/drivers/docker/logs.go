package docker

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"

	"github.com/troupe/troupe/driver"
	"github.com/troupe/troupe/internal/sys/errtext"
)

// The output streams, as indexes of a cursor's saved arrays.
const (
	stdout = 1
	stderr = 2
)

// maxMessage is where the engine cuts a long line into several messages.
const maxMessage = 16 << 10

var errLogEnded = driver.Temporary(errors.New("the engine has ended the output of a container that still runs"))

// follow copies a running container's output until it exits, or the stream of output ends or
// breaks. It returns the error to report if the container turns out to be running still.
func (d *Driver) follow(ctx context.Context, id driver.ID, c containerInfo) error {
	following, stop := context.WithCancelCause(ctx)
	var copying sync.WaitGroup
	copying.Go(func() {
		if err := cmp.Or(d.copyLogs(ctx, following, id, c, true), errLogEnded); !unreadable(err) {
			stop(err)
		}
	})
	stop(cmp.Or(d.engine.callNoTimeout(following, http.MethodPost, "/containers/"+c.ID+"/wait", nil, new(container.WaitResponse)), errLogEnded))
	copying.Wait()
	return context.Cause(following)
}

// unreadable reports whether output can never be copied, as with a log driver that cannot be read back.
func unreadable(err error) bool {
	return hasStatus(err, http.StatusNotImplemented, http.StatusNotFound, http.StatusConflict) || errors.Is(err, os.ErrNotExist)
}

// finishLogs copies the rest of an exited container's output. It returns only temporary
// errors: output that can never be copied must not hide the exit.
func (d *Driver) finishLogs(ctx context.Context, id driver.ID, c containerInfo) error {
	err := d.copyLogs(ctx, ctx, id, c, false)
	if err == nil || errors.Is(err, driver.ErrTemporary) || ctx.Err() != nil {
		return err
	}
	// The engine may be the one that is out of descriptors, and its errors are only text.
	if text := errtext.Error(err.Error()); text.Is(syscall.EMFILE) || text.Is(syscall.ENFILE) {
		return err
	}
	if !unreadable(err) {
		d.config.Logger.Warn().Err(err).Stringer("run", id).Msg("the end of a container's output was not copied to its logs")
	}
	return nil
}

// copyLogs copies the messages that have not been copied yet. Cancelling reading stops
// it between two messages; cancelling ctx also interrupts a blocked write.
func (d *Driver) copyLogs(ctx, reading context.Context, id driver.ID, c containerInfo, follow bool) error {
	unlock, err := d.copying.Acquire(reading, id)
	if err != nil {
		return err
	}
	defer unlock()
	cursor, err := openCursor(d.cursorPath(id))
	if err != nil {
		return err
	}
	defer cursor.file.Close()
	var outputs [stderr + 1]logWriter
	for stream, label := range map[byte]string{stdout: stdoutLabel, stderr: stderrLabel} {
		// O_RDWR keeps the pipe writable while the keeper, its reader, is being replaced.
		output, err := os.OpenFile(c.Config.Labels[label], os.O_RDWR|os.O_APPEND|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
		if err != nil {
			return err
		}
		defer output.Close()
		defer context.AfterFunc(ctx, func() { output.Close() })()
		outputs[stream] = logWriter{cursor, stream, output, c.HostConfig.LogConfig.Type != jsonLog}
	}

	path := fmt.Sprintf("/containers/%s/logs?stdout=true&stderr=true&timestamps=true&follow=%t&since=%d", c.ID, follow, cursor.since())
	body, err := d.engine.open(reading, http.MethodGet, path, nil, nil)
	if err != nil {
		return err
	}
	defer body.Close()
	log := &trackedReader{Reader: body}
	if c.Config.Tty {
		err = copyTerminalLog(outputs[stdout], log)
	} else {
		_, err = stdcopy.StdCopy(outputs[stdout], outputs[stderr], log)
	}
	if err != nil && errors.Is(err, log.err) {
		return d.engine.unreachable(reading, err)
	}
	return err
}

// trackedReader remembers its last error, to tell a broken connection from a failed write.
type trackedReader struct {
	io.Reader
	err error
}

func (r *trackedReader) Read(p []byte) (n int, _ error) {
	n, r.err = r.Reader.Read(p)
	return n, r.err
}

// logWriter copies one stream to the task's log. Each Write is one message, "TIMESTAMP TEXT".
type logWriter struct {
	cursor       *cursor
	stream       byte
	output       io.Writer
	dropsNewline bool // the log driver may; see restoreNewline
}

func (w logWriter) Write(message []byte) (int, error) {
	stamp, text, _ := bytes.Cut(message, []byte(" "))
	at, err := time.Parse(time.RFC3339Nano, string(stamp))
	if err != nil {
		return 0, errors.New("the engine sent output without a timestamp")
	}
	if w.dropsNewline && w.cursor.midLine[w.stream] {
		text = restoreNewline(text)
	}
	return len(message), w.cursor.copyOnce(w.stream, at.UnixNano(), text, w.output)
}

// restoreNewline fixes a later part of a long line. Older engines, 20.10 among them, read
// the last part back from their local format without its newline. Any part that is not
// full is taken for the last, so output that ends in the middle of a long line gains a newline.
func restoreNewline(part []byte) []byte {
	if len(part) < maxMessage && !endsLine(part) {
		return append(slices.Clip(part), '\n') // the bytes after part are the next frame
	}
	return part
}

func endsLine(text []byte) bool { return bytes.HasSuffix(text, []byte("\n")) }
