package docker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/troupe/troupe/driver"
)

const (
	// maxMessage is where the engine cuts a long line into several messages.
	maxMessage  = 16 << 10
	followPause = time.Second
)

// followLogs copies a container's output as it comes, until stop is called.
func (d *Driver) followLogs(ctx context.Context, id driver.ID, c container) (stop func()) {
	following, cancel := context.WithCancel(ctx)
	var done sync.WaitGroup
	done.Go(func() {
		for following.Err() == nil {
			if err := d.copyLogs(ctx, following, id, c, true); hasStatus(err, http.StatusNotImplemented) {
				return // the job's own log driver keeps nothing to read
			}
			select {
			case <-following.Done():
			case <-time.After(followPause):
			}
		}
	})
	return func() {
		cancel()
		done.Wait()
	}
}

// finishLogs copies what is left of an ended container's output. Only trouble
// that passes is an error: output that cannot be copied must not hide the exit.
func (d *Driver) finishLogs(ctx context.Context, id driver.ID, c container) error {
	err := d.copyLogs(ctx, ctx, id, c, false)
	if err == nil || errors.Is(err, driver.ErrTemporary) || errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || ctx.Err() != nil {
		return err
	}
	if !hasStatus(err, http.StatusNotImplemented, http.StatusNotFound, http.StatusConflict) && !errors.Is(err, os.ErrNotExist) {
		d.config.Logger.Warn().Err(err).Stringer("run", id).Msg("the end of a container's output was not copied to its logs")
	}
	return nil
}

// copyLogs copies the messages that have not been copied yet. The end of reading
// stops it between two of them, and the end of ctx at once.
func (d *Driver) copyLogs(ctx, reading context.Context, id driver.ID, c container, follow bool) error {
	unlock, err := d.copying.lock(reading, id)
	if err != nil {
		return err
	}
	defer unlock()
	cursor, err := openCursor(d.cursorPath(id))
	if err != nil {
		return err
	}
	defer cursor.file.Close()
	var outputs [stderr + 1]*os.File
	for stream, label := range map[int]string{stdout: stdoutLabel, stderr: stderrLabel} {
		// Opened for reading too, a pipe takes writes while the keeper is being replaced.
		output, err := os.OpenFile(c.Config.Labels[label], os.O_RDWR|os.O_APPEND|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
		if err != nil {
			return err
		}
		defer output.Close()
		defer context.AfterFunc(ctx, func() { output.Close() })()
		outputs[stream] = output
	}

	path := fmt.Sprintf("/containers/%s/logs?stdout=true&stderr=true&timestamps=true&follow=%t&since=%d", c.ID, follow, cursor.since())
	req, err := d.engine.request(reading, http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	body, err := d.engine.open(req)
	if err != nil {
		return err
	}
	defer body.Close()
	next := messageReader(body, c.Config.Tty)
	for {
		stream, message, err := next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case hasStatus(err, http.StatusInternalServerError):
			return err
		case err != nil:
			return d.engine.unreachable(reading, err)
		}
		stamp, text, _ := bytes.Cut(message, []byte(" "))
		at, err := time.Parse(time.RFC3339Nano, string(stamp))
		if err != nil {
			return errors.New("the engine sent output without a time")
		}
		if c.HostConfig.LogConfig.Type != jsonLog && cursor.inLine[stream] {
			text = endLongLine(text)
		}
		if err := cursor.copyOnce(stream, at.UnixNano(), text, outputs[stream]); err != nil {
			return err
		}
	}
}

// endLongLine mends a later part of a long line. Older engines, 20.10 among them, read
// the last part back from their local format without its newline. That part is the one
// that is not full, unless the output ended there, which nothing tells: so output that
// ends in the middle of a long line gains a newline.
func endLongLine(part []byte) []byte {
	if len(part) < maxMessage && !endsLine(part) {
		return append(part, '\n')
	}
	return part
}

func endsLine(text []byte) bool { return bytes.HasSuffix(text, []byte("\n")) }

// runLocks lets one caller at a time work on a run.
type runLocks struct{ held sync.Map }

func (l *runLocks) lock(ctx context.Context, id driver.ID) (unlock func(), err error) {
	for mine := make(chan struct{}); ; {
		other, taken := l.held.LoadOrStore(id, mine)
		if !taken {
			return func() {
				l.held.Delete(id)
				close(mine)
			}, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
