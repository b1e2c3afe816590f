package docker

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/troupe/troupe/driver"
)

const (
	// maxMessage is where the engine cuts a long line into several messages.
	maxMessage = 16 << 10
	// disorder is the most by which two streams' times can disagree with their order in the log.
	disorder    = time.Minute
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
	if err == nil || errors.Is(err, driver.ErrTemporary) || ctx.Err() != nil {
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
		if err := cursor.copyOnce(stream, at.UnixNano(), text, outputs[stream]); err != nil {
			return err
		}
	}
}

// messageReader splits a log into messages, each with its time in front. Those
// of a terminal have no frames, and end with a line or at the engine's limit.
func messageReader(log io.Reader, terminal bool) func() (stream byte, message []byte, err error) {
	r := bufio.NewReader(log)
	var message []byte
	if !terminal {
		return func() (stream byte, _ []byte, err error) {
			stream, message, err = readFrame(r, message)
			return stream, message, err
		}
	}
	return func() (byte, []byte, error) {
		stamp, err := r.ReadSlice(' ')
		message = append(message[:0], stamp...)
		for limit := len(stamp) + maxMessage; err == nil && len(message) < limit && message[len(message)-1] != '\n'; {
			var b byte
			if b, err = r.ReadByte(); errors.Is(err, io.EOF) {
				return stdout, message, nil
			}
			message = append(message, b)
		}
		return stdout, message, err
	}
}

// cursor remembers, in a file, the last message that was copied of each stream.
type cursor struct {
	file    *os.File
	last    [stderr + 1]position
	replays [stderr + 1]position // what has been read again of the messages up to last
	fresh   [stderr + 1]bool     // set once reading has passed last
}

// position names a message by its time. The parts of a long line share one, so
// Count says how many messages of that time there have been.
type position struct{ Time, Count int64 }

func (p position) next(time int64) position {
	if time == p.Time {
		return position{time, p.Count + 1}
	}
	return position{time, 1}
}

func (d *Driver) cursorPath(id driver.ID) string { return filepath.Join(d.config.StateDir, d.name(id)) }

func (d *Driver) createCursor(id driver.ID) error {
	c, err := openCursor(d.cursorPath(id))
	if err != nil {
		return err
	}
	return c.file.Close()
}

func openCursor(path string) (*cursor, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	c := &cursor{file: file}
	_ = binary.Read(file, binary.LittleEndian, &c.last) // an empty file is the start
	return c, nil
}

// since is a Unix time before which all has been copied.
func (c *cursor) since() int64 {
	return max(0, time.Unix(0, max(c.last[stdout].Time, c.last[stderr].Time)).Add(-disorder).Unix())
}

// copyOnce writes a message, unless an earlier copy did. Once past the old
// position it drops nothing, whatever the clock does.
func (c *cursor) copyOnce(stream byte, time int64, text []byte, output io.Writer) error {
	if !c.fresh[stream] {
		seen, last := c.replays[stream].next(time), c.last[stream]
		if c.replays[stream] = seen; seen.Time < last.Time || seen.Time == last.Time && seen.Count <= last.Count {
			c.fresh[stream] = seen == last
			return nil
		}
		c.fresh[stream] = true
	}
	if _, err := output.Write(text); err != nil {
		return err
	}
	c.last[stream] = c.last[stream].next(time)
	// A full disk must not hold up the output; it can only make some come twice.
	_ = binary.Write(io.NewOffsetWriter(c.file, 0), binary.LittleEndian, &c.last)
	return nil
}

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
