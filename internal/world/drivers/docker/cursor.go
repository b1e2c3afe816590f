package docker

import (
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/troupe/troupe/driver"
)

// disorder is the most by which two streams' times can disagree with their order in the log.
const disorder = time.Minute

// cursor remembers, in a file, the last message that was copied of each stream.
type cursor struct {
	file *os.File
	copied
	replays [stderr + 1]position // what has been read again of the messages up to last
	fresh   [stderr + 1]bool     // set once reading has passed last
}

// copied is the content of a cursor's file. New fields go at its end.
type copied struct {
	last   [stderr + 1]position
	inLine [stderr + 1]bool // that message did not end its line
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
	_ = binary.Read(file, binary.LittleEndian, &c.inLine)
	return c, nil
}

// since is a Unix time before which all has been copied.
func (c *cursor) since() int64 {
	latest := max(c.last[stdout].Time, c.last[stderr].Time)
	for stream, inLine := range c.inLine {
		if inLine { // the rest of the line has that time too, whenever it comes
			latest = min(latest, c.last[stream].Time)
		}
	}
	return max(0, time.Unix(0, latest).Add(-disorder).Unix())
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
	c.last[stream], c.inLine[stream] = c.last[stream].next(time), !endsLine(text)
	// A full disk must not hold up the output; it can only make some come twice.
	_ = binary.Write(io.NewOffsetWriter(c.file, 0), binary.LittleEndian, &c.copied)
	return nil
}
