package docker

import (
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/troupe/troupe/driver"
)

// maxSkew is how far the timestamps of stdout and stderr can be out of order in the log.
const maxSkew = time.Minute

// cursor remembers, in a file, the last message that was copied of each stream.
type cursor struct {
	file *os.File
	savedCursor
	reread   [stderr + 1]position // how far this pass has read the messages that were copied before
	caughtUp [stderr + 1]bool     // set once reading has passed last
}

// savedCursor is the content of a cursor's file. New fields go at its end.
type savedCursor struct {
	last    [stderr + 1]position
	midLine [stderr + 1]bool // that message did not end its line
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
		return driver.NodeTrouble(err)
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
	// An empty file is the start.
	_ = binary.Read(file, binary.LittleEndian, &c.last)
	_ = binary.Read(file, binary.LittleEndian, &c.midLine)
	return c, nil
}

// since returns a Unix time before which everything has been copied.
func (c *cursor) since() int64 {
	latest := max(c.last[stdout].Time, c.last[stderr].Time)
	for stream, midLine := range c.midLine {
		if midLine { // the rest of the line has that time too, whenever it comes
			latest = min(latest, c.last[stream].Time)
		}
	}
	return max(0, time.Unix(0, latest).Add(-maxSkew).Unix())
}

// copyOnce writes a message, unless an earlier pass did. Once past the saved position
// it drops nothing, even if the clock goes back.
func (c *cursor) copyOnce(stream byte, time int64, text []byte, output io.Writer) error {
	if !c.caughtUp[stream] {
		seen, last := c.reread[stream].next(time), c.last[stream]
		if c.reread[stream] = seen; seen.Time < last.Time || seen.Time == last.Time && seen.Count <= last.Count {
			c.caughtUp[stream] = seen == last
			return nil
		}
		c.caughtUp[stream] = true
	}
	if _, err := output.Write(text); err != nil {
		return err
	}
	c.last[stream], c.midLine[stream] = c.last[stream].next(time), !endsLine(text)
	// A full disk must not hold up the output; at worst some is copied twice.
	_ = binary.Write(io.NewOffsetWriter(c.file, 0), binary.LittleEndian, &c.savedCursor)
	return nil
}
